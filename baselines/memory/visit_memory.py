"""Rule-based agent memory: when each cell was last visited, and which locked doors were seen.

It is computed only from the observations and the agent's actions.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gym_atlas.baselines.encoder.subgoal_tiles import TO_SUBGOAL_TILE
from gym_atlas.baselines.encoder.tiles import COLOURS, TILE_INDICES, TILES, unpack_tile_masks
from gym_atlas.baselines.memory.maps import MAX_MAP_SIDE, MIN_MAP_SIDE, expand_maps, get_map_side
from gym_atlas.baselines.memory.validation import validate_bounded_array
from gym_atlas.engine.physics import FORWARD, NUM_ACTIONS, TOGGLE
from gym_atlas.levels.tiles import KEYS, LOCKED_DOORS, NUM_DIRECTIONS, WALKABLE
from gym_atlas.storage.migrations import upgrade_visit_state
from gym_atlas.storage.states import State, StateTable, dump_fields, parse_fields
from gym_atlas.utils.jit import Array, device, force_inline, kernel

_RECENCY_HORIZON, _STATE_TIME_SCALE = 300, 100
_NEVER_VISITED = -(2**30)
_MAX_CLOCK = 2**30  # timestamps are rebased here, so that int32 never overflows
_NO_ACTION = NUM_ACTIONS

_IS_WALKABLE = unpack_tile_masks(WALKABLE)
_KEY_OPENS_LOCK = (
    (COLOURS[:, None] == COLOURS)
    & unpack_tile_masks(KEYS)[:, None]
    & unpack_tile_masks(LOCKED_DOORS)
)
_NO_LOCK = -1
_KEY_TO_LOCK = np.where(_KEY_OPENS_LOCK.any(1), _KEY_OPENS_LOCK.argmax(1), _NO_LOCK)

# Feature layout: two per cell, then any extra features, then these, indexed from the end.
_TIME_IN_STATE, STATE_CHANGED = -1, -2
LAST_ACTION = slice(STATE_CHANGED - NUM_ACTIONS - 1, STATE_CHANGED)
_FIRST_ACTION = LAST_ACTION.start
_FIRST_HEADING = _FIRST_ACTION - NUM_DIRECTIONS


def count_auxiliary_features(view_size: int) -> int:
    """Return the number of features that `VisitMemory` outputs, without extra features."""
    return 2 * view_size**2 - int(_FIRST_HEADING)


class VisitState(NamedTuple):
    """The arrays of a `VisitMemory`, with one row per sub-environment."""

    clock: Array
    visited_at: Array  # for each cell of the map
    position: Array
    has_seen: Array  # for each tile; cleared for a locked door when it is opened
    last_action: Array
    last_state: Array
    entered_at: Array
    extents: Array  # for each heading, the distance to the edge of the visited bounding box


def _parse_visit_array(current: Array, saved: Array, key: str) -> Array:
    bounds = {"last_action": (0, _NO_ACTION), "has_seen": (0, 1), "extents": (0, MAX_MAP_SIDE)}
    low, high = bounds.get(key, (-(2**31), 2**31 - 1))
    array = validate_bounded_array(f"trail/{key}", saved, current.shape, saved.dtype, low, high)
    return array.astype(current.dtype, "C")


_STORED: StateTable = {
    "clock": ("clock", _parse_visit_array),
    "visited_at": ("visited_at", _parse_visit_array),
    "position": ("position", _parse_visit_array),
    "has_seen": ("has_seen", _parse_visit_array),
    "last_action": ("last_action", _parse_visit_array),
    "last_state": ("last_state", _parse_visit_array),
    "entered_at": ("entered_at", _parse_visit_array),
    "extents": ("extents", _parse_visit_array),
}


class AgentView(NamedTuple):
    """Each agent's latest view and pose. `offsets[heading]` maps view cells to map offsets."""

    tiles: Array
    headings: Array
    is_first: Array
    positions: Array
    offsets: Array
    agent_cell: int


class VisitMemory:
    """Tracks a batch of agents by dead reckoning.

    At each step, call `record_observation` and then `record_actions`.

    Args:
        num_envs: The number of sub-environments.
        view_size: The side length of the view.
        extra_feature_count: The number of features to reserve for a `GridMap` to fill.
    """

    view: AgentView

    def __init__(self, num_envs: int, view_size: int, extra_feature_count: int = 0) -> None:
        self._feature_count = count_auxiliary_features(view_size) + extra_feature_count
        self._view_size, self._agent_cell = view_size, view_size // 2 * view_size + view_size - 1
        self._set_visit_state(_create_visit_state(num_envs, MIN_MAP_SIDE))

    def record_observation(
        self, observations: Mapping[str, Array], is_first: Array
    ) -> tuple[Array, Array]:
        """Update the memory, and return the network's inputs.

        Returns:
            The uint8 `(num_envs, cells)` tile indices with unlock subgoals marked, and the float32
            `(num_envs, feature_count)` auxiliary features, from 0 to 1.
        """
        num_envs, cell_count = len(self.visit_state.clock), self._view_size**2
        image = self._validate_image(observations["image"])
        # Unlike a kernel, NumPy checks these indices.
        tiles = TILE_INDICES[tuple(image.reshape(num_envs, cell_count, 3).transpose(2, 0, 1))]
        headings = np.arange(NUM_DIRECTIONS)[observations["direction"]].reshape(num_envs)
        states = observations["rm_state"].astype(np.int64).reshape(num_envs)

        marked_tiles = np.empty((num_envs, cell_count), np.uint8)
        features = np.zeros((num_envs, self._feature_count), np.float32)
        self._set_view(tiles, headings, is_first.reshape(num_envs))
        record_observations(0, 1, self.visit_state, self.view, states, marked_tiles, features)
        return marked_tiles, features

    def record_actions(self, actions: Array) -> None:
        """Update the positions and the seen locks for the actions taken on the latest view."""
        record_all_actions(0, 1, self.visit_state, self.view, actions)

    def expand_map(self) -> Array | None:
        """Double the map's side if the next view might wrap onto a recorded cell.

        Call it before `record_observation`.

        Returns:
            The `origins` passed to `expand_maps`, or None if the map was not expanded.
        """
        side, extents = self.map_side, self.visit_state.extents
        # The visited cells, a view on each side, and an unseen border for the route search.
        required_side = int((extents[:, :2] + extents[:, 2:]).max()) + 2 * self._view_size
        if required_side <= side or side == MAX_MAP_SIDE:
            return None
        visit_state = self._get_host_visit_state()
        x, y = visit_state.extents[:, 2:].T + self._view_size - 1
        origins: Array = visit_state.position - x - side * y
        visited_at = expand_maps(visit_state.visited_at, origins, _NEVER_VISITED)
        self._set_visit_state(
            visit_state._replace(visited_at=visited_at, position=x + 2 * side * y)
        )
        return origins

    def state(self) -> State:
        """Return the arrays for a checkpoint."""
        return dump_fields(self.visit_state, _STORED)

    def restore(self, state: State) -> None:
        """Validate and load the output of `state`."""
        side = get_map_side("trail/visited_at", state["visited_at"])
        visit_state = _create_visit_state(len(self.visit_state.clock), side)
        state = upgrade_visit_state(state, dump_fields(visit_state, _STORED))
        visit_state = VisitState(**parse_fields(visit_state, _STORED, state))
        if (
            np.maximum(visit_state.visited_at.max(1), visit_state.entered_at) > visit_state.clock
        ).any():
            raise ValueError("trail: visited_at and entered_at must not exceed clock")
        self._set_visit_state(visit_state)

    def _get_host_visit_state(self) -> VisitState:
        return self.visit_state

    def _set_visit_state(self, visit_state: VisitState) -> None:
        self.visit_state, self.map_side = visit_state, math.isqrt(visit_state.visited_at.shape[1])
        size = self._view_size
        forward = np.array([1, self.map_side, -1, -self.map_side])[:, None, None]
        sideways, ahead = np.arange(size)[:, None] - size // 2, np.arange(size)[::-1]
        offsets = np.roll(forward, -1) * sideways + forward * ahead
        self._offsets = offsets.reshape(NUM_DIRECTIONS, -1)

    def _set_view(self, tiles: Any, headings: Any, is_first: Any) -> None:
        geometry = self.visit_state.position, self._offsets, self._agent_cell
        self.view = AgentView(tiles, headings, is_first, *geometry)

    def _validate_image(self, image: Any) -> Any:
        num_envs = len(self.visit_state.clock)
        if image.shape != (num_envs, self._view_size, self._view_size, 3):
            raise ValueError(
                f"expected {num_envs} views of size {self._view_size}, got {image.shape}"
            )
        return image


def _create_visit_state(num_envs: int, map_side: int) -> VisitState:
    visit_state = VisitState(*(np.zeros(num_envs, np.int32) for _ in VisitState._fields))
    return visit_state._replace(
        visited_at=np.zeros((num_envs, map_side**2), np.int32),
        has_seen=np.zeros((num_envs, len(TILES)), np.int32),
        extents=np.zeros((num_envs, NUM_DIRECTIONS), np.int32),
    )


@kernel
def record_observations(
    thread: int,
    threads: int,
    visit_state: VisitState,
    view: AgentView,
    states: Array,
    marked_tiles: Array,
    features: Array,
) -> None:
    """Update `visit_state` from `view`, and write `marked_tiles` and `features`."""
    for env in range(thread, len(states), threads):
        _record_observation(env, visit_state, view, states, marked_tiles, features)


@force_inline
def _record_observation(
    env: int,
    visit_state: VisitState,
    view: AgentView,
    states: Array,
    marked_tiles: Array,
    features: Array,
) -> None:
    tiles, headings, is_first, _, offsets, agent_cell = view
    cell_count = tiles.shape[1]
    if is_first[env]:
        visit_state.clock[env] = visit_state.entered_at[env] = 0
        visit_state.visited_at[env] = _NEVER_VISITED
        visit_state.has_seen[env] = False
        visit_state.last_action[env] = _NO_ACTION
        visit_state.extents[env] = 0
    if visit_state.clock[env] >= _MAX_CLOCK:
        _rebase_clock(env, visit_state)
    visit_state.clock[env] += 1
    now, env_features = visit_state.clock[env], features[env]
    _record_visit(
        visit_state.visited_at[env],
        visit_state.position[env],
        offsets[headings[env]],
        now,
        env_features,
    )
    _match_keys(
        visit_state.has_seen[env],
        tiles[env],
        tiles[env, agent_cell],
        marked_tiles[env],
        env_features[cell_count:],
    )

    if states[env] != visit_state.last_state[env]:
        visit_state.last_state[env], visit_state.entered_at[env] = states[env], now
        env_features[STATE_CHANGED] = 1
    env_features[_TIME_IN_STATE] = math.tanh(
        (now - visit_state.entered_at[env]) / _STATE_TIME_SCALE
    )
    env_features[_FIRST_HEADING + headings[env]] = env_features[
        _FIRST_ACTION + visit_state.last_action[env]
    ] = 1


@device
def _rebase_clock(env: int, visit_state: VisitState) -> None:
    """Set the clock to 0, and keep the age of every timestamp up to `_MAX_CLOCK`."""
    now, visited_at = visit_state.clock[env], visit_state.visited_at[env]
    for cell in range(len(visited_at)):
        visited_at[cell] = max(visited_at[cell], now + _NEVER_VISITED) - now
    visit_state.entered_at[env] = max(visit_state.entered_at[env], now + _NEVER_VISITED) - now
    visit_state.clock[env] = 0


@device
def _record_visit(
    visited_at: Array, position: int, offsets: Array, now: int, recency: Array
) -> None:
    """Write the visit recency of each cell in view, and mark the current cell as visited."""
    index_mask = len(visited_at) - 1
    for cell, offset in enumerate(offsets):
        age = now - visited_at[(position + offset) & index_mask]
        recency[cell] = max(1 - age * (1 / _RECENCY_HORIZON), 0) ** 2
    visited_at[position & index_mask] = now


@device
def _match_keys(
    has_seen: Array, tiles: Array, carried_tile: int, marked_tiles: Array, is_match: Array
) -> None:
    """Mark the keys that open a seen lock, and the locks that the carried key opens."""
    for tile in tiles:
        has_seen[tile] = True
    needs_key = not _opens_seen_lock(carried_tile, has_seen)
    for cell, tile in enumerate(tiles):
        is_matching_lock, is_useful_key = (
            tile == _KEY_TO_LOCK[carried_tile],
            _opens_seen_lock(tile, has_seen),
        )
        is_match[cell] = is_matching_lock or is_useful_key
        marked_tiles[cell] = (
            TO_SUBGOAL_TILE[tile] if is_matching_lock or (is_useful_key and needs_key) else tile
        )


@device
def _opens_seen_lock(tile: int, has_seen: Array) -> bool:
    return bool(_KEY_TO_LOCK[tile] != _NO_LOCK and has_seen[_KEY_TO_LOCK[tile]] != 0)


@kernel
def record_all_actions(
    thread: int, threads: int, visit_state: VisitState, view: AgentView, actions: Array
) -> None:
    """Update `visit_state` for each sub-environment's action."""
    for env in range(thread, len(actions), threads):
        _record_action(env, visit_state, view, actions[env])


@force_inline
def _record_action(env: int, visit_state: VisitState, view: AgentView, action: int) -> None:
    tiles, headings, _, _, offsets, agent_cell = view
    front_cell = agent_cell - 1
    front_tile = tiles[env, front_cell]
    if action == FORWARD and _IS_WALKABLE[front_tile]:
        visit_state.position[env] += offsets[headings[env], front_cell]
        extents, heading = visit_state.extents[env], headings[env]
        extents[heading] = max(extents[heading] - 1, 0)
        opposite = (heading + 2) % NUM_DIRECTIONS
        extents[opposite] = min(extents[opposite] + 1, MAX_MAP_SIDE)
    if action == TOGGLE and front_tile == _KEY_TO_LOCK[tiles[env, agent_cell]]:
        visit_state.has_seen[env, front_tile] = False
    visit_state.last_action[env] = action
