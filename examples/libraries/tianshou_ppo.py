"""Tianshou's PPO under ACCEL, scored with the critic's values."""

import gymnasium as gym
import numpy as np
import torch
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.trainer import OnPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic

from gym_atlas.wrappers import Mutation
from gym_atlas.wrappers.adapters.tianshou import AtlasTianshouEnv


def main(steps=1_000_000, num_envs=256):
    torch.manual_seed(0), np.random.seed(0)
    settings = {"observation": "features", "reward": "edge", "max_episode_steps": 128}
    envs = Mutation(gym.make_vec("Atlas-MultiRoom-v0", num_envs, **settings), score="max_mc")
    env = AtlasTianshouEnv(envs)
    env.seed(0)

    action_space = envs.single_action_space
    body = Net(state_shape=envs.single_observation_space.shape, hidden_sizes=[64, 64])
    actor = DiscreteActor(preprocess_net=body, action_shape=action_space.n, softmax_output=False)
    critic = DiscreteCritic(preprocess_net=body)
    policy = DiscreteActorPolicy(actor=actor, action_space=action_space)
    ppo = PPO(policy=policy, critic=critic, optim=AdamOptimizerFactory(lr=2e-3), gamma=0.98)

    batch_size = 32 * num_envs
    collector = Collector(
        ppo,
        env,
        VectorReplayBuffer(batch_size, num_envs),
        on_step_hook=lambda _, step: env.report_values(critic(step.obs)),
    )
    ppo.run_training(
        OnPolicyTrainerParams(
            training_collector=collector,
            max_epochs=1,
            epoch_num_steps=steps,
            collection_step_num_env_steps=batch_size,
            batch_size=1024,
        )
    )
    print(envs.stats())
    return actor, envs


if __name__ == "__main__":
    main()
