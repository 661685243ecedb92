"""Renders a KeyLock grid as an RGB frame."""

import numpy as np
from PIL import Image, ImageDraw

from gym_atlas.key_lock.layout import AGENT, BEACON, KEY, LOCK, PIT
from gym_atlas.rendering.canvas import (
    BACKGROUND,
    FAILURE_COLOUR,
    FOREGROUND,
    HIGHLIGHT,
    LINE,
    SUCCESS_COLOUR,
    SURFACE,
    load_font,
)
from gym_atlas.utils.jit import Array

_FRAME_SIZE = 480  # constant, so that one video can show several layouts
_PIT_COLOUR, _SUBGOAL_COLOUR = (0, 0, 0), (40, 84, 62)
_DISC_COLOURS = {AGENT: FAILURE_COLOUR, KEY: HIGHLIGHT, LOCK: SUCCESS_COLOUR, BEACON: LINE}


def render_grid(cells: Array, is_subgoal: Array) -> Array:
    """Draw pits as black squares, and every other object as a disc with its letter."""
    image = Image.new("RGB", (_FRAME_SIZE, _FRAME_SIZE), BACKGROUND)
    draw, cell_size = ImageDraw.Draw(image), _FRAME_SIZE // max(cells.shape)
    for (row, column), cell in np.ndenumerate(cells):
        corner = np.array([column, row]) * cell_size
        floor_colour = _SUBGOAL_COLOUR if is_subgoal[row, column] else SURFACE
        square = [*(corner + 1), *(corner + cell_size - 2)]
        draw.rectangle(square, _PIT_COLOUR if cell == PIT else floor_colour)
        if cell in _DISC_COLOURS:
            draw.ellipse(
                [*(corner + cell_size // 8), *(corner + cell_size - 1 - cell_size // 8)],
                _DISC_COLOURS[cell],
            )
            text_colour = FOREGROUND if cell == BEACON else BACKGROUND
            draw.text(
                tuple(corner + cell_size / 2),
                chr(cell),
                text_colour,
                load_font(cell_size // 2),
                "mm",
            )
    return np.array(image)
