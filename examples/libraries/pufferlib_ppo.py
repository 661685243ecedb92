"""PufferLib's trainer under ACCEL, scored with its values. See docs/libraries.md to install it."""

import gymnasium as gym
import pufferlib.models
import torch
from pufferlib import pufferl

from gym_atlas.wrappers import Mutation
from gym_atlas.wrappers.adapters.pufferlib import AtlasPufferEnv


def main(steps=1_000_000, num_envs=256):
    torch.manual_seed(0)
    settings = {"observation": "features", "reward": "edge", "max_episode_steps": 128}
    envs = Mutation(gym.make_vec("Atlas-MultiRoom-v0", num_envs, **settings), score="max_mc")
    env = AtlasPufferEnv(envs)
    policy = pufferlib.models.Default(env)

    config = pufferl.load_config("default")["train"]
    config |= {"env": "atlas", "device": "cpu", "total_timesteps": steps, "gamma": 0.98}
    config |= {"optimizer": "adam", "learning_rate": 2e-3, "ent_coef": 0.01}
    config |= {"bptt_horizon": 32, "minibatch_size": 4 * num_envs}
    trainer = pufferl.PuffeRL(config, env, policy)
    try:
        while trainer.global_step < steps:
            trainer.evaluate()
            env.report_values(trainer.values.cpu())  # before `train` overwrites them
            trainer.train()
    finally:
        trainer.close()  # or its monitoring thread keeps the process alive
    print(envs.stats())
    return policy, envs


if __name__ == "__main__":
    main()
