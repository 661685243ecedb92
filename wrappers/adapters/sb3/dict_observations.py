"""Patches that make `VecFrameStack` and `VecNormalize` accept integer entries of a Dict.

Stable-Baselines3 is patched because a different observation space would not match saved models,
or the single environment.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import StackedObservations, VecNormalize

from gym_atlas.utils.jit import Array

_check_normalized_keys = VecNormalize._sanity_checks


class _StackedIndices(StackedObservations[Any]):
    """Stacks a `Discrete` entry as a `MultiDiscrete`, which a policy encodes as one-hot vectors."""

    def __init__(self, num_envs: int, n_stack: int, space: Any, channels_order: Any = None) -> None:
        super().__init__(num_envs, n_stack, spaces.Box(0, space.n, (1,), np.int64), channels_order)
        self.stacked_observation_space: Any = spaces.MultiDiscrete([space.n] * n_stack)

    def reset(self, observation: Array) -> Any:
        return super().reset(observation[:, None])

    def update(self, observations: Array, dones: Array, infos: list[dict[str, Any]]) -> Any:
        for info in infos:
            if "terminal_observation" in info:
                info["terminal_observation"] = np.reshape(info["terminal_observation"], 1)
        return super().update(observations[:, None], dones, infos)


def patch_vec_env_wrappers() -> None:
    """Install the patches. They apply to every `VecEnv`, including a `DummyVecEnv`."""
    StackedObservations.__new__ = staticmethod(_create_stack)  # type: ignore[method-assign]
    VecNormalize._sanity_checks = _select_normalized_keys  # type: ignore[assignment,method-assign]


def _create_stack(
    cls: type,
    num_envs: int = 0,
    n_stack: int = 0,
    observation_space: Any = None,
    *_: Any,
    **__: Any,
) -> Any:
    is_index = isinstance(observation_space, spaces.Discrete) and not observation_space.start
    return object.__new__(_StackedIndices if is_index else cls)


def _select_normalized_keys(normalizer: VecNormalize) -> None:
    """For an ATLAS Dict, default to its Box entries, and declare the normalized ones as floats."""
    space = normalizer.observation_space
    if not isinstance(space, spaces.Dict) or "rm_state" not in space.spaces:
        return _check_normalized_keys(normalizer)
    if normalizer.norm_obs_keys is None:
        normalizer.norm_obs_keys = [key for key in space if isinstance(space[key], spaces.Box)]
    _check_normalized_keys(normalizer)
    # Rollout buffers have the space's dtypes, and would truncate normalized values to integers.
    float_spaces = {
        key: spaces.Box(-np.inf, np.inf, space[key].shape, np.float32)
        for key in normalizer.norm_obs_keys
        if space[key].dtype != np.float32
    }
    normalizer.observation_space = spaces.Dict(space.spaces | float_spaces)
    return None
