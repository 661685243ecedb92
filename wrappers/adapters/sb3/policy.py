"""Converts a Stable-Baselines3 model to a gym-atlas policy."""

from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.drivers.policy_loop import Policy


def as_policy(model: BaseAlgorithm, deterministic: bool = False) -> Policy:
    """Return a model as a policy for `evaluate` or `scout`.

    Args:
        model: The model. A recurrent model's hidden state persists between calls, and is cleared
            at the start of each episode.
        deterministic: Passed to `model.predict`.

    Returns:
        A function `policy(observations, is_first)` that returns one action per sub-environment. It
        takes unnormalized observations, and applies the model's `VecNormalize`.
    """
    hidden_state = None

    def select_actions(observations: Any, is_first: Array) -> Array:
        nonlocal hidden_state
        if (normalizer := model.get_vec_normalize_env()) is not None:
            observations = normalizer.normalize_obs(observations)
        previous_state = None if is_first.all() else hidden_state  # `num_envs` may have changed
        actions, hidden_state = model.predict(observations, previous_state, is_first, deterministic)
        return actions

    return select_actions
