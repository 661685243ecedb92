"""A small JAX agent under robust ACCEL: it trains on replays, and only scores the candidates.

Jitted functions accept NumPy arrays and the environment accepts JAX arrays, so none is converted.
The step after an episode ends is a dummy step: it provides the bootstrap value, and no gradient.
"""

from itertools import pairwise

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import optax

from gym_atlas.wrappers import Mutation

ROLLOUT_STEPS, MINIBATCHES, HIDDEN_SIZE = 32, 8, 128
GAMMA, GAE_LAMBDA, CLIP, ENTROPY_WEIGHT = 0.98, 0.9, 0.2, 0.01
OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(1e-3, eps=1e-5))


def init_layers(rng, sizes):
    return [
        (rng.normal(0, (3 * input_size) ** -0.5, (input_size, output_size)), np.zeros(output_size))
        for input_size, output_size in pairwise(sizes)
    ]


def apply_network(layers, hidden):
    """Return the actions' log-probabilities, and the values."""
    for weights, biases in layers[:-1]:
        hidden = jax.nn.relu(hidden @ weights + biases)
    outputs = hidden @ layers[-1][0] + layers[-1][1]
    return jax.nn.log_softmax(outputs[..., 1:]), outputs[..., 0]


@jax.jit
def act(layers, key, observations):
    key, sample_key = jax.random.split(key)
    log_probs, values = apply_network(layers, observations)
    return key, jax.random.categorical(sample_key, log_probs), log_probs, values


def compute_advantages(rewards, values, last_values, terminated, ended):
    def step_back(advantage, row):
        td_error, is_running = row
        return (td_error + GAMMA * GAE_LAMBDA * is_running * advantage,) * 2

    next_values = jnp.concatenate([values[1:], last_values[None]])
    td_errors = rewards + GAMMA * next_values * ~terminated - values
    return jax.lax.scan(step_back, jnp.zeros_like(last_values), (td_errors, ~ended), reverse=True)[
        1
    ]


def compute_loss(layers, observations, actions, old_log_probs, advantages, returns, train_mask):
    def masked_mean(numbers):
        return (numbers * train_mask).sum() / jnp.maximum(train_mask.sum(), 1)

    log_probs, values = apply_network(layers, observations)
    ratios = jnp.exp(jnp.take_along_axis(log_probs - old_log_probs, actions[:, None], 1)[:, 0])
    advantages -= masked_mean(advantages)
    advantages /= jnp.sqrt(masked_mean(advantages**2)) + 1e-8
    surrogate = jnp.minimum(ratios * advantages, ratios.clip(1 - CLIP, 1 + CLIP) * advantages)
    entropies = -(jnp.exp(log_probs) * log_probs).sum(1)
    return masked_mean(0.5 * (values - returns) ** 2 - surrogate - ENTROPY_WEIGHT * entropies)


@jax.jit
def learn(layers, optimizer_state, rollout, last_observations):
    def update_minibatch(carry, minibatch):
        layers, state = carry
        parameter_updates, state = OPTIMIZER.update(
            jax.grad(compute_loss)(layers, *minibatch), state
        )
        return (optax.apply_updates(layers, parameter_updates), state), None

    observations, actions, log_probs, values, rewards, terminated, ended, train_mask = rollout
    last_values = apply_network(layers, last_observations)[1]
    advantages = compute_advantages(rewards, values, last_values, terminated, ended)
    batch = observations, actions, log_probs, advantages, advantages + values, train_mask
    minibatches = [array.reshape(MINIBATCHES, -1, *array.shape[2:]) for array in batch]
    return jax.lax.scan(update_minibatch, (layers, optimizer_state), minibatches)[0]


def main(steps=5_000_000, num_envs=256, seed=0):
    settings = {"observation": "features", "reward": "edge", "max_episode_steps": 128}
    envs = Mutation(gym.make_vec("Atlas-MultiRoom-v0", num_envs, **settings), robust=True)
    sizes = (
        *envs.single_observation_space.shape,
        HIDDEN_SIZE,
        HIDDEN_SIZE,
        1 + envs.single_action_space.n,
    )
    layers = jax.device_put(init_layers(np.random.default_rng(seed), sizes))
    key, optimizer_state = jax.random.key(seed), OPTIMIZER.init(layers)

    observations, _ = envs.reset(seed=seed)
    ended = np.zeros(num_envs, bool)
    num_updates = max(steps // (ROLLOUT_STEPS * num_envs), 1)
    for update in range(num_updates):
        rows = []
        for _ in range(ROLLOUT_STEPS):
            key, actions, log_probs, values = act(layers, key, observations)
            next_observations, rewards, terminated, truncated, info = envs.step(actions)
            train_mask, ended = info["train"] & ~ended, terminated | truncated
            rows.append(
                (observations, actions, log_probs, values, rewards, terminated, ended, train_mask)
            )
            observations = next_observations
        rollout = [np.stack(column) for column in zip(*rows, strict=True)]
        layers, optimizer_state = learn(layers, optimizer_state, rollout, observations)
        if update % 50 == 0 or update == num_updates - 1:
            stats = envs.stats()
            print(f"update {update}: {stats['solved']:.0%} of {stats['size']} problems solved")
    return layers, envs


if __name__ == "__main__":
    main()
