"""Proximal policy optimisation, for a recurrent agent."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor

from gym_atlas.baselines.encoder.graphs import GraphBatch
from gym_atlas.baselines.memory.validation import validate_bounded_array
from gym_atlas.baselines.networks.base import Agent, NetworkInputs
from gym_atlas.baselines.ppo import distributed
from gym_atlas.baselines.ppo.muon import Muon
from gym_atlas.baselines.ppo.rollouts import Rollout
from gym_atlas.storage.states import State
from gym_atlas.utils import validation
from gym_atlas.utils.settings import (
    Flag,
    NonNegativeFloat,
    PositiveInt,
    Probability,
    Range,
    validate_settings,
)


@dataclass(frozen=True)
class PPOConfig:
    """The PPO hyperparameters."""

    learning_rate: NonNegativeFloat = 3e-3
    """The initial learning rate."""
    minibatches: PositiveInt = 16
    """The number of groups of sub-environments that a rollout is split into."""
    epochs: PositiveInt = 1
    """Passes over each rollout."""
    discount: Probability = 0.99
    """The discount factor."""
    gae_lambda: Probability = 0.9
    """The lambda of generalised advantage estimation."""
    clip: NonNegativeFloat = 0.2
    """The clipping range of the probability ratio."""
    entropy_weight: NonNegativeFloat = 0.02
    """The initial entropy coefficient. It is annealed with the learning rate, to a fifth."""
    value_weight: NonNegativeFloat = 2.0
    """The coefficient of the value loss."""
    max_gradient_norm: NonNegativeFloat = 0.5
    """The norm to which gradients are clipped."""
    optimiser: Literal["muon", "adam"] = "muon"
    """With "muon", the large matrices use Muon and the other weights Adam."""
    annealed_share: Probability = 0.7
    """The final fraction of the run, over which the learning rate is annealed to zero."""
    clip_value_loss: Flag = False
    """Also compute the value loss with the change in value clipped, and take the larger."""
    bootstrap_truncated: Flag = True
    """Bootstrap from the last value at the step limit. Otherwise the limit is terminal."""
    adam_beta2: Annotated[float, Range(0, 1 - 1e-9)] = 0.99
    """The decay rate of Adam's second moment."""
    adam_epsilon: Annotated[float, Range(1e-30)] = 1e-6
    """Added to the denominator of Adam's update."""

    def __post_init__(self) -> None:
        validate_settings(PPOConfig, vars(self))


class PPO:
    """Updates an agent from rollouts, and holds the optimisers."""

    def __init__(self, agent: Agent, config: PPOConfig, seed: int = 0) -> None:
        self.agent, self.config = agent, config
        self.generator = torch.Generator().manual_seed(seed)
        matrices = agent.get_hidden_weights() if config.optimiser == "muon" else []
        adam_parameters = [
            parameter
            for parameter in agent.parameters()
            if not any(parameter is matrix for matrix in matrices)
        ]
        betas = 0.9, float(config.adam_beta2)
        adam = torch.optim.Adam(
            adam_parameters, config.learning_rate, betas, config.adam_epsilon, fused=True
        )
        self.optimisers: dict[str, torch.optim.Optimizer] = {"adam": adam}
        if matrices:
            self.optimisers["muon"] = Muon(matrices, config.learning_rate)

    def state(self) -> State:
        """Return the optimisers' moments and the random state, for a checkpoint."""
        moments = {
            name: optimiser.state_dict()["state"] for name, optimiser in self.optimisers.items()
        }
        return moments | {"rng": self.generator.get_state()}

    def restore(self, state: State) -> None:
        """Validate and load the output of `state`."""
        self.generator.set_state(state["rng"])
        for name, optimiser in self.optimisers.items():
            moments = {int(index): saved for index, saved in state.get(name, {}).items()}
            _validate_moments(name, moments, optimiser.param_groups[0]["params"])
            optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})

    def update(self, rollout: Rollout, remaining: float) -> dict[str, float]:
        """Train on `rollout`, and return the mean losses and entropy.

        `remaining` is the fraction of the run that is left, which sets the annealing.
        """
        config, remaining = self.config, max(remaining, 0)
        annealing = remaining / config.annealed_share if remaining < config.annealed_share else 1
        for optimiser in self.optimisers.values():
            optimiser.param_groups[0]["lr"] = config.learning_rate * annealing
        entropy_weight = config.entropy_weight * (1 + 4 * annealing) / 5
        advantages = estimate_advantages(
            rollout, config.discount, config.gae_lambda, config.bootstrap_truncated
        )
        env_indices = rollout.is_trained_on.any(0).nonzero()[:, 0]
        minibatches = math.ceil(config.minibatches * len(env_indices) / advantages.shape[1])
        minibatches, loss_history = (
            min(distributed.gather_objects(min(minibatches, len(env_indices)))),
            [],
        )
        for _ in range(config.epochs if minibatches else 0):
            shuffled_indices = env_indices[
                torch.randperm(len(env_indices), generator=self.generator)
            ]
            for minibatch_indices in shuffled_indices.tensor_split(minibatches):
                policy_loss, value_loss, entropy = losses = self._compute_losses(
                    rollout, advantages, minibatch_indices
                )
                loss = policy_loss + config.value_weight * value_loss
                self.agent.zero_grad()
                (loss - entropy_weight * entropy).backward()
                distributed.average_gradients(self.agent.parameters())
                torch.nn.utils.clip_grad_norm_(
                    self.agent.parameters(), config.max_gradient_norm, foreach=True
                )
                for optimiser in self.optimisers.values():
                    optimiser.step()
                loss_history.append(losses.detach())
        mean_losses = (
            torch.stack(loss_history).mean(0).tolist() if loss_history else [torch.nan] * 3
        )
        return dict(zip(("policy_loss", "value_loss", "entropy"), mean_losses, strict=True))

    def _compute_losses(self, rollout: Rollout, advantages: Tensor, env_indices: Tensor) -> Tensor:
        def select_envs(tensor: Tensor) -> Tensor:
            return tensor.index_select(1, env_indices)

        inputs = NetworkInputs(*map(select_envs, rollout.inputs))
        log_policy, values = evaluate_rollout(
            self.agent, rollout.machines, inputs, rollout.memory[env_indices]
        )

        weights = select_envs(rollout.is_trained_on).float()
        weights /= weights.sum()
        advantages = select_envs(advantages)
        old_values = select_envs(rollout.values[:-1])
        returns = advantages + old_values
        value_losses = (values - returns) ** 2
        if self.config.clip_value_loss:
            change = (values - old_values).clamp(-self.config.clip, self.config.clip)
            value_losses = torch.maximum(value_losses, (old_values + change - returns) ** 2)
        advantages = advantages - (weights * advantages).sum()
        advantages = advantages / ((weights * advantages**2).sum().sqrt() + 1e-3)

        log_probabilities = log_policy.gather(2, select_envs(rollout.actions)[..., None])[..., 0]
        ratio = (log_probabilities - select_envs(rollout.log_probabilities)).exp()
        clipped = ratio.clamp(1 - self.config.clip, 1 + self.config.clip)
        losses = [
            -torch.minimum(ratio * advantages, clipped * advantages),
            value_losses,
            -(log_policy.exp() * log_policy).sum(2),
        ]
        return (weights * torch.stack(losses)).sum((1, 2))


def _validate_moments(
    optimiser_name: str, moments: dict[int, State], parameters: list[Tensor]
) -> None:
    """Check an optimiser's saved state: torch does not, and fused Adam trusts the shapes."""
    for index, saved in moments.items():
        prefix = f"ppo/{optimiser_name}/{index}"
        shape = tuple(
            parameters[validation.validate_integer(prefix, index, 0, len(parameters) - 1)].shape
        )
        if optimiser_name == "muon":
            validate_bounded_array(f"{prefix}/average", saved["average"], shape, np.float32)
        else:
            validate_bounded_array(f"{prefix}/step", saved["step"], (), np.float32, 0)
            validate_bounded_array(f"{prefix}/exp_avg", saved["exp_avg"], shape, np.float32)
            validate_bounded_array(
                f"{prefix}/exp_avg_sq", saved["exp_avg_sq"], shape, np.float32, 0
            )


def evaluate_rollout(
    agent: Agent, machines: tuple[Tensor, ...], inputs: NetworkInputs, memory: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the agent's current action log-probabilities and values for recorded steps."""
    episodes, machine_index = torch.unique(inputs.machine_index, return_inverse=True)
    graph = GraphBatch.from_padded(*(array[episodes] for array in machines))
    node_indices, rows = torch.unique(
        graph.starts[machine_index] + inputs.state, return_inverse=True
    )
    log_policy, values, _ = agent(agent.encode_tasks(graph, node_indices), rows, inputs, memory)
    return log_policy, values


def estimate_advantages(
    rollout: Rollout, discount: float, gae_lambda: float, bootstrap_truncated: bool = True
) -> Tensor:
    """Return `(steps, num_envs)` advantages by generalised advantage estimation.

    The autoreset step after a truncation holds the final observation, so its value is the one to
    bootstrap from.
    """
    values = rollout.values
    is_terminal = rollout.terminated if bootstrap_truncated else rollout.ended
    advantages = rollout.rewards + discount * values[1:] * ~is_terminal - values[:-1]
    decay = discount * gae_lambda * ~rollout.ended
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += decay[step] * advantages[step + 1]
    return advantages
