"""Single-file PPO in CleanRL's style. The three lines marked `# curriculum` add a curriculum.

After an episode ends, Gymnasium's vector environments take a dummy step: its action is ignored,
and its observation is the episode's final one. That provides the bootstrap value for a truncation,
and the step itself is excluded from the loss.
"""

from dataclasses import dataclass

import gymnasium as gym
import torch
from torch import nn
from torch.distributions import Categorical

from gym_atlas.wrappers import Mutation  # curriculum


@dataclass
class Args:
    steps: int = 5_000_000
    seed: int = 0
    device: str = "cpu"
    num_envs: int = 256
    rollout_steps: int = 32
    max_episode_steps: int = 128
    learning_rate: float = 2e-3
    gamma: float = 0.98
    gae_lambda: float = 0.9
    epochs: int = 1
    minibatches: int = 8
    clip: float = 0.2
    entropy_weight: float = 0.01
    value_weight: float = 0.5
    max_grad_norm: float = 0.5


class Agent(nn.Module):
    def __init__(self, input_size, num_actions):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(input_size, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
        )
        self.actor, self.critic = nn.Linear(128, num_actions), nn.Linear(128, 1)

    def forward(self, observations):
        hidden = self.body(observations)
        policy = Categorical(logits=self.actor(hidden), validate_args=False)
        return policy, self.critic(hidden).squeeze(-1)


def compute_advantages(rewards, values, last_values, terminated, ended, gamma, gae_lambda):
    """Compute GAE. A truncation bootstraps from the next row's value; a termination does not."""
    advantages, advantage, next_values = torch.zeros_like(rewards), 0, last_values
    for step in reversed(range(len(rewards))):
        td_error = rewards[step] + gamma * next_values * ~terminated[step] - values[step]
        advantages[step] = advantage = td_error + gamma * gae_lambda * ~ended[step] * advantage
        next_values = values[step]
    return advantages


def main(**settings):
    args = Args(**settings)
    torch.manual_seed(args.seed)
    envs = gym.make_vec(
        "gym_atlas:Atlas-MultiRoom-v0",
        args.num_envs,
        observation="features",
        reward="edge",
        max_episode_steps=args.max_episode_steps,
    )
    curriculum = envs = Mutation(envs, score="max_mc")  # curriculum
    envs = gym.wrappers.vector.NumpyToTorch(envs, args.device)
    input_size = envs.single_observation_space.shape[0]
    agent = Agent(input_size, envs.single_action_space.n).to(args.device)
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5)

    shape = (args.rollout_steps, args.num_envs)
    observations = torch.zeros(*shape, input_size, device=args.device)
    actions = torch.zeros(shape, dtype=torch.int64, device=args.device)
    log_probs, values, rewards = torch.zeros(3, *shape, device=args.device)
    flags = torch.zeros(4, *shape, dtype=torch.bool, device=args.device)
    is_dummy, terminated, ended, succeeded = flags

    observation, _ = envs.reset(seed=args.seed)
    num_updates = max(args.steps // (args.rollout_steps * args.num_envs), 1)
    for update in range(num_updates):
        optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - update / num_updates)
        with torch.no_grad():
            for step in range(args.rollout_steps):
                observations[step] = observation
                is_dummy[step] = ended[step - 1]  # at step 0, the last rollout's last row
                policy, values[step] = agent(observation)
                actions[step] = policy.sample()
                log_probs[step] = policy.log_prob(actions[step])
                observation, reward, terminated[step], truncated, info = envs.step(actions[step])
                rewards[step], succeeded[step] = reward, info["is_success"]
                ended[step] = terminated[step] | truncated
            last_values = agent(observation)[1]
        curriculum.report_values(values.cpu(), rewards.cpu())  # curriculum
        advantages = compute_advantages(
            rewards, values, last_values, terminated, ended, args.gamma, args.gae_lambda
        )
        returns = advantages + values

        valid_indices = (~is_dummy).nonzero()
        for _ in range(args.epochs):
            for minibatch in valid_indices[torch.randperm(len(valid_indices))].chunk(
                args.minibatches
            ):
                rows = minibatch.unbind(1)
                policy, value = agent(observations[rows])
                ratio = (policy.log_prob(actions[rows]) - log_probs[rows]).exp()
                advantage = advantages[rows] - advantages[rows].mean()
                advantage /= advantage.std(correction=0) + 1e-8
                clipped = ratio.clamp(1 - args.clip, 1 + args.clip)
                loss = -torch.min(ratio * advantage, clipped * advantage).mean()
                loss += args.value_weight * (value - returns[rows]).square().mean()
                loss -= args.entropy_weight * policy.entropy().mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(agent.parameters(), args.max_grad_norm)
                optimizer.step()

        if update % 50 == 0 or update == num_updates - 1:
            print(f"update {update}: {succeeded.sum()} of {ended.sum()} episodes solved")
    return agent, envs


if __name__ == "__main__":
    main()
