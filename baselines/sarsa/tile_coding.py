"""Tile coding for KeyLock's agents: an action's value is the sum of its tiles' weights."""

import numpy as np

from gym_atlas.key_lock.rules import (
    HOLDS_KEY,
    IS_PIT,
    NUM_SIDES,
    SENSORS_PER_SIDE,
    TO_BEACON,
    TO_KEY,
    TO_LOCK,
    count_actions,
)
from gym_atlas.utils.jit import Array

NUM_TILINGS = 4
"""Tilings per sensor group. A tile is one cell wide, and the tilings are evenly offset."""

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_separate_tiles(sensors: Array, rope: bool) -> Array:
    """Return `(states, actions, tiles)` tile hashes. No two actions share a tile."""
    return _mix_hashes(_hash_tiles(sensors)[:, None], np.arange(count_actions(rope))[:, None])


def hash_shared_tiles(sensors: Array) -> Array:
    """Return tile hashes with the sensors rotated for each move, so that moves share weights."""
    tiles, rotated = hash_separate_tiles(sensors, rope=False), sensors.copy()
    for side in range(1, NUM_SIDES):
        rotated[:, :HOLDS_KEY] = np.roll(sensors[:, :HOLDS_KEY], -side * SENSORS_PER_SIDE, axis=1)
        tiles[:, side] = hash_separate_tiles(rotated, rope=False)[:, 0]
    return tiles


def _hash_tiles(sensors: Array) -> Array:
    """Tile two sensor groups: all but the lock sensors, and all but the key sensors.

    Tiles are identified by 64-bit hashes, so collisions are negligible.
    """
    groups, tilings = [], np.arange(NUM_TILINGS)
    for goal in (TO_KEY, TO_LOCK):
        hashes = _mix_hashes(np.full((len(sensors), 1), goal, np.uint64), tilings)
        for sensor in range(HOLDS_KEY + 1):
            if sensor == HOLDS_KEY or sensor % SENSORS_PER_SIDE in (goal, TO_BEACON, IS_PIT):
                hashes = _mix_hashes(hashes, np.floor(sensors[:, [sensor]] + tilings / NUM_TILINGS))
        groups.append(hashes)
    return np.concatenate(groups, axis=1)


def _mix_hashes(hashes: Array, values: Array) -> Array:
    hashes = (hashes + np.uint64(1)) * _MULTIPLIER
    return np.asarray((hashes ^ hashes >> np.uint64(29)) + values.astype(np.int64).view(np.uint64))
