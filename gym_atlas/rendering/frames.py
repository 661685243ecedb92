"""Validates and combines RGB frames."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from gym_atlas.rendering.canvas import create_blank_frame
from gym_atlas.utils.jit import Array


def validate_frame(frame: Any) -> Array:
    """Return `frame` as an array. Raise ValueError unless it is a non-empty uint8 RGB image."""
    pixels = np.asarray(frame)
    if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
        raise ValueError(
            f"frame must be a uint8 array of shape (height, width, 3), "
            f"got {pixels.dtype} {pixels.shape}"
        )
    return pixels


def validate_frames(frames: Iterable[Any]) -> list[Array]:
    """Return `frames` as a list. Raise ValueError unless it is one or more same-shape frames."""
    frame_list = [validate_frame(frame) for frame in frames]
    shapes = sorted({frame.shape for frame in frame_list})
    if len(shapes) != 1:
        raise ValueError(f"expected one or more frames of one shape, got {shapes or 'none'}")
    return frame_list


def paste_image(destination: Array, pixels: Array, x: int, y: int) -> None:
    """Copy `pixels` into `destination`, with the top left corner at `(x, y)`."""
    height, width, _ = pixels.shape
    destination[y : y + height, x : x + width] = pixels


def tile_up(frames: Iterable[Array]) -> Array:
    """Arrange frames row by row in an approximately square grid.

    Args:
        frames: One or more uint8 arrays with the same shape `(height, width, 3)`.

    Returns:
        A uint8 array of shape `(rows * height, columns * width, 3)`.

    Raises:
        ValueError: If there are no frames, or their dtypes or shapes are invalid.
    """
    frame_list = validate_frames(frames)
    height, width, _ = frame_list[0].shape
    column_count = math.ceil(math.sqrt(len(frame_list)))
    mosaic = create_blank_frame(
        column_count * width, math.ceil(len(frame_list) / column_count) * height
    )
    for index, frame in enumerate(frame_list):
        paste_image(mosaic, frame, index % column_count * width, index // column_count * height)
    return mosaic
