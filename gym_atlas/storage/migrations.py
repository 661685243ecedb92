"""Migrations of states saved by earlier releases. A current file needs none of them."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from gym_atlas.storage.states import State
from gym_atlas.utils.jit import Array


def upgrade_engine_state(state: Mapping[str, Any]) -> State:
    """Add the keys that older files lack. A `reward_horizon` of 0 means none."""
    rules = {"reward_horizon": 0, **state["rules"]}
    return {"is_burnt": False, "settings": {}, **state, "rules": rules}


def upgrade_step_arrays(
    arrays: State, required_arrays: Collection[str], endings: Array, first_step: int
) -> State:
    """Add the rewards that older files omit for MaxMC, with each return paid at the last step."""
    if "values" not in arrays or "rewards" in arrays or "rewards" in required_arrays:
        return arrays
    rewards = np.zeros_like(arrays["values"])
    rewards[endings["stop"] - 1 - first_step, endings["env"]] = endings["episode_return"]
    return arrays | {"rewards": rewards}


def count_newer_tiles(visit_state: State, tile_count: int) -> int:
    """Return how many of the `tile_count` tiles were added after `visit_state` was saved."""
    shape = tuple(visit_state["has_seen"].shape)
    if len(shape) != 2 or not 0 < shape[1] <= tile_count:
        raise ValueError(f"trail/has_seen: expected 1 to {tile_count} columns, got shape {shape}")
    return tile_count - int(shape[1])


def upgrade_visit_state(state: State, templates: State) -> State:
    """Add the cave tiles and the extents, and drop axes of length 1, to match `templates`."""
    newer_count = count_newer_tiles(state, templates["has_seen"].shape[1])
    has_seen = np.pad(np.asarray(state["has_seen"]), [(0, 0), (0, newer_count)])
    state = {"extents": templates["extents"]} | state | {"has_seen": has_seen}
    arrays = {key: np.asarray(state[key]) for key in templates}
    return {
        key: array.reshape(templates[key].shape) if array.size == templates[key].size else array
        for key, array in arrays.items()
    }


def adapt_tile_template(template: Array, saved_tiles: Array) -> Array:
    """Return the template to validate `saved_tiles` against: older files store them as int64."""
    return template.astype(np.int64) if saved_tiles.dtype == np.int64 else template


def renumber_tiles(tiles: Any, visit_state: State, tile_count: int) -> Any:
    """Shift the subgoal numbers in the tensor `tiles`, which follow the ordinary tiles' numbers."""
    newer_count = count_newer_tiles(visit_state, tile_count)
    return tiles.where(tiles < tile_count - newer_count, tiles + newer_count)
