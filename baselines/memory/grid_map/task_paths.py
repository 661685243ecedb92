"""Paths through the reward machine, with costs that depend on the objects found so far."""

from typing import NamedTuple

import numpy as np

from gym_atlas.baselines.memory.grid_map.routes import get_nearest_route
from gym_atlas.levels.packed import Inventory, add_door_states
from gym_atlas.levels.tiles import (
    KEY,
    LOCKED_DOOR,
    LOCKED_DOORS,
    MOVABLES,
    get_colour_mask,
    make_kind_mask,
)
from gym_atlas.tasks.edges import ACCEPT, MAX_STATES, START
from gym_atlas.tasks.packed import SOURCE, TARGET, count_states, find_outgoing_edges
from gym_atlas.tasks.proposition_sampler import is_satisfiable
from gym_atlas.tasks.propositions import AT, FIRST_TILES, FORM, FRONT, NEXT, SECOND_TILES
from gym_atlas.utils.bits import count_bits, has_bit
from gym_atlas.utils.jit import Array, device

# Edge costs: its objects are available, require unlocking a door, or have not been found.
READY_COST, LOCKED_COST, MISSING_COST = 1, 2, 2 * MAX_STATES
_UNREACHABLE_COST = MISSING_COST * MAX_STATES


class TaskState(NamedTuple):
    """A reward machine without its padding edges, and its current state."""

    edges: Array
    literals: Array
    state: int


class PathScratch(NamedTuple):
    """Scratch arrays with one entry per reward machine state."""

    costs: Array
    is_reachable: Array

    @classmethod
    def create_empty(cls) -> "PathScratch":
        """Allocate the arrays for `MAX_STATES` states."""
        return cls(np.zeros(MAX_STATES, np.int32), np.zeros(MAX_STATES, np.bool_))


class TaskPath(NamedTuple):
    """A path to the accepting state, described by the requirements of its first edge."""

    to_fetch: int  # this and `to_reach` are tile bit masks
    to_reach: int
    cost: int
    is_all_found: bool  # whether the objects of every edge on the path have been found
    is_uncertain: bool  # whether some are missing, and another branch may be cheaper


@device
def find_reserved_locks(task: TaskState, inventory: Inventory, scratch: PathScratch) -> int:
    """Return the doors that a reachable edge needs locked, and that have no substitute."""
    edges, is_reachable, reserved_locks = task.edges, scratch.is_reachable, 0
    _compute_state_costs(task, inventory, inventory, scratch.costs)
    is_reachable[: _count_used_states(task)] = False
    is_reachable[task.state] = has_grown = True
    while has_grown:
        has_grown = False
        for edge in range(len(edges)):
            if not is_reachable[edges[edge, SOURCE]] or not _is_progress_edge(
                edges, edge, scratch.costs
            ):
                continue
            has_grown |= not is_reachable[edges[edge, TARGET]]
            is_reachable[edges[edge, TARGET]] = True
            for literal in task.literals[edge]:
                required_tiles = SECOND_TILES[max(literal, 0)] or FIRST_TILES[max(literal, 0)]
                found_tiles = required_tiles & inventory.tiles
                if (
                    not required_tiles & ~LOCKED_DOORS
                    and count_bits(found_tiles) < 2
                    and not found_tiles & inventory.repeated
                ):
                    reserved_locks |= required_tiles
    return reserved_locks


@device
def find_cheapest_path(
    task: TaskState,
    inventory: Inventory,
    locks: int,
    carried_tile: int,
    nearest: Array,
    costs: Array,
) -> TaskPath:
    """Return the cheapest path if only `locks` may be opened. Ties go to the nearest object."""
    ready = add_door_states(inventory, 0)
    possible = add_door_states(inventory, make_kind_mask(KEY, get_colour_mask(locks, LOCKED_DOOR)))
    _compute_state_costs(task, ready, possible, costs)
    best, best_key, target, has_branch = (0, 0, MISSING_COST), (_UNREACHABLE_COST, 0), START, False
    start, stop = find_outgoing_edges(task.edges, task.state)
    for edge in range(start, stop):
        if not _is_progress_edge(task.edges, edge, costs):
            continue
        has_branch |= target != START and target != task.edges[edge, TARGET]
        target = task.edges[edge, TARGET]
        cost = _compute_edge_cost(task.literals[edge], ready, possible)
        total_cost = cost + costs[target]
        to_fetch, to_reach = _get_edge_objects(task.literals[edge], carried_tile, nearest)
        route = _get_route_unless_carried(to_fetch or to_reach, carried_tile, nearest)
        if (total_cost, route) < best_key:
            best, best_key = (to_fetch, to_reach, cost), (total_cost, route)
    is_all_found = best_key[0] < MISSING_COST
    return TaskPath(best[0], best[1], best[2], is_all_found, has_branch and not is_all_found)


@device
def _get_edge_objects(literals: Array, carried_tile: int, nearest: Array) -> tuple[int, int]:
    """Return bit masks of the tiles that an edge requires the agent to fetch and to reach."""
    to_fetch = to_reach = 0
    for literal in literals:
        if literal <= 0:
            continue
        first, second = FIRST_TILES[literal], SECOND_TILES[literal]
        is_symmetric = FORM[literal] == NEXT and second & MOVABLES != 0
        is_to_reach = FORM[literal] == FRONT or FORM[literal] == AT
        if is_to_reach or (
            is_symmetric
            and _get_route_unless_carried(second, carried_tile, nearest)
            < _get_route_unless_carried(first, carried_tile, nearest)
        ):
            first, second = second, first
        to_fetch, to_reach = to_fetch | first, to_reach | second
    return to_fetch, to_reach


@device
def _get_route_unless_carried(tiles: int, carried_tile: int, nearest: Array) -> int:
    return 0 if has_bit(tiles, carried_tile) else get_nearest_route(tiles, nearest)


@device
def _compute_edge_cost(literals: Array, ready: Inventory, possible: Inventory) -> int:
    cost = READY_COST
    for literal in literals:
        if literal > 0 and not is_satisfiable(literal, ready):
            cost = max(cost, LOCKED_COST if is_satisfiable(literal, possible) else MISSING_COST)
    return cost


@device
def _compute_state_costs(
    task: TaskState, ready: Inventory, possible: Inventory, costs: Array
) -> None:
    """Write to `costs` the minimum cost from each state to the accepting state."""
    edges = task.edges
    costs[: _count_used_states(task)] = _UNREACHABLE_COST
    costs[ACCEPT], has_improved = 0, True
    while has_improved:
        has_improved = False
        for edge in range(len(edges) - 1, -1, -1):
            source, target_cost = edges[edge, SOURCE], costs[edges[edge, TARGET]]
            if target_cost + READY_COST < costs[source]:
                total_cost = target_cost + _compute_edge_cost(task.literals[edge], ready, possible)
                has_improved |= total_cost < costs[source]
                costs[source] = min(total_cost, costs[source])


@device
def _is_progress_edge(edges: Array, edge: int, costs: Array) -> bool:
    target = edges[edge, TARGET]
    return bool(
        costs[target] != _UNREACHABLE_COST and target != START and target != edges[edge, SOURCE]
    )


@device
def _count_used_states(task: TaskState) -> int:
    return max(count_states(task.edges), task.state + 1)
