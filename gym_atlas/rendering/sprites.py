"""Tile sprites that are pixel-identical to MiniGrid's.

MiniGrid's `render_tile` tests every sample against every shape in Python, and repeats that for each
highlight state and agent direction. Here it draws each object once, and NumPy adds the agent and
the highlight.
"""

from functools import cache

import numpy as np

from gym_atlas.levels.tiles import ENCODING
from gym_atlas.utils.jit import Array

_SUPERSAMPLING = 3  # samples along each side of a pixel
_AGENT_COLOUR = (255, 0, 0)
_AGENT_TIP, _AGENT_BACK, _AGENT_HALF_WIDTH = 0.37, -0.38, 0.31  # in tiles, from the centre


@cache
def draw_tile(tile: int, size: int, is_lit: bool = False, direction: int | None = None) -> Array:
    """Draw a tile, with the agent on it if it has a `direction`."""
    from minigrid.utils.rendering import downsample, highlight_img

    samples = _draw_object(tile, _SUPERSAMPLING * size).copy()
    if direction is not None:
        samples[np.rot90(_compute_agent_mask(len(samples)), -direction)] = _AGENT_COLOUR
    if is_lit:
        highlight_img(samples)  # type: ignore[no-untyped-call]
    return np.asarray(downsample(samples, _SUPERSAMPLING), np.uint8)  # type: ignore[no-untyped-call]


@cache
def _draw_object(tile: int, side: int) -> Array:
    from minigrid.core.grid import Grid
    from minigrid.core.world_object import WorldObj

    samples = Grid.render_tile(None, tile_size=side, subdivs=1).astype(np.uint8)  # grid lines
    if world_object := WorldObj.decode(*ENCODING[tile].tolist()):
        world_object.render(samples)
    return samples


def _compute_agent_mask(side: int) -> Array:
    """Return a boolean mask of the agent's triangle, facing right."""
    lateral, forward = (np.indices((side, side)) + 0.5) / side - 0.5
    half_widths = _AGENT_HALF_WIDTH * (_AGENT_TIP - forward) / (_AGENT_TIP - _AGENT_BACK)
    return np.asarray((forward >= _AGENT_BACK) & (abs(lateral) < half_widths))
