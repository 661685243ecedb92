"""Stable-Baselines3 PPO on independently sampled problems, with and without `Mutation`.

    python benchmarks/experiments/sb3_mutation.py runs/sb3/mutation [RUN ...]

Each run trains for ten minutes of CPU time on one thread, and is scored on the validation suite.
"""

import gymnasium as gym
import sb3_runs
from stable_baselines3 import PPO
from torch import nn

from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.wrappers import Mutation
from gym_atlas.wrappers.adapters.sb3 import AtlasVecEnv, as_policy

CONDITIONS = {"Mutation": Mutation, "none": lambda envs: envs}
ENV_KWARGS = {"observation": "features", "sampler": "independent", "max_episode_steps": 128}


def train_and_evaluate(wrap, seed, budget, log_directory):
    model = PPO(
        "MlpPolicy",
        AtlasVecEnv(wrap(gym.make_vec("Atlas-MultiRoom-v0", num_envs=512, **ENV_KWARGS))),
        learning_rate=budget.create_linear_schedule(2e-3),
        n_steps=32,
        batch_size=2048,
        n_epochs=2,
        gamma=0.98,
        gae_lambda=0.9,
        ent_coef=0.01,
        policy_kwargs={"net_arch": [128, 128], "activation_fn": nn.ReLU},
        seed=seed,
        device="cpu",
    )
    budget.train_model(model, log_directory)
    result = evaluate(as_policy(model), "validation", cvar=None, observation="features")
    return {
        "steps": model.num_timesteps,
        "mean": result.mean,
        "interval": result.mean_interval,
        "iqm": result.iqm,
    }


if __name__ == "__main__":
    sb3_runs.main(train_and_evaluate, CONDITIONS, seeds=[0], minutes=10)
