"""The rollouts that VDS receives, and their conversion to inputs for its ensemble."""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from gym_atlas.storage.states import State, validate_array
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.records import validate_per_episode


class Rollout(NamedTuple):
    """The agent's transitions for `VDS.learn`, one per row, in any order.

    Attributes:
        observations: The observations before the steps, shape `(steps, ...)`.
        actions: The actions that the environment received, after any clipping.
        rewards: The environment's rewards without any bootstrap term, shape `(steps,)`.
        next_observations: The observations after the steps. At the end of an episode, this is
            the final observation and not the first of the next episode.
        terminated: Whether the step terminated the episode (False if only truncated).
        is_first: Whether the step was the first of an episode.
    """

    observations: Array
    actions: Array
    rewards: Array
    next_observations: Array
    terminated: Array
    is_first: Array


class TransitionBatch(NamedTuple):
    """Validated transitions in the ensemble's input format."""

    inputs: Array  # a flat observation and its action
    rewards: Array
    next_observations: Array  # not flattened, since the policy reads them
    terminated: Array


def to_transition_batch(rollout: Rollout, action_space: gym.Space[Any]) -> TransitionBatch:
    """Validate `rollout`, and convert it to a `TransitionBatch`."""
    if not isinstance(rollout, Rollout):
        raise ValueError(f"expected a Rollout, got a {type(rollout).__name__}")
    observations = validate_finite_rows("observations", rollout.observations)
    size = len(observations)
    return TransitionBatch(
        build_ensemble_inputs(observations, rollout.actions, action_space),
        validate_finite_rows("rewards", validate_per_episode("rewards", rollout.rewards, size)),
        validate_finite_rows("next_observations", rollout.next_observations, observations.shape),
        validate_per_episode("terminated", rollout.terminated, size) > 0,
    )


def dump_replay(batch: TransitionBatch) -> State:
    """Return the arrays of `batch` by name, for saving."""
    return {
        "inputs": batch.inputs,
        "rewards": batch.rewards,
        "next_observations": batch.next_observations,
        "terminated": batch.terminated,
    }


def restore_transition_batch(saved: State) -> TransitionBatch:
    """Validate a result of `dump_replay`, and convert it back to a `TransitionBatch`."""
    inputs, next_observations = (
        validate_finite_rows(name, saved[name]) for name in ("inputs", "next_observations")
    )
    rewards = validate_finite_rows("rewards", saved["rewards"], (len(inputs),))
    terminated = validate_array(np.empty(0, np.bool_), saved["terminated"], "terminations")
    if inputs.ndim != 2 or not len(inputs) == len(next_observations) == len(terminated):
        raise ValueError(
            "the saved transitions need 2-D inputs and equal row counts, got inputs of shape "
            f"{inputs.shape}, {len(next_observations)} next observations and "
            f"{len(terminated)} terminations"
        )
    return TransitionBatch(inputs, rewards, next_observations, terminated)


def get_row_shapes(batch: TransitionBatch) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape[1:] for array in batch)


def build_ensemble_inputs(observations: Array, actions: Any, space: gym.Space[Any]) -> Array:
    """Concatenate each flattened observation with its action, one-hot encoded if discrete."""
    size = len(observations)
    if isinstance(space, gym.spaces.Discrete):
        actions = validate_per_episode("actions", actions, size)[
            :, None
        ] == space.start + np.arange(space.n)
        if not actions.any(1).all():
            raise ValueError(f"actions must be of {space}")
    elif isinstance(space, gym.spaces.Box):
        actions = validate_finite_rows("actions", actions, (size, *space.shape)).clip(
            space.low, space.high
        )
    else:
        raise ValueError(f"VDS needs one environment's Box or Discrete actions, got {space!r}")
    return np.hstack([observations.reshape(size, -1), actions.reshape(size, -1)], dtype=np.float32)


def validate_finite_rows(name: str, values: Any, shape: tuple[int, ...] | None = None) -> Array:
    """Return a float32 copy of one or more rows of finite numbers, or raise."""
    array = validation.convert_to_array(name, values)
    if array.dtype.kind not in "biuf" or not array.ndim or not array.size:
        raise ValueError(f"{name} must be an array of numbers, with one row or more")
    if shape is not None and array.shape != shape:
        raise ValueError(f"{name} must have the shape {shape}, got {array.shape}")
    if not (abs(array) <= np.finfo(np.float32).max).all():
        raise ValueError(f"{name} must be finite")
    return array.astype(np.float32)
