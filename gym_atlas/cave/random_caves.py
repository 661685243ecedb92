"""Unstructured random caves, which a curriculum samples when it is given no levels."""

from gym_atlas.cave.problems import CAVE_SIZE, set_task
from gym_atlas.levels.tiles import FLOOR, GOAL, LAVA, MOSS, NUM_DIRECTIONS, UNSEEN, WALL
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.utils.jit import Array, Record, device, kernel
from gym_atlas.utils.rng import sample_below, sample_between

MAX_TERRAIN_TILES = {"random": 60, "empty": 0}
"""The maximum number of moss, wall and lava tiles in each kind of cave."""

_INTERIOR_SIZE = CAVE_SIZE - 2


class RandomCaveSampler:
    """Samples caves with up to `max_tiles` of moss, wall and lava. The goal may be unreachable."""

    def __init__(self, max_tiles: int) -> None:
        self.max_tiles = max_tiles

    def fill_batch(self, batch: ProblemBatch, rows: Array, streams: Array) -> None:
        _sample_rows(batch, rows, self.max_tiles, streams)


@device
def sample_random_cave(batch: ProblemBatch, row: int, max_tiles: int, rng: Record) -> None:
    """Sample a cave with up to `max_tiles` terrain tiles into `row` of `batch`."""
    grid, header = batch.grids[row], batch.headers[row]
    grid.reshape(-1)[:] = UNSEEN
    for y in range(CAVE_SIZE):
        grid[y, :CAVE_SIZE] = WALL
        if 0 < y <= _INTERIOR_SIZE:
            grid[y, 1 : CAVE_SIZE - 1] = FLOOR
    for _ in range(sample_between(rng, 0, max_tiles)):
        grid[_sample_floor_cell(grid, rng)] = (MOSS, WALL, LAVA)[sample_below(rng, 3)]
    grid[_sample_floor_cell(grid, rng)] = GOAL
    header.y, header.x = _sample_floor_cell(grid, rng)
    header.width = header.height = CAVE_SIZE
    header.direction, header.pocket = sample_below(rng, NUM_DIRECTIONS), FLOOR
    set_task(batch, row)


@device
def _sample_floor_cell(grid: Array, rng: Record) -> tuple[int, int]:
    while True:
        y, x = sample_between(rng, 1, _INTERIOR_SIZE), sample_between(rng, 1, _INTERIOR_SIZE)
        if grid[y, x] == FLOOR:
            return y, x


@kernel
def _sample_rows(batch: ProblemBatch, rows: Array, max_tiles: int, streams: Array) -> None:
    for row in rows:
        sample_random_cave(batch, row, max_tiles, streams[row])
