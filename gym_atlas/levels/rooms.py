"""The level sampler: a block of 5x5 rooms with a door in the middle of each shared wall."""

import numpy as np

from gym_atlas.levels.tiles import (
    BALL,
    FLOOR,
    KEY,
    LOCKED_DOOR,
    NUM_COLOURS,
    NUM_DIRECTIONS,
    OPEN_DOOR,
    UNSEEN,
    WALL,
    make_tile,
)
from gym_atlas.utils.jit import Array, Record, device
from gym_atlas.utils.rng import sample_below, sample_between

ROOM_SIZE = 5
ROOM_PITCH = ROOM_SIZE + 1
MAX_OBJECTS_PER_ROOM = 20

ROOM_COUNTS = (1, 2, 4, 6, 9)
# For each of those layouts. The paper's object counts include the doors.
ROOM_ROWS = np.array([1, 1, 2, 2, 3])
ROOM_COLUMNS = np.array([1, 2, 2, 3, 3])
DOOR_COUNTS = ROOM_ROWS * (ROOM_COLUMNS - 1) + ROOM_COLUMNS * (ROOM_ROWS - 1)
MIN_MOVABLES = np.array([1, 1, 4, 7, 25]) - DOOR_COUNTS
MAX_MOVABLES = np.array([5, 10, 15, 20, 25]) - DOOR_COUNTS


@device
def build_rooms(grid: Array, header: Record, layout: int, rng: Record) -> None:
    """Write the walls of `layout`, random doors and a random agent pose, but no movable object."""
    header.height = ROOM_ROWS[layout] * ROOM_PITCH + 1
    header.width = ROOM_COLUMNS[layout] * ROOM_PITCH + 1
    grid.reshape(-1)[:] = UNSEEN
    for y in range(header.height):
        grid[y, : header.width] = FLOOR if y % ROOM_PITCH else WALL
        for x in range(0, header.width, ROOM_PITCH):
            grid[y, x] = WALL
    for door in range(DOOR_COUNTS[layout]):
        x, y = get_door_position(layout, door)
        grid[y, x] = sample_door(rng)

    header.x, header.y = _sample_room_cell(header, rng)
    header.direction = sample_below(rng, NUM_DIRECTIONS)
    header.pocket = FLOOR


@device
def get_door_position(layout: int, door: int) -> tuple[int, int]:
    """Return the (x, y) of door number `door`. Doors in vertical walls come first."""
    rows, columns = ROOM_ROWS[layout], ROOM_COLUMNS[layout]
    middle = ROOM_PITCH // 2
    vertical_wall_count = rows * (columns - 1)
    if door < vertical_wall_count:
        return (door // rows + 1) * ROOM_PITCH, door % rows * ROOM_PITCH + middle
    door -= vertical_wall_count
    return door % columns * ROOM_PITCH + middle, (door // columns + 1) * ROOM_PITCH


@device
def spawn_object(grid: Array, header: Record, tile: int, rng: Record) -> None:
    """Put `tile` on a random free cell. The caller must ensure that one exists."""
    while True:
        x, y = _sample_room_cell(header, rng)
        if grid[y, x] == FLOOR and (x != header.x or y != header.y):
            grid[y, x] = tile
            return


@device
def sample_movable(rng: Record) -> int:
    """Sample the tile of a ball, a square or a key, in a random colour."""
    return make_tile(sample_between(rng, BALL, KEY), sample_below(rng, NUM_COLOURS))


@device
def sample_door(rng: Record) -> int:
    """Sample the tile of a door, in a random state and colour."""
    return make_tile(sample_between(rng, OPEN_DOOR, LOCKED_DOOR), sample_below(rng, NUM_COLOURS))


@device
def _sample_room_cell(header: Record, rng: Record) -> tuple[int, int]:
    x = sample_below(rng, header.width // ROOM_PITCH * ROOM_SIZE)
    y = sample_below(rng, header.height // ROOM_PITCH * ROOM_SIZE)
    return x + x // ROOM_SIZE + 1, y + y // ROOM_SIZE + 1
