"""The colour scheme, the font, and a canvas that draws anti-aliased shapes."""

from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gym_atlas.utils.jit import Array

type Colour = tuple[int, int, int]

BACKGROUND = (22, 25, 31)
SURFACE = (36, 41, 50)
LINE = (98, 108, 124)
MUTED = (146, 156, 171)
FOREGROUND = (228, 233, 240)
HIGHLIGHT = (255, 184, 64)
SUCCESS_COLOUR = (84, 208, 132)
FAILURE_COLOUR = (248, 112, 104)

FONT_SIZE = 14

_OVERSAMPLING = 2  # Pillow does not anti-alias shapes
_MEASURING_SIZE = 100  # large, so that rounding to whole pixels is negligible
_ARROW_LENGTH, _ARROW_HALF_WIDTH = 8.0, 4.0


@lru_cache(maxsize=64)
def load_font(size: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return Pillow's default font at `size` pixels."""
    return ImageFont.load_default(size)


@lru_cache(maxsize=4096)
def measure_text_width(text: str, size: float = FONT_SIZE) -> float:
    """Return the width of `text` in pixels, at font size `size`."""
    return float(load_font(_MEASURING_SIZE).getlength(text)) * size / _MEASURING_SIZE


@cache
def _get_background_row(width: int) -> Array:
    return np.full((width, 3), BACKGROUND, np.uint8)


def create_blank_frame(width: int, height: int) -> Array:
    """Return a uint8 array of shape `(height, width, 3)` filled with the background colour."""
    # Repeating a row is much faster than broadcasting a pixel.
    return np.repeat(_get_background_row(width)[None], height, axis=0)


class Canvas:
    """An anti-aliased drawing surface. A point is the complex `x + y * 1j`, with y downward."""

    def __init__(self, width: int, height: int) -> None:
        size = width * _OVERSAMPLING, height * _OVERSAMPLING
        self._image = Image.new("RGB", size, BACKGROUND)
        self._draw = ImageDraw.Draw(self._image)
        self.set_transform(0, 1)

    def set_transform(self, origin: complex, scale: float) -> None:
        """Map point 0 to the pixel `origin`, with `scale` pixels per unit, in subsequent calls."""
        self._origin, self._scale = origin * _OVERSAMPLING, scale * _OVERSAMPLING

    def draw_circle(self, centre: complex, radius: float, fill: Colour, outline: Colour) -> None:
        corner = complex(radius, radius)
        self._draw.ellipse(
            self._transform_points(centre - corner, centre + corner),
            fill,
            outline,
            self._scale_line_width(2),
        )

    def draw_rectangle(self, centre: complex, size: complex, fill: Colour, outline: Colour) -> None:
        corners = self._transform_points(centre - size / 2, centre + size / 2)
        self._draw.rounded_rectangle(
            corners, self._scale_line_width(6), fill, outline, self._scale_line_width(1)
        )

    def draw_line(self, points: list[complex], colour: Colour) -> None:
        self._draw.line(self._transform_points(*points), colour, self._scale_line_width(1.6))

    def draw_arrow(self, points: list[complex], colour: Colour) -> None:
        tip = points[-1]
        shaft = list(points)
        while len(shaft) > 1 and abs(shaft[-1] - tip) < _ARROW_LENGTH:
            shaft.pop()
        backward = (shaft[-1] - tip) / abs(shaft[-1] - tip)
        base, half_width_offset = tip + backward * _ARROW_LENGTH, backward * 1j * _ARROW_HALF_WIDTH
        self.draw_line([*shaft, base], colour)
        self._draw.polygon(
            self._transform_points(tip, base + half_width_offset, base - half_width_offset), colour
        )

    def draw_text(self, left: complex, text: str, colour: Colour, size: float = FONT_SIZE) -> None:
        """Draw a line of text, anchored at `left`, the midpoint of its left edge."""
        self._draw.text(
            self._transform_points(left)[0], text, colour, load_font(size * self._scale), "lm"
        )

    def get_pixels(self) -> Array:
        """Return the image as a uint8 array of shape `(height, width, 3)`."""
        return np.asarray(self._image.reduce(_OVERSAMPLING))

    def _transform_points(self, *points: complex) -> list[tuple[float, float]]:
        transformed = (self._origin + point * self._scale for point in points)
        return [(round(point.real), round(point.imag)) for point in transformed]

    def _scale_line_width(self, width: float) -> int:
        return max(1, round(width * self._scale))
