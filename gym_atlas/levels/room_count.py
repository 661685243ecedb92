"""Counting the rooms of any level."""

from gym_atlas.levels.packed import FloodFillScratch
from gym_atlas.levels.tiles import FLOOR, GOAL, MOSS, MOVABLES
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, kernel

_ROOM_TILES = 1 << FLOOR | 1 << MOSS | 1 << GOAL | MOVABLES


@kernel
def count_rooms(grids: Array, scratch: FloodFillScratch, room_counts: Array) -> None:
    """Add to `room_counts` each grid's number of floor regions that walls and doors separate."""
    reached, queue = scratch
    stride = grids.shape[2]
    for row in range(len(grids)):
        tiles = grids[row].reshape(-1)
        reached[:] = False
        for start in range(len(tiles)):
            if reached[start] or not has_bit(_ROOM_TILES, tiles[start]):
                continue
            room_counts[row] += 1
            queue[0], reached[start], pending_count = start, True, 1
            while pending_count:
                pending_count -= 1
                current_cell = queue[pending_count]
                for cell in (
                    current_cell + 1,
                    current_cell + stride,
                    current_cell - 1,
                    current_cell - stride,
                ):
                    if not reached[cell] and has_bit(_ROOM_TILES, tiles[cell]):
                        queue[pending_count], reached[cell] = cell, True
                        pending_count += 1
