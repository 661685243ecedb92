"""Validates the arguments of vector and team environments, before any state is modified."""

import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from gym_atlas.engine.physics import NUM_ACTIONS
from gym_atlas.engine.step_limit import validate_step_limit
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_INT64 = np.dtype(np.int64)
_AUTORESET_MODES = {
    spelling: mode for mode in AutoresetMode for spelling in (mode.value, mode.name.lower())
}


def parse_autoreset_mode(mode: Any) -> AutoresetMode:
    """Return the `AutoresetMode` for a member, its value or its lowercase name."""
    if isinstance(mode, AutoresetMode):
        return mode
    return _AUTORESET_MODES[validation.validate_choice("autoreset_mode", mode, _AUTORESET_MODES)]


def parse_max_steps(max_episode_steps: Any) -> int:
    """Return the engine's step limit for `max_episode_steps`."""
    return validate_step_limit("max_episode_steps", max_episode_steps)


def parse_actions(actions: Any, num_envs: int) -> Array:
    """Return `actions` as a contiguous int64 array. The engine validates their range."""
    array = (
        actions if type(actions) is np.ndarray else validation.convert_to_array("actions", actions)
    )
    if array.shape != (num_envs,) or array.dtype.kind not in "iu":
        raise ValueError(
            f"actions must be integers of shape ({num_envs},), "
            f"got {array.dtype} of shape {array.shape}: {np.array2string(array, threshold=8)}"
        )
    return np.ascontiguousarray(array, _INT64)


def parse_team_actions(actions: Any, agents: Sequence[str]) -> list[int]:
    """Return the validated actions in the order of `agents`."""
    if not isinstance(actions, Mapping):
        raise ValueError(f"actions must be a dict by agent, got {reprlib.repr(actions)}")
    if len(actions) != len(agents) or not all(map(actions.__contains__, agents)):
        validation.check_known_keys("agent", actions, agents)
        missing = ", ".join(agent for agent in agents if agent not in actions)
        raise ValueError(f"every agent must act, got no action for {missing}")
    return [validation.validate_action(actions[agent], NUM_ACTIONS, agent) for agent in agents]


def parse_reset_mask(options: Mapping[str, Any], num_envs: int) -> Array:
    """Return a copy of `options["reset_mask"]`, or an all-True mask if it is absent."""
    if options.get("reset_mask") is None:
        return np.ones(num_envs, np.bool_)
    mask = validation.convert_to_array("reset_mask", options["reset_mask"]).copy()
    if mask.shape != (num_envs,) or mask.dtype != np.bool_:
        raise ValueError(
            f"reset_mask must be booleans of shape ({num_envs},), "
            f"got {mask.dtype} of shape {mask.shape}"
        )
    return mask


def parse_seeds(seed: Any, env_indices: Array, num_envs: int) -> dict[int, int]:
    """Return a mapping from each of `env_indices` that has a seed to that seed."""
    if seed is None:
        return {}
    if not isinstance(seed, list | tuple) and np.ndim(seed) == 0:
        base_seed = validation.validate_seed(seed)
        return {env: base_seed + env for env in env_indices.tolist()}
    if len(seed) != num_envs:
        raise ValueError(f"expected a seed for each of {num_envs} environments, got {len(seed)}")
    return {
        env: validation.validate_seed(seed[env])
        for env in env_indices.tolist()
        if seed[env] is not None
    }
