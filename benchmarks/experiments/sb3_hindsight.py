"""Stable-Baselines3 DQN on one-room tasks, with and without hindsight relabeling.

    python benchmarks/experiments/sb3_hindsight.py runs/sb3/hindsight [RUN ...]

`HindsightRelabel` is also a curriculum, so `wrapper` uses it with the standard replay buffer, and
`relabeled` with `HindsightReplayBuffer`. Each run trains for 90 seconds of CPU time on one thread,
and is evaluated on 1,000 new solvable problems from the unwrapped environment's sampler.
"""

import gymnasium as gym
import sb3_runs
from stable_baselines3 import DQN

from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.wrappers import HindsightRelabel
from gym_atlas.wrappers.adapters.sb3 import AtlasVecEnv, HindsightReplayBuffer, as_policy

CONDITIONS = {
    "none": (lambda envs: envs, None),
    "wrapper": (HindsightRelabel, None),
    "relabeled": (HindsightRelabel, HindsightReplayBuffer),
}
ENV_ID, ENV_KWARGS = "Atlas-OneRoom-v0", {"observation": "features", "max_episode_steps": 64}
FIRST_TEST_SEED = 2**40


def train_and_evaluate(condition, seed, budget, log_directory):
    wrap, buffer_class = condition
    model = DQN(
        "MlpPolicy",
        AtlasVecEnv(wrap(gym.make_vec(ENV_ID, num_envs=64, **ENV_KWARGS))),
        replay_buffer_class=buffer_class,
        learning_rate=budget.create_linear_schedule(1e-3),
        buffer_size=200_000,
        learning_starts=10_000,
        batch_size=256,
        gamma=0.9,
        train_freq=1,
        target_update_interval=6400,
        exploration_initial_eps=0.2,
        exploration_final_eps=0.2,
        policy_kwargs={"net_arch": [128, 128]},
        seed=seed,
        device="cpu",
    )
    budget.train_model(model, log_directory, log_interval=1000)

    test_envs = gym.make_vec(ENV_ID, num_envs=1000, solvable_only=True, **ENV_KWARGS)
    test_envs.reset(seed=FIRST_TEST_SEED)
    model.exploration_rate = 0.05  # a greedy agent without memory gets stuck
    result = evaluate(as_policy(model), test_envs.problems, episodes=4, cvar=None, **ENV_KWARGS)
    return {"steps": model.num_timesteps, "mean": result.mean, "interval": result.mean_interval}


if __name__ == "__main__":
    sb3_runs.main(train_and_evaluate, CONDITIONS, seeds=range(3), minutes=1.5)
