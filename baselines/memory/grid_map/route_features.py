"""Updates the grid map, and computes the network's features for routes to targets on it."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gym_atlas.baselines.encoder.subgoal_tiles import TO_SUBGOAL_TILE
from gym_atlas.baselines.encoder.tiles import TILES
from gym_atlas.baselines.memory.grid_map.routes import (
    BLOCKED_COST,
    NO_ROUTE,
    RECENT_FLAG,
    STEP_COST,
    TURNS,
    RouteScratch,
    find_routes,
    get_nearest_route,
    get_stale_route,
)
from gym_atlas.baselines.memory.grid_map.subgoals import Subgoal, select_subgoal
from gym_atlas.baselines.memory.grid_map.task_paths import (
    LOCKED_COST,
    READY_COST,
    PathScratch,
    TaskState,
)
from gym_atlas.baselines.memory.maps import MIN_MAP_SIDE, expand_maps, get_map_side
from gym_atlas.baselines.memory.validation import validate_bounded_array
from gym_atlas.baselines.memory.visit_memory import (
    STATE_CHANGED,
    AgentView,
    count_auxiliary_features,
)
from gym_atlas.levels.tiles import FLOOR, NUM_DIRECTIONS, UNSEEN
from gym_atlas.storage.states import State
from gym_atlas.tasks.edges import MAX_STATES
from gym_atlas.tasks.packed import NO_EDGE, count_edges
from gym_atlas.tasks.propositions import NUM_PROPOSITIONS
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, device, kernel

ROUTE_TARGETS = ("unseen", "stale", "to fetch", "to reach", "key", "lock")
"""Each has a one-hot first turn, then a nearness feature and an is-blocked feature."""
_NEARNESS, _IS_BLOCKED, _FEATURES_PER_ROUTE = range(STEP_COST, STEP_COST + 3)
_NUM_FLAGS = 8
NUM_ROUTE_FEATURES = len(ROUTE_TARGETS) * _FEATURES_PER_ROUTE + _NUM_FLAGS

_HALF_NEARNESS_STEPS = 4  # the extra steps at which nearness falls to 0.5
_BOUNDS = {
    "rm_edges": (NO_EDGE, MAX_STATES - 1),
    "rm_literals": (-NUM_PROPOSITIONS, NUM_PROPOSITIONS),
    "rm_state": (0, MAX_STATES - 1),
}


class RewardMachineBatch(NamedTuple):
    """The observed `rm_edges`, `rm_literals` and `rm_state` of each sub-environment."""

    edges: Array
    literals: Array
    states: Array


class GridMap:
    """The maps of a batch of agents. Like `VisitMemory`, it uses only their observations.

    Args:
        num_envs: The number of sub-environments.
        gpu: The environment's GPU, or None on the CPU.
    """

    def __init__(self, num_envs: int, gpu: Any = None) -> None:
        self._gpu = gpu
        self._set_cells(np.zeros((num_envs, MIN_MAP_SIDE**2), np.uint8))

    def add_route_features(
        self, observations: Mapping[str, Any], view: AgentView, marked_tiles: Array, features: Array
    ) -> None:
        """Add `view` to the maps, rewrite `marked_tiles`, and fill the extra `features`."""
        for key, (minimum, maximum) in _BOUNDS.items():
            array = observations[key]
            if len(array) != len(self.cells) or array.min() < minimum or array.max() > maximum:
                raise ValueError(
                    f"{key} must have {len(self.cells)} rows, from {minimum} to {maximum}"
                )
        edges, literals, states = (observations[key] for key in _BOUNDS)
        if edges.shape != (*literals.shape[:2], 2):
            raise ValueError(
                f"rm_edges must have shape {(*literals.shape[:2], 2)} to match rm_literals of "
                f"shape {literals.shape}, got {edges.shape}"
            )
        if (
            features.shape[1]
            < count_auxiliary_features(math.isqrt(marked_tiles.shape[1])) + NUM_ROUTE_FEATURES
        ):
            raise ValueError(
                f"features must come from a VisitMemory with {NUM_ROUTE_FEATURES} extra features, "
                f"got shape {tuple(features.shape)}"
            )
        self._update_kernel(
            view,
            RewardMachineBatch(edges, literals, states.reshape(len(edges))),
            marked_tiles,
            features,
        )

    def expand_map(self, origins: Array) -> None:
        """Double the map's side, with the `origins` that `VisitMemory.expand_map` returned."""
        cells = self.cells if self._gpu is None else self._gpu.copy_to_host(self.cells)
        self._set_cells(expand_maps(cells, origins, UNSEEN))

    def state(self) -> State:
        """Return the maps for a checkpoint."""
        return {"cells": self.cells}

    def restore(self, state: State) -> None:
        """Validate and load the output of `state`."""
        shape = len(self.cells), get_map_side("chart/cells", state["cells"]) ** 2
        cells = validate_bounded_array(
            "chart/cells", state["cells"], shape, np.uint8, 0, 2 * RECENT_FLAG - 1
        )
        self._set_cells(cells.copy())

    def _set_cells(self, cells: Array) -> None:
        gpu, (num_envs, cell_count) = self._gpu, cells.shape
        route_scratch, path_scratch = (
            RouteScratch.create_empty(cell_count),
            PathScratch.create_empty(),
        )
        if gpu is None:
            route_scratch = RouteScratch(*(array[None] for array in route_scratch))
            path_scratch = PathScratch(*(array[None] for array in path_scratch))
            self.cells, self._update_kernel = (
                cells,
                partial(update_grid_maps, 0, 1, cells, route_scratch, path_scratch),
            )
        else:
            self.cells = gpu.copy_to_device(cells)
            self._update_kernel = gpu.bind_kernel(
                update_grid_maps,
                num_envs,
                self.cells,
                *gpu.allocate_scratch((route_scratch, path_scratch), num_envs),
            )


@kernel
def update_grid_maps(
    thread: int,
    threads: int,
    maps: Array,
    route_scratches: RouteScratch,
    path_scratches: PathScratch,
    view: AgentView,
    machines: RewardMachineBatch,
    marked_tiles: Array,
    features: Array,
) -> None:
    """Update each map from `view`, select a subgoal, and write `marked_tiles` and `features`."""
    route_scratch = RouteScratch(
        route_scratches[0][thread],
        route_scratches[1][thread],
        route_scratches[2][thread],
        route_scratches[3][thread],
    )
    path_scratch, nearest = (
        PathScratch(path_scratches[0][thread], path_scratches[1][thread]),
        route_scratch.nearest,
    )
    for env in range(thread, len(maps), threads):
        cells, tiles, env_features = maps[env], view.tiles[env], features[env]
        position, carried_tile = (
            view.positions[env] & (len(cells) - 1),
            TILES[tiles[view.agent_cell]],
        )
        if view.is_first[env]:
            cells[:] = UNSEEN
            cells[position] = FLOOR
        if env_features[STATE_CHANGED]:
            _clear_recent_flags(cells)
        _write_view(cells, position, tiles, view.offsets[view.headings[env]], view.agent_cell)
        inventory = find_routes(
            cells,
            position,
            _get_step_offsets(view, view.headings[env]),
            carried_tile,
            route_scratch,
        )
        if get_stale_route(nearest) == NO_ROUTE:
            _clear_recent_flags(cells)

        edges = machines.edges[env]
        task = TaskState(
            edges[: count_edges(edges)], machines.literals[env], int(machines.states[env])
        )
        subgoal = select_subgoal(task, inventory, carried_tile, nearest, path_scratch)
        for cell, tile in enumerate(tiles):
            env_features[len(tiles) + cell] = is_subgoal = has_bit(
                subgoal.keys | subgoal.locks, TILES[tile]
            )
            marked_tiles[env, cell] = TO_SUBGOAL_TILE[tile] if is_subgoal else tile
        _write_route_features(
            env_features[2 * len(tiles) :],
            subgoal,
            carried_tile,
            TILES[tiles[view.agent_cell - 1]],
            nearest,
        )


@device
def _clear_recent_flags(cells: Array) -> None:
    for cell in range(len(cells)):
        cells[cell] &= RECENT_FLAG - 1


@device
def _write_view(cells: Array, position: int, tiles: Array, offsets: Array, agent_cell: int) -> None:
    for cell, offset in enumerate(offsets):
        if cell != agent_cell:
            cells[(position + offset) & (len(cells) - 1)] = TILES[tiles[cell]] + RECENT_FLAG
    cells[position] |= RECENT_FLAG


@device
def _get_step_offsets(view: AgentView, heading: int) -> tuple[int, int, int, int]:
    """Return the map offset of one forward step after each of `TURNS`."""
    forward = view.offsets[:, view.agent_cell - 1]
    return (
        forward[(heading + TURNS[0]) % NUM_DIRECTIONS],
        forward[(heading + TURNS[1]) % NUM_DIRECTIONS],
        forward[(heading + TURNS[2]) % NUM_DIRECTIONS],
        forward[(heading + TURNS[3]) % NUM_DIRECTIONS],
    )


@device
def _write_route_features(
    features: Array, subgoal: Subgoal, carried_tile: int, front_tile: int, nearest: Array
) -> None:
    is_carried = has_bit(subgoal.to_fetch, carried_tile)
    routes = (
        get_nearest_route(1 << UNSEEN, nearest),
        get_stale_route(nearest),
        get_nearest_route(0 if is_carried else subgoal.to_fetch, nearest),
        get_nearest_route(subgoal.to_reach, nearest),
        get_nearest_route(subgoal.keys, nearest),
        get_nearest_route(subgoal.locks, nearest),
    )
    for route_index, route in enumerate(routes):
        if route != NO_ROUTE:
            route_features = features[route_index * _FEATURES_PER_ROUTE :]
            route_features[route % STEP_COST] = 1
            route_features[_NEARNESS] = _HALF_NEARNESS_STEPS / (
                _HALF_NEARNESS_STEPS + route % BLOCKED_COST // STEP_COST - 1
            )
            route_features[_IS_BLOCKED] = route >= BLOCKED_COST
    flags = (
        is_carried,
        has_bit(subgoal.to_fetch, front_tile),
        has_bit(subgoal.to_reach, front_tile),
        has_bit(subgoal.reserved_locks, front_tile),
        subgoal.path.cost == READY_COST,
        subgoal.path.cost == LOCKED_COST,
        subgoal.path.is_all_found,
        subgoal.path.is_uncertain,
    )
    for flag_index, is_true in enumerate(flags):
        features[len(routes) * _FEATURES_PER_ROUTE + flag_index] = is_true
