"""Geometric queries on the cells of a flat grid."""

import numpy as np

from gym_atlas.engine.physics import get_cell_offset
from gym_atlas.engine.state import EngineConfig
from gym_atlas.levels.tiles import DOORS, MOVABLES, NUM_DIRECTIONS, SAFE
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, device, force_inline

OBJECTS = MOVABLES | DOORS
NO_CELL = 0  # a cell of the margin, which the agent never reaches
_FREE = SAFE | DOORS


@force_inline
def to_int64(value: int) -> int:
    """Return an integer as 64 bits. In a kernel, `int` leaves a narrow type as it is."""
    return np.int64(value)  # type: ignore[return-value]


@force_inline
def get_item(array: Array, index: int) -> int:
    """Read an element. It skips the check for a negative index, and widens to one integer type."""
    return to_int64(array[np.uint64(index)])


@force_inline
def get_neighbours(cell: int, stride: int) -> tuple[int, int, int, int]:
    return cell + 1, cell + stride, cell - 1, cell - stride


@device
def list_objects(grid: Array, cells: Array) -> int:
    """Write the indices of the cells with an object into `cells`, and return their count."""
    count = 0
    for cell in range(len(grid)):
        cells[np.uint64(count)] = cell
        count += has_bit(OBJECTS, get_item(grid, cell))
    return count


@device
def get_adjacent_tiles(cell: int, grid: Array, stride: int) -> int:
    """Return the bit mask of the tiles that share a side with `cell`."""
    tiles = 0
    for neighbour in get_neighbours(cell, stride):
        tiles |= 1 << get_item(grid, neighbour)
    return tiles


@device
def count_viewpoints(rules: EngineConfig) -> int:
    """Return the exclusive upper bound of `viewpoint_index` in `get_viewpoint`."""
    return NUM_DIRECTIONS * rules.view_size**2


@device
def get_viewpoint(viewpoint_index: int, cell: int, side: int, rules: EngineConfig) -> int:
    """Return one of the cells from which `cell` and its neighbour on `side` are both in view.

    Some values of `viewpoint_index` below `count_viewpoints` give NO_CELL.
    """
    view_cell, direction = divmod(viewpoint_index, NUM_DIRECTIONS)
    row, column = divmod(view_cell, rules.view_size)
    other_row = row + get_cell_offset(side - direction, 0)
    other_column = column + get_cell_offset(side - direction - 1, 0)
    if not (0 <= other_row < rules.view_size and 0 <= other_column < rules.view_size):
        return NO_CELL
    lateral_offset = (column - rules.view_size // 2) * get_cell_offset(direction + 1, rules.stride)
    position = cell - row * get_cell_offset(direction, rules.stride) - lateral_offset
    return (
        NO_CELL
        if position == cell or position == cell + get_cell_offset(side, rules.stride)
        else position
    )


@device
def is_bottleneck(cell: int, grid: Array, stride: int) -> bool:
    """Return whether an object at `cell` disconnects its neighbours or blocks another object."""
    open_sides = connected_corners = 0
    for side in range(NUM_DIRECTIONS):
        forward, right = get_cell_offset(side, stride), get_cell_offset(side + 1, stride)
        has_corner = has_bit(_FREE, get_item(grid, cell + forward + right))
        if has_bit(_FREE, get_item(grid, cell + forward)):
            open_sides += 1
            connected_corners += has_corner and has_bit(_FREE, get_item(grid, cell + right))
        elif has_bit(MOVABLES, get_item(grid, cell + forward)) and not (
            has_corner or has_bit(_FREE, get_item(grid, cell + forward - right))
        ):
            return True
    return open_sides - connected_corners > 1
