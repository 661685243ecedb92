"""Allocation of output arrays: each is a new array to the caller, but its memory may be reused."""

import math
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, repeat, starmap
from typing import Any

import numpy as np

from gym_atlas.utils.jit import Array

# From about this size the allocator returns freed memory to the system, and faulting it in again
# costs more than the step that fills it.
_LARGE_BYTES = 2**16
_BLOCK_BYTES, _BLOCK_ROWS = 2**16, 64


def iterate_arrays(shape: tuple[int, ...], dtype: Any, copy: bool = True) -> Iterator[Array]:
    """Return an endless iterator of uninitialised arrays. If `copy` is False, all are one array."""
    if not copy:
        return repeat(np.empty(shape, dtype))
    if _count_bytes(shape, dtype) < _LARGE_BYTES:
        return _iterate_rows(
            lambda block_shape: partial(np.empty, block_shape, dtype), shape, dtype
        )
    return _ArrayPool(shape, dtype)


def iterate_masks(size: int) -> Iterator[Array]:
    """Return an endless iterator of new all-True masks of length `size`."""
    return _iterate_rows(lambda shape: np.ones(shape, np.bool_).copy, (size,), np.bool_)


def _iterate_rows(
    create_allocator: Callable[[tuple[int, ...]], Callable[[], Array]],
    shape: tuple[int, ...],
    dtype: Any,
) -> Iterator[Array]:
    """Iterate over new arrays. Small ones are rows of a shared block, which halves their cost.

    The allocator must run no Python code: an interrupt inside it would exhaust the `chain`.
    """
    row_count = min(_BLOCK_BYTES // _count_bytes(shape, dtype), _BLOCK_ROWS)
    if row_count < 2:
        return starmap(create_allocator(shape), repeat(()))
    return chain.from_iterable(starmap(create_allocator((row_count, *shape)), repeat(())))


def _count_bytes(shape: tuple[int, ...], dtype: Any) -> int:
    return math.prod(shape) * int(np.dtype(dtype).itemsize)


class _ArrayPool(Iterator[Array]):
    """Allocates arrays of one shape and dtype, reusing the memory of unreferenced ones."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self._shape, self._dtype = shape, np.dtype(dtype)
        self._byte_count = _count_bytes(shape, dtype)
        self._entries: list[tuple[memoryview, weakref.ref[Array]]] = []

    def __next__(self) -> Array:
        # A loop holds the last step's arrays while it requests the next, so two buffers suffice.
        free_buffers = [buffer for buffer, array in self._entries if array() is None]
        buffer = free_buffers[0] if free_buffers else np.empty(self._byte_count, np.uint8).data
        # Every view, slice or tensor of the result keeps `array` alive.
        array = np.frombuffer(buffer, self._dtype)
        other_entries = [entry for entry in self._entries if entry[0] is not buffer]
        self._entries = [*other_entries[-1:], (buffer, weakref.ref(array))]
        return array.reshape(self._shape)
