"""Subgoal selection: the objects of the cheapest task path, and the useful keys and locks."""

from typing import NamedTuple

from gym_atlas.baselines.memory.grid_map.routes import NO_ROUTE
from gym_atlas.baselines.memory.grid_map.task_paths import (
    LOCKED_COST,
    MISSING_COST,
    READY_COST,
    PathScratch,
    TaskPath,
    TaskState,
    find_cheapest_path,
    find_reserved_locks,
)
from gym_atlas.levels.packed import Inventory
from gym_atlas.levels.tiles import (
    CLOSED_DOOR,
    KEY,
    LOCKED_DOOR,
    OPEN_DOOR,
    UNSEEN,
    get_colour_mask,
    make_kind_mask,
)
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, device


class Subgoal(NamedTuple):
    """A task path, and bit masks of the tiles that it makes relevant."""

    path: TaskPath
    to_fetch: int
    to_reach: int
    keys: int  # empty while a useful key is carried
    locks: int  # locked doors that the carried key should open
    reserved_locks: int  # locked doors that can be opened, but must stay locked


@device
def select_subgoal(
    task: TaskState, inventory: Inventory, carried_tile: int, nearest: Array, scratch: PathScratch
) -> Subgoal:
    """Select the next objects to fetch or reach, given the reachable objects in `inventory`."""
    openable = inventory.tiles & make_kind_mask(LOCKED_DOOR, get_colour_mask(inventory.tiles, KEY))
    locks = openable & ~find_reserved_locks(task, inventory, scratch) if openable else 0
    path = find_cheapest_path(task, inventory, locks, carried_tile, nearest, scratch.costs)
    is_explored = not locks and nearest[UNSEEN] == NO_ROUTE
    if is_explored and openable and path.cost != READY_COST:  # nothing else is left to try
        locks, is_explored = openable, False
        path = find_cheapest_path(task, inventory, locks, carried_tile, nearest, scratch.costs)
    if path.is_uncertain and not is_explored:  # a transition is irreversible, so explore first
        path = TaskPath(0, 0, MISSING_COST, False, True)

    reserved_locks = openable & ~locks
    door_colours = get_colour_mask(path.to_reach, OPEN_DOOR) | get_colour_mask(
        path.to_reach, CLOSED_DOOR
    )
    to_reach = (
        path.to_reach
        | make_kind_mask(OPEN_DOOR, door_colours)
        | make_kind_mask(CLOSED_DOOR, door_colours)
    )
    key_colours = get_colour_mask(locks, LOCKED_DOOR)
    if path.cost == LOCKED_COST:
        key_colours &= door_colours
    keys, locks = make_kind_mask(KEY, key_colours), 0
    if has_bit(keys, carried_tile):
        keys, locks = 0, make_kind_mask(LOCKED_DOOR, get_colour_mask(1 << carried_tile, KEY))
    return Subgoal(path, path.to_fetch, to_reach, keys, locks, reserved_locks)
