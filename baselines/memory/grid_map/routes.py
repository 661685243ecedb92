"""Shortest routes from the agent over the cells that it has seen.

A route is packed into one integer: whether an object blocks it, its length, and its first turn.
A smaller value is a better route.
"""

from typing import NamedTuple

import numpy as np

from gym_atlas.baselines.memory.maps import MAX_MAP_SIDE
from gym_atlas.levels.packed import Inventory, add_to_inventory
from gym_atlas.levels.tiles import (
    IMPASSABLE,
    LOCKED_DOORS,
    MOVABLES,
    NUM_TILES,
    PROPOSITION_TILES,
    UNSEEN,
)
from gym_atlas.utils.bits import find_lowest_bit, has_bit
from gym_atlas.utils.jit import Array, device

TURNS = (0, 1, 3, 2)
"""Quarter turns to the right, in order of preference among routes of equal length."""
STEP_COST = len(TURNS)
BLOCKED_COST = STEP_COST * (MAX_MAP_SIDE**2 + 1)
NO_ROUTE = 2 * BLOCKED_COST

RECENT_FLAG = NUM_TILES
"""Added to a cell's tile when it is seen. Cleared when the reward machine changes state."""

_STALE = NUM_TILES  # the index in `RouteScratch.nearest` for cells without `RECENT_FLAG`
_DEAD_ENDS = 1 << UNSEEN | LOCKED_DOORS


class RouteScratch(NamedTuple):
    """Scratch arrays for `find_routes`, which leaves the best route to each tile in `nearest`."""

    nearest: Array
    routes: Array
    queue: Array
    obstacles: Array

    @classmethod
    def create_empty(cls, cell_count: int) -> "RouteScratch":
        """Allocate the arrays for a map of `cell_count` cells."""
        return cls(*(np.zeros(size, np.int32) for size in (_STALE + 1, *[cell_count] * 3)))


@device
def find_routes(
    cells: Array,
    start: int,
    step_offsets: tuple[int, ...],
    carried_tile: int,
    scratch: RouteScratch,
) -> Inventory:
    """Search breadth first, and return the reachable objects. `step_offsets` follows `TURNS`."""
    nearest, routes, queue, obstacles = scratch
    nearest[:] = NO_ROUTE
    routes[:] = NO_ROUTE
    routes[start], queue[0] = 0, start
    inventory = add_to_inventory(Inventory(0, 0), carried_tile)
    queue_head, queue_tail, obstacle_head, obstacle_tail = 0, 1, 0, 0
    while queue_head < queue_tail or obstacle_head < obstacle_tail:
        if queue_head < queue_tail:
            current_cell, queue_head = queue[queue_head], queue_head + 1
        else:  # an object can be moved away, but any unblocked route takes priority
            current_cell, obstacle_head = obstacles[obstacle_head], obstacle_head + 1
            routes[current_cell] = routes[current_cell] % BLOCKED_COST + BLOCKED_COST
        for turn in range(STEP_COST):
            cell = (current_cell + step_offsets[turn]) & (len(cells) - 1)
            tile = cells[cell] & (RECENT_FLAG - 1)
            if routes[cell] != NO_ROUTE or has_bit(IMPASSABLE, tile):
                continue
            routes[cell] = route = (
                routes[current_cell] + STEP_COST + (turn if current_cell == start else 0)
            )
            nearest[tile], inventory = min(nearest[tile], route), add_to_inventory(inventory, tile)
            if cells[cell] < RECENT_FLAG:
                nearest[_STALE] = min(nearest[_STALE], route)
            if has_bit(MOVABLES, tile):
                obstacles[obstacle_tail], obstacle_tail = cell, obstacle_tail + 1
            elif not has_bit(_DEAD_ENDS, tile):
                queue[queue_tail], queue_tail = cell, queue_tail + 1
    return Inventory(inventory.tiles & PROPOSITION_TILES, inventory.repeated)


@device
def get_nearest_route(tiles: int, nearest: Array) -> int:
    """Return the best route to any of a set of tiles."""
    best_route = NO_ROUTE
    while tiles:
        best_route = min(best_route, nearest[find_lowest_bit(tiles)])
        tiles &= tiles - 1
    return best_route


@device
def get_stale_route(nearest: Array) -> int:
    """Return the best route to a cell without `RECENT_FLAG`."""
    return min(NO_ROUTE, int(nearest[_STALE]))
