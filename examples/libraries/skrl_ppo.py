"""skrl's PPO under ACCEL, scored with the critic's values."""

import gymnasium as gym
from skrl.agents.torch.ppo import PPO, PPO_CFG
from skrl.memories.torch import RandomMemory
from skrl.trainers.torch import SequentialTrainer
from skrl.utils import set_seed
from skrl.utils.model_instantiators.torch import categorical_model, deterministic_model

from gym_atlas.wrappers import Mutation
from gym_atlas.wrappers.adapters.skrl import AtlasSkrlEnv

NETWORK = [{"name": "net", "input": "OBSERVATIONS", "layers": [64, 64], "activations": "relu"}]


def make_agent(envs, rollout_steps=32):
    spaces = {
        "observation_space": envs.single_observation_space,
        "action_space": envs.single_action_space,
    }
    models = {
        "policy": categorical_model(**spaces, network=NETWORK, output="ACTIONS"),
        "value": deterministic_model(**spaces, network=NETWORK, output="ONE"),
    }
    config = PPO_CFG(rollouts=rollout_steps, learning_epochs=1, mini_batches=8)
    config.discount_factor, config.entropy_loss_scale = 0.98, 0.01
    config.time_limit_bootstrap = True
    config.experiment.write_interval = config.experiment.checkpoint_interval = 0
    memory = RandomMemory(memory_size=rollout_steps, num_envs=envs.num_envs)
    return PPO(models=models, memory=memory, cfg=config, **spaces)


def main(steps=1_000_000, num_envs=256):
    set_seed(0)
    settings = {"observation": "features", "reward": "edge", "max_episode_steps": 128}
    envs = Mutation(gym.make_vec("Atlas-MultiRoom-v0", num_envs, **settings), score="max_mc")
    agent = make_agent(envs)
    config = {"timesteps": steps // num_envs, "close_environment_at_exit": False}
    SequentialTrainer(env=AtlasSkrlEnv(envs, agent), agents=agent, cfg=config).train()
    print(envs.stats())
    return agent.policy, envs


if __name__ == "__main__":
    main()
