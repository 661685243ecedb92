"""The layout of the agent's maps: square, flattened by rows, and indexed modulo their size.

Indices wrap so that the agent need not know where it started. A map doubles its side before two
cells of one episode would share an index.
"""

import math
from typing import Any

import numpy as np

from gym_atlas.utils.jit import Array

MIN_MAP_SIDE = 32
MAX_MAP_SIDE = 256  # fits the largest level with the largest view on both sides


def get_map_side(name: str, maps: Any) -> int:
    """Return the side length of `(num_envs, cells)` maps, or raise ValueError if it is invalid."""
    side = math.isqrt(maps.shape[1]) if maps.ndim == 2 else 0
    if not MIN_MAP_SIDE <= side <= MAX_MAP_SIDE or side.bit_count() != 1:
        raise ValueError(
            f"{name}: expected square maps whose side is a power of two from {MIN_MAP_SIDE} to "
            f"{MAX_MAP_SIDE}, got shape {tuple(maps.shape)}"
        )
    return side


def expand_maps(maps: Array, origins: Array, fill_value: int) -> Array:
    """Return maps of twice the side, in which the cell at index `origins[env]` has index 0."""
    side = get_map_side("maps", maps)
    expanded = np.full((len(maps), 2 * side, 2 * side), fill_value, maps.dtype)
    for env, origin in enumerate(origins):
        expanded[env, :side, :side] = np.roll(maps[env], -origin).reshape(side, side)
    return expanded.reshape(len(maps), -1)
