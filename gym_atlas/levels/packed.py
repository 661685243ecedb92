"""Kernel functions on packed levels (a square grid and a header): inventories and reachability."""

from typing import NamedTuple

import numpy as np

from gym_atlas.levels.tiles import (
    CLOSED_DOOR,
    DOORS,
    IMPASSABLE,
    KEY,
    KEYS,
    LOCKED_DOOR,
    LOCKED_DOORS,
    MOVABLES,
    OPEN_DOOR,
    PROPOSITION_TILES,
    get_colour_mask,
    get_tile_colour,
    make_kind_mask,
    make_tile,
)
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, Record, device

HEADER = np.dtype(
    [(field, np.uint8) for field in ("width", "height", "x", "y", "direction", "pocket")]
)


class Inventory(NamedTuple):
    """A set of objects as two tile masks: tiles that occur at least once, and at least twice."""

    tiles: int
    repeated: int


@device
def add_to_inventory(inventory: Inventory, tile: int) -> Inventory:
    """Return the inventory with one more tile."""
    bit = 1 << tile
    return Inventory(inventory.tiles | bit, inventory.repeated | (inventory.tiles & bit))


@device
def collect_inventory(grid: Array, header: Record) -> Inventory:
    """Return every object and goal of a level, reachable or not."""
    inventory = add_to_inventory(Inventory(0, 0), header.pocket)
    for y in range(1, header.height - 1):
        for x in range(1, header.width - 1):
            inventory = add_to_inventory(inventory, grid[y, x])
    return Inventory(inventory.tiles & PROPOSITION_TILES, inventory.repeated)


@device
def add_door_states(inventory: Inventory, keys: int) -> Inventory:
    """Add the door states that toggling can produce, given the tile mask of available `keys`."""
    colours = get_colour_mask(inventory.tiles, OPEN_DOOR) | get_colour_mask(
        inventory.tiles, CLOSED_DOOR
    )
    colours |= get_colour_mask(inventory.tiles, LOCKED_DOOR) & get_colour_mask(keys, KEY)
    unlocked_doors = make_kind_mask(OPEN_DOOR, colours) | make_kind_mask(CLOSED_DOOR, colours)
    return Inventory(inventory.tiles | unlocked_doors, inventory.repeated)


@device
def unlock_doors(inventory: Inventory) -> Inventory:
    """Return the inventory after every door that it has the key to has been unlocked."""
    opened = make_kind_mask(LOCKED_DOOR, get_colour_mask(inventory.tiles, KEY))
    return Inventory(
        add_door_states(inventory, inventory.tiles).tiles & ~opened, inventory.repeated
    )


class FloodFillScratch(NamedTuple):
    """Scratch arrays for a flood fill. Afterwards, `reached` marks the visited cells."""

    reached: Array
    queue: Array

    @classmethod
    def create_empty(cls, max_size: int) -> "FloodFillScratch":
        """Allocate the arrays for grids of `max_size` by `max_size` cells."""
        return cls(np.zeros(max_size**2, np.bool_), np.zeros(max_size**2, np.int32))


@device
def find_reachable_inventories(
    grid: Array, header: Record, scratch: FloodFillScratch
) -> tuple[Inventory, Inventory]:
    """Return the objects that are reachable without unlocking a door, and with unlocking.

    A blocking object counts as passable, since the agent can move it.
    """
    tiles, stride = grid.reshape(-1), grid.shape[1]
    reached, queue = scratch
    reached[:] = False
    queue[0] = header.y * stride + header.x
    reached[queue[0]] = True
    inventory = without_keys = add_to_inventory(
        add_to_inventory(Inventory(0, 0), header.pocket), tiles[queue[0]]
    )

    # Cells to visit fill the queue from the front, and locked doors fill it from the back.
    pending_count, first_locked_index = 1, len(queue)
    has_unlocked = False
    while pending_count:
        while pending_count:
            pending_count -= 1
            current_cell = queue[pending_count]
            for cell in (
                current_cell + 1,
                current_cell + stride,
                current_cell - 1,
                current_cell - stride,
            ):
                tile = tiles[cell]
                if reached[cell] or has_bit(IMPASSABLE, tile):
                    continue
                reached[cell] = True
                inventory = add_to_inventory(inventory, tile)
                if has_bit(LOCKED_DOORS, tile):
                    first_locked_index -= 1
                    queue[first_locked_index] = cell
                else:
                    queue[pending_count] = cell
                    pending_count += 1
        if not has_unlocked:
            without_keys, has_unlocked = inventory, True
        for index in range(first_locked_index, len(queue)):
            door = queue[index]
            if has_bit(inventory.tiles & KEYS, make_tile(KEY, get_tile_colour(tiles[door]))):
                queue[index] = queue[first_locked_index]
                first_locked_index += 1
                queue[pending_count] = door
                pending_count += 1
    object_mask = MOVABLES | DOORS
    return Inventory(without_keys.tiles & object_mask, without_keys.repeated), Inventory(
        inventory.tiles & object_mask, inventory.repeated
    )
