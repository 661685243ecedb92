"""Stable-Baselines3's PPO on subprocess workers that share one curriculum."""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import SubprocVecEnv

from gym_atlas.wrappers import CurriculumWrapper, SharedCurriculum
from gym_atlas.wrappers.curricula import ACCEL

NUM_WORKERS = 2


def main(steps=100_000):
    with SharedCurriculum(ACCEL()) as shared:

        def make_env():
            env = gym.make("Atlas-OneRoom-v0", observation="features", max_episode_steps=64)
            return CurriculumWrapper(env, shared)

        envs = SubprocVecEnv([make_env] * NUM_WORKERS)
        PPO("MlpPolicy", envs, n_steps=512, batch_size=256, n_epochs=4, device="cpu").learn(steps)
        envs.close()
        print(shared.stats())
        shared.save("curriculum.npz")


if __name__ == "__main__":
    main()
