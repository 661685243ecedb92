"""The network's tile indices: floor and wall, then objects, then cave tiles."""

import numpy as np
import torch
from torch import Tensor

from gym_atlas.levels.tiles import (
    CAVE_TILES,
    DECODING,
    FLOOR,
    GOAL,
    LAVA,
    LEVEL_TILES,
    MOSS,
    TERRAIN,
    TILES_PER_KIND,
    UNSEEN,
    WALL,
    list_tiles,
)

TILES = np.array([UNSEEN, *list_tiles(LEVEL_TILES & ~CAVE_TILES), *list_tiles(CAVE_TILES)])
KINDS, COLOURS = np.divmod(TILES, TILES_PER_KIND)

TILE_INDICES = (DECODING[..., None] == TILES).argmax(-1)
"""The tile index for each MiniGrid `(type, colour, state)` encoding."""

CAVE_TILE_ALIASES = {GOAL: (FLOOR, "yellow"), LAVA: (WALL, "red"), MOSS: (FLOOR, "green")}
"""Networks treat each cave tile as a coloured floor or wall, so caves need no extra weights."""

_, _NUM_COLOURS, _NUM_STATES = DECODING.shape


def unpack_tile_masks(masks: np.ndarray | int) -> np.ndarray:
    """Unpack tile bit masks into a new last axis with one boolean per tile index."""
    return np.asarray((np.asarray(masks)[..., None] >> TILES) & 1 != 0)


def get_tile_classes(kinds: np.ndarray = KINDS) -> np.ndarray:
    """Return a colour-independent class index per tile: by terrain, or else by `kinds`."""
    terrain = [CAVE_TILE_ALIASES[tile][0] if tile in CAVE_TILE_ALIASES else tile for tile in TILES]
    groups = np.where(KINDS == TERRAIN, terrain, TILES_PER_KIND * kinds)
    return np.unique(groups, return_inverse=True)[1]


def decode_image(image: Tensor) -> Tensor:
    """Convert `(batch, view, view, 3)` images to `(batch, cells)` tile indices."""
    kind, colour, state = image.flatten(1, 2).long().unbind(-1)
    codes = (kind * _NUM_COLOURS + colour) * _NUM_STATES + state
    return torch.as_tensor(TILE_INDICES, device=image.device).take(codes)
