"""GPU kernel arguments: tensors, `RecordTensor`s, Python numbers, and nested tuples of them."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from gym_atlas.utils.jit import Array


@dataclass(frozen=True)
class RecordTensor:
    """A structured array, for which torch has no dtype, as bytes along an extra last axis."""

    raw_bytes: Tensor
    dtype: np.dtype


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to every array in nested tuples, and preserve the structure."""
    if isinstance(value, tuple):
        elements = (map_arrays(function, element) for element in value)
        return getattr(type(value), "_make", tuple)(elements)
    return value if isinstance(value, int | float) else function(value)


def as_array(value: Tensor | RecordTensor) -> Array:
    """Return `value` as a NumPy array: a view if it is in host memory, and otherwise a copy."""
    if isinstance(value, RecordTensor):
        return value.raw_bytes.numpy(force=True).view(value.dtype)[..., 0]
    return value.numpy(force=True)


def infer_signature(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return the Numba types of `arguments`."""
    return tuple(map(numba.typeof, map_arrays(_create_placeholder_array, arguments)))


def flatten_arguments(value: Any) -> list[Any]:
    """Flatten arguments into the parameters of a kernel, by Numba's calling convention."""
    if isinstance(value, tuple):
        return [parameter for element in value for parameter in flatten_arguments(element)]
    if isinstance(value, bool):
        return [value]
    if isinstance(value, int | float):
        return [ctypes.c_int64(value) if isinstance(value, int) else ctypes.c_double(value)]
    if isinstance(value, RecordTensor):
        tensor, shape, item_size = value.raw_bytes, value.raw_bytes.shape[:-1], value.dtype.itemsize
    else:
        tensor, shape, item_size = value, value.shape, value.itemsize
    if not tensor.is_contiguous():
        raise ValueError("a kernel takes only contiguous tensors")
    strides = [item_size]
    for length in shape[:0:-1]:
        strides.insert(0, strides[0] * length)
    meminfo = parent = 0
    return [meminfo, parent, shape.numel(), item_size, tensor.data_ptr(), *shape, *strides]


def _create_placeholder_array(value: Tensor | RecordTensor) -> Array:
    """Return an empty host array with the same Numba type as `value`."""
    if isinstance(value, RecordTensor):
        return np.empty((0,) * (value.raw_bytes.ndim - 1), value.dtype)
    return torch.empty((0,) * value.ndim, dtype=value.dtype, device="cpu").numpy(force=True)
