"""A policy that speeds up Stable-Baselines3's PPO on one core, without changing its results.

On minibatches of 64 or 128, torch's overhead exceeds the arithmetic. Here the weights are one
tensor, the network is one autograd node that NumPy computes, and Adam is one loop. PPO's rollouts,
advantages and losses are unchanged. `test_contexts_protocol.py` compares updates under
`OPTIMISED_POLICY_KWARGS` with those under `REFERENCE_POLICY_KWARGS`.
"""

import itertools
import math
from typing import NamedTuple

import numba
import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import RolloutBufferSamples
from torch import nn

MAX_GRADIENT_NORM = 0.5
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


class SharedMLP(BaseFeaturesExtractor):
    """The tanh layers that actor and critic share."""

    def __init__(self, space, widths):
        super().__init__(space, widths[-1])
        sizes = itertools.pairwise([space.shape[0], *widths])
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in sizes)

    def forward(self, features):
        for layer in self.layers:
            features = layer(features).tanh()
        return features


class Dense(NamedTuple):
    """A linear layer's weights and their gradients, as views."""

    weight: np.ndarray
    weight_grad: np.ndarray
    bias: np.ndarray
    bias_grad: np.ndarray

    def __call__(self, inputs):
        preactivations = inputs @ self.weight.T
        preactivations += self.bias
        return preactivations


class OptimisedPolicy(ActorCriticPolicy):
    """A `SharedMLP` with linear heads. It assumes PPO's default `ent_coef` and `max_grad_norm`."""

    def _build(self, lr_schedule):
        super()._build(lr_schedule)
        self.is_gaussian = hasattr(self, "log_std")
        parameters = list(self.parameters())
        self.flat_weights = nn.utils.parameters_to_vector(parameters).detach().requires_grad_()
        nn.utils.vector_to_parameters(
            self.flat_weights.detach(), parameters
        )  # they become views of it
        gradient = np.zeros(len(self.flat_weights), np.float32)
        gradient_slices = np.split(
            gradient, np.cumsum([tensor.numel() for tensor in parameters[:-1]])
        )
        views = {
            tensor: (tensor.detach().numpy(), gradient_slice.reshape(tensor.shape))
            for tensor, gradient_slice in zip(parameters, gradient_slices, strict=True)
        }

        def create_dense_view(layer):
            return Dense(*views[layer.weight], *views[layer.bias])

        self.trunk = list(map(create_dense_view, self.features_extractor.layers))
        self.actor, self.critic = (
            create_dense_view(self.action_net),
            create_dense_view(self.value_net),
        )
        if self.is_gaussian:
            self.log_stds, self.log_std_grad = views[self.log_std]
        self.optimizer = Adam(self.flat_weights.detach().numpy(), gradient, lr_schedule(1))
        self.parameters = list  # disables PPO's gradient clipping, since `Adam` clips

    def forward(self, obs, deterministic=False):
        _, outputs, values = self.compute_outputs(obs.numpy())
        if self.is_gaussian:
            noise = torch.randn(outputs.shape).numpy()
            actions = outputs + np.exp(self.log_stds) * noise * (not deterministic)
        else:
            exponential_noise = torch.empty(outputs.shape).exponential_().numpy()
            actions = (outputs - np.log(exponential_noise) * (not deterministic)).argmax(1)
        log_probs, *_ = self.compute_likelihood(outputs, actions)
        return tuple(map(torch.from_numpy, (actions, values, log_probs)))

    def evaluate_actions(self, obs, actions):
        return EvaluateActions.apply(self.flat_weights, self, obs.numpy(), actions.numpy())

    def compute_outputs(self, observations):
        """Return the trunk's activations, the means or logits, and the values."""
        inputs = [observations]
        for layer in self.trunk:
            preactivations = layer(inputs[-1])
            inputs.append(np.tanh(preactivations, out=preactivations))
        return inputs, self.actor(inputs[-1]), self.critic(inputs[-1])

    def compute_likelihood(self, outputs, actions):
        """Return log probabilities, entropies, and the former's output and `log_std` gradients."""
        if self.is_gaussian:
            return evaluate_gaussian(outputs, self.log_stds, actions)
        return *evaluate_categorical(outputs, actions), None

    def backpropagate_layers(self, inputs, output_grad, value_grad):
        """Write the layers' gradients, given the loss's gradients at the heads' outputs."""
        for head, head_grad in ((self.actor, output_grad), (self.critic, value_grad)):
            head.weight_grad[:], head.bias_grad[:] = head_grad.T @ inputs[-1], head_grad.sum(0)
        hidden_grad = output_grad.dot(self.actor.weight) + value_grad.dot(self.critic.weight)
        for depth, layer in reversed(list(enumerate(self.trunk))):
            backpropagate_tanh(hidden_grad, inputs[depth + 1], layer.bias_grad)
            np.matmul(hidden_grad.T, inputs[depth], out=layer.weight_grad)
            if depth:
                hidden_grad = hidden_grad @ layer.weight


class EvaluateActions(torch.autograd.Function):
    """The whole network and its action likelihood as one autograd node."""

    @staticmethod
    def forward(context, flat, policy, observations, actions):
        inputs, outputs, values = policy.compute_outputs(observations)
        log_probs, entropies, *gradients = policy.compute_likelihood(outputs, actions)
        context.saved_values = policy, inputs, *gradients
        results = tuple(map(torch.from_numpy, (values, log_probs, entropies)))
        context.mark_non_differentiable(results[-1])
        return results

    @staticmethod
    def backward(context, value_grad, log_prob_grad, _):
        policy, inputs, output_grad, log_std_grad = context.saved_values
        log_prob_grad = log_prob_grad.numpy()
        policy.backpropagate_layers(
            inputs, output_grad * log_prob_grad[:, None], value_grad.numpy()
        )
        if policy.is_gaussian:
            policy.log_std_grad[:] = log_prob_grad @ log_std_grad
        return None, None, None, None


class Adam:
    """Stable-Baselines3's default gradient clipping and Adam, on one array."""

    def __init__(self, weights, gradient, learning_rate):
        self.weights, self.gradient, self.param_groups = weights, gradient, [{"lr": learning_rate}]
        self.moments, self.steps = np.zeros((2, len(weights)), np.float32), 0

    def zero_grad(self):
        """Do nothing, since each backward pass overwrites the gradient."""

    def step(self):
        self.steps += 1
        clip_scale = min(MAX_GRADIENT_NORM / (math.sqrt(self.gradient @ self.gradient) + 1e-6), 1.0)
        learning_rate = self.param_groups[0]["lr"]
        apply_adam(
            self.weights,
            self.gradient,
            np.float32(clip_scale),
            *self.moments,
            learning_rate,
            self.steps,
        )


class SlicedBuffer(RolloutBuffer):
    """Yields the same minibatches as `RolloutBuffer`, as slices of one shuffled batch."""

    def get(self, batch_size):
        (shuffled,) = super().get()
        return map(
            RolloutBufferSamples._make,
            zip(*(tensor.split(batch_size) for tensor in shuffled), strict=True),
        )


@numba.njit(cache=True, error_model="numpy")
def evaluate_gaussian(means, log_stds, actions):
    log_probs = np.full(len(means), -(log_stds + LOG_SQRT_TWO_PI).sum(), np.float32)
    entropies = np.float32(means.shape[1] / 2) - log_probs
    mean_grad, log_std_grad, stds = np.empty_like(means), np.empty_like(means), np.exp(log_stds)
    for row, axis in np.ndindex(means.shape):
        z = (actions[row, axis] - means[row, axis]) / stds[axis]
        log_probs[row] -= z * z / 2
        mean_grad[row, axis], log_std_grad[row, axis] = z / stds[axis], z * z - 1
    return log_probs, entropies, mean_grad, log_std_grad


@numba.njit(cache=True, error_model="numpy")
def evaluate_categorical(logits, actions):
    log_probs, entropies = np.zeros((2, len(logits)), np.float32)
    logit_grad = np.empty_like(logits)
    for row, action in enumerate(actions):
        max_logit, total = logits[row].max(), 0.0
        for logit in logits[row]:
            total += math.exp(logit - max_logit)
        normaliser = max_logit + math.log(total)
        for index, logit in enumerate(logits[row]):
            probability = math.exp(logit - normaliser)
            entropies[row] -= probability * (logit - normaliser)
            logit_grad[row, index] = (index == action) - probability
        log_probs[row] = logits[row, action] - normaliser
    return log_probs, entropies, logit_grad


@numba.njit(cache=True)
def backpropagate_tanh(hidden_grad, outputs, bias_grad):
    bias_grad[:] = 0
    for row in range(len(hidden_grad)):
        for unit in range(hidden_grad.shape[1]):
            hidden_grad[row, unit] *= np.float32(1) - outputs[row, unit] * outputs[row, unit]
            bias_grad[unit] += hidden_grad[row, unit]


@numba.njit(cache=True, error_model="numpy")
def apply_adam(weights, gradient, clip_scale, means, squares, learning_rate, steps):
    step_size, variance_correction = (
        np.float32(learning_rate / (1 - 0.9**steps)),
        np.float32((1 - 0.999**steps) ** -0.5),
    )
    for index in range(len(weights)):
        clipped_gradient = clip_scale * gradient[index]
        means[index] += np.float32(0.1) * (clipped_gradient - means[index])
        squares[index] += np.float32(0.001) * (clipped_gradient * clipped_gradient - squares[index])
        weights[index] -= (
            step_size
            * means[index]
            / (np.sqrt(squares[index]) * variance_correction + np.float32(1e-5))
        )


REFERENCE_POLICY_KWARGS = {"policy": ActorCriticPolicy}
OPTIMISED_POLICY_KWARGS = {"policy": OptimisedPolicy, "rollout_buffer_class": SlicedBuffer}
