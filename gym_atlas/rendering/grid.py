"""Draws levels with MiniGrid's tile sprites."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from gym_atlas.levels.level import Level
from gym_atlas.levels.tiles import FLOOR, NUM_TILES
from gym_atlas.rendering.canvas import BACKGROUND, FOREGROUND, load_font
from gym_atlas.rendering.sprites import draw_tile
from gym_atlas.utils.jit import Array

# MiniGrid draws tiles pixel by pixel in Python, so few distinct sizes keep the cache effective.
_TILE_SIZES = (64, 48, 40, 32, 28, 24, 20, 18, *range(16, 0, -1))
_DIRECTION_VECTORS = ((1, 0), (0, 1), (-1, 0), (0, -1))


def draw_level(level: Level, side: int, view_size: int, teammates: Sequence[Level] = ()) -> Array:
    """Draw a level with the largest tile size at which it fits a square of `side` pixels."""
    size = next(size for size in _TILE_SIZES if size * max(level.grid.shape) <= side)
    team = [level, *teammates]
    view_mask = np.any([_compute_view_mask(agent, view_size) for agent in team], axis=0)
    pixels = _get_tile_atlas(size).compose_image(level.grid + NUM_TILES * view_mask)
    for agent_index, agent in enumerate(team):
        x, y = agent.position
        tile = draw_tile(int(level.grid[y, x]), size, is_lit=True, direction=agent.direction)
        cell = _add_badges(tile, agent_index, agent.pocket) if teammates else tile
        pixels[y * size : (y + 1) * size, x * size : (x + 1) * size] = cell
    return pixels


def _add_badges(tile: Array, agent_index: int, carried_tile: int) -> Array:
    """Draw an agent's index in one corner of its tile, and its carried object in another."""
    image, badge_size = Image.fromarray(tile), max(len(tile) // 2, 1)
    if carried_tile != FLOOR:
        image.paste(
            Image.fromarray(draw_tile(carried_tile, badge_size)), (len(tile) - badge_size,) * 2
        )
    outline: dict[str, Any] = {"stroke_width": 1, "stroke_fill": BACKGROUND}
    ImageDraw.Draw(image).text(
        (1, 2), str(agent_index), FOREGROUND, load_font(badge_size), "lt", **outline
    )
    return np.asarray(image)


class _TileAtlas:
    """The sprites of one size: all plain tiles, then all highlighted ones. Each is drawn lazily."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._pixels = np.zeros((2 * NUM_TILES, size, size, 3), np.uint8)
        self._is_drawn = np.zeros(2 * NUM_TILES, bool)

    def compose_image(self, codes: Array) -> Array:
        size = self._size
        for code in set(codes[~self._is_drawn[codes]].tolist()):
            self._pixels[code] = draw_tile(code % NUM_TILES, size, code >= NUM_TILES)
            self._is_drawn[code] = True
        height, width = codes.shape
        return self._pixels[codes].swapaxes(1, 2).reshape(height * size, width * size, 3)


_get_tile_atlas = cache(_TileAtlas)


def _compute_view_mask(level: Level, view_size: int) -> Array:
    ys, xs = np.indices(level.grid.shape)
    xs, ys = xs - level.position[0], ys - level.position[1]
    dx, dy = _DIRECTION_VECTORS[level.direction]
    forward, lateral = xs * dx + ys * dy, xs * dy - ys * dx
    return np.asarray((forward >= 0) & (forward < view_size) & (abs(lateral) <= view_size // 2))
