"""Terrain for a wall layout: moss is placed near the goal, and lava far from it (Garcin et al.)."""

from typing import NamedTuple

import numpy as np

from gym_atlas.levels.level import Level
from gym_atlas.levels.tiles import FLOOR, GOAL, LAVA, MOSS, NUM_DIRECTIONS, WALL
from gym_atlas.utils.jit import Array, kernel

_INFINITE_DISTANCE = 2**30
_LAVA_DEPTH = 4  # in cells: a wall adjacent to floor, and three more behind it


class TerrainConfig(NamedTuple):
    """The ranges of the fractions of floor that becomes moss, and of inner wall that is lava."""

    moss: tuple[float, float] = (0.1, 0.25)
    lava: tuple[float, float] = (0.1, 0.25)
    temperature: float = 1.0
    """A higher value makes moss and lava less informative about the goal's position."""


def find_largest_region(is_wall: Array) -> Array:
    """Pad a layout with a wall border, and return the mask of its largest floor component."""
    unexplored = np.pad(~is_wall, 1)
    largest = np.zeros_like(unexplored)
    while unexplored.sum() > largest.sum():
        region = _compute_distances(unexplored, int(unexplored.argmax())) < _INFINITE_DISTANCE
        largest = max(largest, region, key=np.sum)
        unexplored &= ~region
    return largest


def add_terrain(is_floor: Array, config: TerrainConfig, rng: np.random.RandomState) -> Level:
    """Add the goal, moss, lava and the agent to a region of two or more cells."""
    grid = np.where(is_floor, FLOOR, WALL)
    goal = rng.choice(np.flatnonzero(is_floor))
    distances = _compute_distances(is_floor, goal)
    grid.flat[goal] = GOAL

    def convert_cells(cells: Array, sort_keys: Array, count: float, tile: int) -> None:
        if count := min(round(count), len(cells)):
            ranked_cells = cells[np.lexsort((rng.random_sample(len(cells)), sort_keys.flat[cells]))]
            weights = np.arange(1, len(cells) + 1) ** (-1 / config.temperature)
            grid.flat[rng.choice(ranked_cells, count, False, weights / weights.sum())] = tile

    floor_cells = np.flatnonzero(grid == FLOOR)
    convert_cells(floor_cells, distances, rng.uniform(*config.moss) * len(floor_cells), MOSS)
    wall_distances = _extend_distances_into_walls(distances)
    wall_cells = np.flatnonzero(~is_floor & (wall_distances < _INFINITE_DISTANCE))
    convert_cells(
        wall_cells, -wall_distances, rng.uniform(*config.lava) * (~is_floor[1:-1, 1:-1]).sum(), LAVA
    )

    median = np.sort(distances.flat[floor_cells])[len(floor_cells) // 2]
    y, x = divmod(rng.choice(np.flatnonzero(distances == median)), grid.shape[1])
    return Level(grid, (x, y), rng.randint(NUM_DIRECTIONS))


def _extend_distances_into_walls(distances: Array) -> Array:
    """Extend `distances` into the inner walls, one layer at a time."""
    distances = distances.copy()
    inner = distances[1:-1, 1:-1]
    neighbours = (
        distances[:-2, 1:-1],
        distances[2:, 1:-1],
        distances[1:-1, :-2],
        distances[1:-1, 2:],
    )
    for _ in range(_LAVA_DEPTH):
        np.copyto(inner, np.min(neighbours, 0) + 1, where=inner >= _INFINITE_DISTANCE)
    return distances


def _compute_distances(is_floor: Array, origin: int) -> Array:
    distances, queue = np.full((2, is_floor.size), _INFINITE_DISTANCE, np.int64)
    _run_breadth_first_search(is_floor.reshape(-1), is_floor.shape[1], origin, distances, queue)
    return np.asarray(distances.reshape(is_floor.shape))


@kernel
def _run_breadth_first_search(
    is_floor: Array, stride: int, origin: int, distances: Array, queue: Array
) -> None:
    queue[0], distances[origin] = origin, 0
    head, tail = 0, 1
    while head < tail:
        current_cell, head = queue[head], head + 1
        for cell in (
            current_cell + 1,
            current_cell + stride,
            current_cell - 1,
            current_cell - stride,
        ):
            if is_floor[cell] and distances[cell] == _INFINITE_DISTANCE:
                queue[tail], distances[cell] = cell, distances[current_cell] + 1
                tail += 1
