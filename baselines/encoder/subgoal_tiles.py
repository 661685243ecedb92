"""The extra tile indices that mark a key or a locked door as an unlock subgoal."""

import numpy as np

from gym_atlas.baselines.encoder.tiles import TILES, unpack_tile_masks
from gym_atlas.levels.tiles import KEYS, LOCKED_DOORS

SUBGOAL_TILE_MASKS = {"carrying_key": KEYS, "front_door_open": LOCKED_DOORS}
SUBGOAL_INDICES, SUBGOAL_BASE_TILES = np.nonzero(
    [unpack_tile_masks(tiles) for tiles in SUBGOAL_TILE_MASKS.values()]
)

TOTAL_TILE_COUNT = len(TILES) + len(SUBGOAL_BASE_TILES)
TO_SUBGOAL_TILE = np.arange(len(TILES))
"""Maps a tile index to its index when marked as a subgoal. These follow the base indices."""
TO_SUBGOAL_TILE[SUBGOAL_BASE_TILES] = np.arange(len(TILES), TOTAL_TILE_COUNT)
TO_BASE_TILE = np.r_[: len(TILES), SUBGOAL_BASE_TILES]
"""Maps a tile index, marked as a subgoal or not, to its base index."""
