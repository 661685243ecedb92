"""Validation of a checkpoint's arrays, before a kernel or torch indexes with them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_atlas.utils.jit import Array


def validate_bounded_array(
    name: str,
    saved: Any,
    shape: tuple[int, ...],
    dtype: Any,
    low: float = -math.inf,
    high: float = math.inf,
) -> Array:
    """Return `saved` as an array, if it has this shape and dtype and finite values in bounds."""
    array = np.asarray(saved)
    if (array.dtype, array.shape) != (dtype, shape):
        raise ValueError(
            f"{name}: expected dtype {np.dtype(dtype)} and shape {shape}, "
            f"got {array.dtype} and {array.shape}"
        )
    is_valid = np.isfinite(array) & (array >= low) & (array <= high)
    if not is_valid.all():
        raise ValueError(
            f"{name}: expected finite values from {low} to {high}, got {array[~is_valid][0]}"
        )
    return array


def validate_tree(name: str, saved: Any, template: Any) -> None:
    """Apply `validate_bounded_array` for each array of `template`, a nested mapping."""
    if not isinstance(template, Mapping):
        validate_bounded_array(name, saved, template.shape, template.dtype)
    elif isinstance(saved, Mapping) and saved.keys() == template.keys():
        for key, branch in template.items():
            validate_tree(f"{name}/{key}", saved[key], branch)
    else:
        keys = saved.keys() if isinstance(saved, Mapping) else set()
        raise ValueError(f"{name}: missing or unexpected keys {sorted(template.keys() ^ keys)}")
