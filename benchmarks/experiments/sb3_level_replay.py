"""Stable-Baselines3 PPO on 200 seeds of unmodified MiniGrid, with and without `LevelReplay`.

    python benchmarks/experiments/sb3_level_replay.py runs/sb3/level_replay [RUN ...]

Each run trains for 90 seconds of CPU time on one thread. It then plays one episode, with sampled
actions, on each training seed and on each of 500 unseen ones.
"""

import gymnasium as gym
import numpy as np
import sb3_runs
from minigrid.core.constants import OBJECT_TO_IDX
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from torch import nn

from gym_atlas.wrappers import CurriculumWrapper, SeedSpace
from gym_atlas.wrappers.curricula import PLR, DomainRandomisation

ENV_ID, TRAINING_SEEDS, TEST_SEEDS = "MiniGrid-FourRooms-v0", range(200), range(1000, 1500)
# `LevelReplay` uses PLR. Here all sub-environments share one instance.
CONDITIONS = {"uniform": DomainRandomisation, "LevelReplay": PLR}
OBJECT_TYPES = np.array([OBJECT_TO_IDX[name] for name in ("wall", "goal")])


def make_env():
    """Create an environment with one-hot object types, since MiniGrid's codes are categorical."""
    env = gym.make(ENV_ID)
    space = gym.spaces.Box(0, 1, (env.unwrapped.agent_view_size**2 * len(OBJECT_TYPES),))
    return gym.wrappers.TransformObservation(
        env,
        lambda observation: (
            (observation["image"][..., :1] == OBJECT_TYPES).ravel().astype(np.float32)
        ),
        space,
    )


def measure_solve_rate(model, seeds):
    envs = [make_env() for _ in seeds]
    observations = {env: env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)}
    solved = 0
    while observations:
        actions, _ = model.predict(np.array(list(observations.values())))
        for env, action in zip(list(observations), actions, strict=True):
            observations[env], reward, terminated, truncated, _ = env.step(action)
            solved += reward > 0
            if terminated or truncated:
                del observations[env]
    return solved / len(seeds)


def train_and_evaluate(method, seed, budget, log_directory):
    shared = method(SeedSpace(TRAINING_SEEDS))
    model = PPO(
        "MlpPolicy",
        make_vec_env(lambda: CurriculumWrapper(make_env(), shared), n_envs=32),
        learning_rate=budget.create_linear_schedule(2e-3),
        n_steps=64,
        batch_size=512,
        n_epochs=4,
        ent_coef=0.01,
        policy_kwargs={"activation_fn": nn.ReLU},
        seed=seed,
        device="cpu",
    )
    budget.train_model(model, log_directory)
    rates = {
        "training seeds": measure_solve_rate(model, TRAINING_SEEDS),
        "unseen": measure_solve_rate(model, TEST_SEEDS),
    }
    return {"steps": model.num_timesteps} | rates


if __name__ == "__main__":
    sb3_runs.main(train_and_evaluate, CONDITIONS, seeds=range(3), minutes=1.5)
