"""Stable-Baselines3's PPO with the graph encoder, on a native vector environment in `Mutation`."""

import gymnasium as gym
from stable_baselines3 import PPO

from gym_atlas import load_problems
from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.baselines.sb3 import GraphExtractor
from gym_atlas.wrappers import Mutation
from gym_atlas.wrappers.adapters.sb3 import AtlasVecEnv, CurriculumCallback, as_policy


def main(steps=1_000_000):
    envs = gym.make_vec("Atlas-MultiRoom-v0", num_envs=64, max_episode_steps=128)
    model = PPO(
        "MultiInputPolicy",
        AtlasVecEnv(Mutation(envs, score="max_mc")),
        policy_kwargs={"features_extractor_class": GraphExtractor, "net_arch": []},
        learning_rate=1e-3,
        n_steps=32,
        batch_size=512,
        n_epochs=2,
        ent_coef=0.01,
        seed=0,
        verbose=1,
    )
    model.learn(steps, callback=CurriculumCallback())  # MaxMC needs the values that it reports

    problems = list(load_problems("validation").values())[:50]
    result = evaluate(as_policy(model), problems, episodes=1, cvar=None, max_episode_steps=128)
    print(f"solved {result.mean:.0%} of {len(problems)} validation problems")


if __name__ == "__main__":
    main()
