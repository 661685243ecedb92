"""TorchRL's PPO under robust ACCEL, scored with the critic's values."""

import gymnasium as gym
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.modules import MLP, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from gym_atlas.wrappers import Mutation
from gym_atlas.wrappers.adapters.torchrl import AtlasTorchRLEnv


def main(steps=1_000_000, num_envs=256):
    torch.manual_seed(0)
    settings = {"observation": "features", "reward": "edge", "max_episode_steps": 128}
    envs = gym.make_vec("Atlas-MultiRoom-v0", num_envs, **settings)
    envs = Mutation(envs, score="max_mc", robust=True)
    env = AtlasTorchRLEnv(envs)
    env.set_seed(0)

    input_size, num_actions = (
        envs.single_observation_space.shape[0],
        int(envs.single_action_space.n),
    )
    logits = TensorDictModule(
        MLP(input_size, num_actions, num_cells=[64, 64]), "observation", "logits"
    )
    actor = ProbabilisticActor(
        logits, "logits", distribution_class=torch.distributions.Categorical, return_log_prob=True
    )
    critic = ValueOperator(MLP(input_size, 1, num_cells=[64, 64]), in_keys=["observation"])
    gae = GAE(gamma=0.98, lmbda=0.9, value_network=critic, average_gae=True)
    ppo = ClipPPOLoss(actor, critic)
    optimizer = torch.optim.Adam(ppo.parameters(), 2e-3)

    batch_size = 32 * num_envs
    collector = Collector(
        env,
        actor,
        frames_per_batch=batch_size,
        total_frames=max(steps // batch_size, 1) * batch_size,
        auto_register_policy_transforms=False,  # an MLP needs none
    )
    for batch in collector:
        with torch.no_grad():
            gae(batch)
        env.report_values(batch["state_value"], batch["next", "reward"])
        replays = batch[batch["train"].squeeze(-1)]  # the candidates are only scored
        order = torch.randperm(len(replays))
        for start in range(0, len(order), 1024):
            losses = ppo(replays[order[start : start + 1024]])
            optimizer.zero_grad()
            (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
            optimizer.step()
    print(envs.stats())
    return actor, envs


if __name__ == "__main__":
    main()
