"""Level replay and mutation on unmodified MiniGrid, with a standard Stable-Baselines3 agent."""

import gymnasium as gym
import numpy as np
from minigrid.wrappers import ImgObsWrapper
from stable_baselines3 import PPO

from gym_atlas.wrappers import LevelReplay, Mutation, ProblemSpace

SIZE = 8


class StartPoseSpace(ProblemSpace):
    """The agent's start pose in an empty room: x, y and direction."""

    low, high = np.array([1, 1, 0]), np.array([SIZE - 3, SIZE - 2, 3])  # never on the goal

    def sample(self, n, rng):
        return rng.integers(self.low, self.high, (n, 3), endpoint=True)

    def mutate(self, problems, rng):
        return (problems + rng.integers(-1, 2, problems.shape)).clip(self.low, self.high)


class StartPoseWrapper(gym.Wrapper):
    """Resets to the start pose that a curriculum passes as `options["problem"]`."""

    def reset(self, *, seed=None, options=None):
        if options:  # a vector environment's autoresets pass no options
            x, y, direction = options["problem"].tolist()
            self.unwrapped.agent_start_pos, self.unwrapped.agent_start_dir = (x, y), direction
        return self.env.reset(seed=seed)


def main(steps=50_000):
    replay_env = LevelReplay(gym.make("MiniGrid-DoorKey-5x5-v0"), warm_up=32)
    room_env = StartPoseWrapper(gym.make(f"MiniGrid-Empty-{SIZE}x{SIZE}-v0"))
    mutation_env = Mutation(room_env, space=StartPoseSpace(), edits_per_child=1, warm_up=32)
    for env in (replay_env, mutation_env):
        flat_env = gym.wrappers.FlattenObservation(ImgObsWrapper(env))
        PPO("MlpPolicy", flat_env, seed=0, device="cpu").learn(steps)
        print(env.unwrapped.spec.id, env.stats())


if __name__ == "__main__":
    main()
