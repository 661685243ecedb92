"""Patches that make Gymnasium's vector wrappers correct under masked resets.

Several of them treat a masked reset as a reset of every sub-environment, or raise on it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from gymnasium.wrappers.vector import (
    DictInfoToList,
    NormalizeObservation,
    NormalizeReward,
    RecordEpisodeStatistics,
    RecordVideo,
)

from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.inspection import iterate_wrappers

_EPISODE_ARRAYS = ("episode_start_times", "episode_returns", "episode_lengths", "prev_dones")
_EPISODE_QUEUES = {"r": "return_queue", "l": "length_queue", "t": "time_queue"}


def validate_output_format(envs: Any) -> None:
    """Raise ValueError if a wrapper changes the NumPy arrays or dict of infos to another type."""
    for layer in iterate_wrappers(envs):
        namespace = getattr(layer, "_target_xp", np).__name__.removeprefix("array_api_compat.")
        if isinstance(layer, DictInfoToList) or namespace != "numpy":
            name = type(layer).__name__
            raise ValueError(
                f"envs must return NumPy arrays and a dict of infos, which the adapter converts, "
                f"got the wrapper {name}: pass envs instead of {name}(envs)"
            )


def patch_masked_resets(envs: Any) -> None:
    """Replace `reset` on each wrapper instance in `envs` that mishandles `reset_mask`."""
    for layer in iterate_wrappers(envs):
        for wrapper_class, masked_reset in _MASKED_RESETS.items():
            if isinstance(layer, wrapper_class):
                vars(layer)["reset"] = partial(_dispatch_reset, layer, masked_reset)


@contextmanager
def exclude_from_statistics(envs: Any, idle: Array) -> Iterator[None]:
    """Keep one step of the sub-environments in the mask `idle` out of the wrappers' statistics."""
    with ExitStack() as stack:
        for layer in iterate_wrappers(envs):
            if isinstance(layer, NormalizeReward) and hasattr(layer, "_prev_dones"):
                layer._prev_dones[idle] = 1  # as in an autoreset step, which it skips
            elif isinstance(layer, NormalizeObservation):
                normalize = partial(_normalize_observations, layer, ~idle)
                stack.enter_context(patch.object(layer, "observations", normalize))
            elif isinstance(layer, RecordEpisodeStatistics):
                stack.enter_context(patch.object(layer, "step", partial(_step_active, layer, idle)))
        yield


def _dispatch_reset(layer: Any, masked_reset: Any, *, seed: Any = None, options: Any = None) -> Any:
    if not options or "reset_mask" not in options:
        return type(layer).reset(layer, seed=seed, options=options)
    # Gymnasium pops the mask, so the inner layers get a copy of `options`.
    return masked_reset(layer, options["reset_mask"], seed=seed, options=dict(options))


def _reset_episode_statistics(layer: Any, mask: Array, **arguments: Any) -> Any:
    layer.prev_dones = layer.prev_dones.copy()  # the last step's infos hold the same array
    arrays = {name: getattr(layer, name).copy() for name in _EPISODE_ARRAYS}
    result = type(layer).reset(layer, **arguments)
    for name, array in arrays.items():
        setattr(layer, name, np.where(mask, getattr(layer, name), array))
    return result


def _reset_reward_normalizer(layer: Any, mask: Array, **arguments: Any) -> Any:
    """Keep every accumulated reward, as a next-step autoreset does."""
    if hasattr(layer, "_prev_dones"):  # absent in the Gymnasium that RLlib pins
        layer._prev_dones = layer._prev_dones * ~mask
    return layer.env.reset(**arguments)


def _reset_observation_normalizer(layer: Any, mask: Array, **arguments: Any) -> Any:
    observations, infos = layer.env.reset(**arguments)
    return _normalize_observations(layer, mask, observations), infos


def _reset_video_recorder(layer: Any, mask: Array, **arguments: Any) -> Any:
    """Add a frame only if `mask` includes sub-environment 0, which the video follows."""
    return type(layer).reset(layer, **arguments) if mask[0] else layer.env.reset(**arguments)


def _normalize_observations(layer: Any, mask: Array, observations: Array) -> Array:
    """Normalize every row, and add only the rows in `mask` to the running statistics."""
    normalize = partial(type(layer).observations, layer)
    with patch.object(layer, "_update_running_mean", False):
        normalized: Array = normalize(observations)
    if mask.any():
        normalized[mask] = normalize(observations[mask])
    return normalized


def _step_active(layer: Any, idle: Array, actions: Any) -> Any:
    """Step a `RecordEpisodeStatistics`, and drop the episodes that end in the mask `idle`."""
    queues = {key: copy(getattr(layer, name)) for key, name in _EPISODE_QUEUES.items()}
    *_, terminated, truncated, infos = result = type(layer).step(layer, actions)
    ended = terminated | truncated
    if (ended & idle).any():
        layer.episode_count -= (ended & idle).sum()
        for key, queue in queues.items():
            queue.extend(infos[layer._stats_key][key][ended & ~idle])
            setattr(layer, _EPISODE_QUEUES[key], queue)
    return result


_MASKED_RESETS = {
    RecordEpisodeStatistics: _reset_episode_statistics,
    NormalizeReward: _reset_reward_normalizer,
    NormalizeObservation: _reset_observation_normalizer,
    RecordVideo: _reset_video_recorder,
}
