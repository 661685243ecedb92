"""A curriculum over the gravity of Gymnasium's Pendulum, recorded for `gym-atlas report`."""

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from gym_atlas.wrappers import ContextSpace, CurriculumWrapper, Recorder
from gym_atlas.wrappers.curricula import ALPGMM


def set_gravity(env, context):
    env.g = context[0]


def main(steps=300_000):
    space = ContextSpace(1, 15, setter=set_gravity, names=["gravity"])
    recorder = Recorder(ALPGMM(space))
    envs = make_vec_env(lambda: CurriculumWrapper(gym.make("Pendulum-v1"), recorder), 8)
    model = PPO("MlpPolicy", envs, n_steps=256, batch_size=256, gamma=0.9, seed=0, device="cpu")
    model.learn(steps)
    recorder.record().save("runs/pendulum")
    print(recorder.stats())
    print("now try: gym-atlas report runs/pendulum")


if __name__ == "__main__":
    main()
