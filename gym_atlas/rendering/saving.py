"""Saves frames as PNG images and GIF animations."""

import io
from collections.abc import Iterable, Iterator
from itertools import pairwise
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gym_atlas.rendering.frames import validate_frame, validate_frames
from gym_atlas.storage.files import PathLike, write_atomically
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_PALETTE_SIZE = 255  # index 255 is reserved for pixels unchanged since the previous frame
_TICK_MILLISECONDS = 10  # a GIF's unit of time
_FINAL_PAUSE_MILLISECONDS = 1500
_MIN_FRAME_RATE, _MAX_FRAME_RATE = 0.1, 50  # browsers play a faster GIF much slower


class _FrameDelta(NamedTuple):
    pixel_indices: Array | EllipsisType  # in the flattened frame
    colours: Array  # as returned by `_pack_colours`


def save_png(frame: Array, path: PathLike) -> None:
    """Save a frame as a PNG file, atomically.

    Args:
        frame: A uint8 array of shape `(height, width, 3)`.
        path: The output file.

    Raises:
        ValueError: If `frame` has another dtype or shape.
    """
    _save_image(Image.fromarray(validate_frame(frame)), path, format="PNG")


def save_gif(frames: Iterable[Array], path: PathLike, frames_per_second: float = 8) -> None:
    """Save frames as a looping GIF that pauses for 1.5 seconds on the last frame.

    Args:
        frames: One or more uint8 arrays with the same shape `(height, width, 3)`.
        path: The output file, which is written atomically.
        frames_per_second: The frame rate, from 0.1 to 50.

    Raises:
        ValueError: If the frames or the frame rate are invalid.
    """
    frame_rate = validation.validate_number(
        "frames_per_second", frames_per_second, _MIN_FRAME_RATE, _MAX_FRAME_RATE
    )
    frame_list = validate_frames(frames)
    deltas = list(_compute_deltas(frame_list))
    palette, palette_lookup = _choose_palette(np.concatenate([colours for _, colours in deltas]))
    images = _decode_deltas(deltas, frame_list[0].shape[:2], palette, palette_lookup)
    durations = [round(1000 / frame_rate / _TICK_MILLISECONDS) * _TICK_MILLISECONDS] * len(
        frame_list
    )
    durations[-1] += _FINAL_PAUSE_MILLISECONDS
    options = {"duration": durations, "loop": 0, "palette": palette, "optimize": True}
    _save_image(next(images), path, format="GIF", save_all=True, append_images=images, **options)


def _save_image(image: Image.Image, path: PathLike, **options: Any) -> None:
    content = io.BytesIO()
    image.save(content, **options)
    write_atomically(path, content.getvalue())


def _compute_deltas(frames: list[Array]) -> Iterator[_FrameDelta]:
    """Yield the pixels that differ from the previous frame. In a grid animation, few do."""
    yield _FrameDelta(..., _pack_colours(frames[0]).ravel())
    for previous, current in pairwise(frames):
        (rows,) = (previous != current).any(axis=(1, 2)).nonzero()
        colours = _pack_colours(current[rows])
        ys, xs = (colours != _pack_colours(previous[rows])).nonzero()
        yield _FrameDelta(rows[ys] * current.shape[1] + xs, colours[ys, xs])


def _decode_deltas(
    deltas: list[_FrameDelta], shape: tuple[int, ...], palette: bytes, palette_lookup: Array
) -> Iterator[Image.Image]:
    pixels = np.empty(shape, np.uint8)
    for pixel_indices, colours in deltas:
        pixels.ravel()[pixel_indices] = palette_lookup[colours]
        image = Image.fromarray(pixels.copy())
        image.putpalette(palette)
        yield image


def _pack_colours(pixels: Array) -> Array:
    """Pack each pixel into a uint32: red in the lowest byte, then green, then blue."""
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.uint32)
    return np.asarray(red | green << 8 | blue << 16)


def _choose_palette(pixels: Array) -> tuple[bytes, Array]:
    """Return a palette for packed pixels, and a lookup table from packed colour to palette index.

    Pillow's quantizers average colours, which desaturates a small key in favour of a large wall.
    Here each entry is a colour that occurs: the one with the largest total quantization error
    under the preceding entries.
    """
    packed, counts = np.unique(pixels, return_counts=True)
    colours = packed.astype("<u4").view(np.uint8).reshape(-1, 4)[:, :3].astype(np.int32)

    palette_entries: list[int] = []
    errors, nearest = np.full(len(colours), 3 * 256**2), np.zeros(len(colours), np.uint8)
    for index in range(min(_PALETTE_SIZE, len(colours))):
        palette_entries.append(int(np.argmax(errors * counts)))
        distances = np.square(colours - colours[palette_entries[-1]]).sum(axis=1)
        nearest[distances < errors] = index
        errors = np.minimum(errors, distances)
    palette_lookup = np.zeros(256**3, np.uint8)
    palette_lookup[packed] = nearest
    return colours[palette_entries].astype(np.uint8).tobytes(), palette_lookup
