"""A box-shaped context space, with its initial and target distributions."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from gym_atlas.distributions import validate_finite_vector
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_ATTEMPT_BATCH_SIZES = (4, 16, 80)  # 100 rejection-sampling attempts per sample, in three batches
# A distribution centred on a corner has 2**-d of its mass in the box, so with more axes than this,
# rejection sampling often fails.
_MAX_UNIFORM_FALLBACK_DIMENSION = 2


class ContextBox:
    """The bounds, distributions and axis names of contexts. See `ContextSpace` for arguments."""

    def __init__(
        self,
        low: Any,
        high: Any,
        *,
        initial: Any = None,
        target: Any = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self.low, self.high = (
            validate_finite_vector("low", low),
            validate_finite_vector("high", high),
        )
        if self.low.shape != self.high.shape or (self.low >= self.high).any():
            raise ValueError(f"low must be below high on every axis, got {low!r} and {high!r}")
        self.dimension = len(self.low)
        self.initial = self._validate_distribution("initial", initial)
        self.target = self._validate_distribution("target", target)
        self.names = _validate_names(names, self.dimension)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Return `(n, dimension)` uniformly sampled contexts."""
        return self.from_unit(rng.random((n, self.dimension)))

    def to_unit(self, contexts: Array) -> Array:
        """Map `contexts` to the unit cube, so that distances do not depend on each axis's units."""
        return np.asarray((contexts - self.low) / (self.high - self.low))

    def from_unit(self, points: Array) -> Array:
        """Map `points` from the unit cube to the box: the inverse of `to_unit`."""
        return np.asarray(self.low + (self.high - self.low) * points)

    def clip_points(self, points: Any) -> Array:
        """Return the nearest contexts in the box."""
        return np.asarray(np.minimum(np.maximum(points, self.low), self.high))

    def contains_points(self, points: Any) -> Array:
        """Return a boolean mask of the rows of `points` that are in the box."""
        return np.asarray(((points >= self.low) & (points <= self.high)).all(-1))

    def sample_inside(self, distribution: Any, n: int, rng: np.random.Generator) -> Array:
        """Rejection-sample `n` contexts in the box from `distribution`, or uniformly if it is None.

        After 100 rejections a sample is clipped, unless the distribution's `location` is in the
        box. Then it is reflected at the bounds or, with one or two axes, resampled uniformly as in
        the published method.
        """
        if distribution is None:
            return self.sample(n, rng)
        points, pending_indices = np.empty((n, self.dimension)), np.arange(n)
        for attempt_count in _ATTEMPT_BATCH_SIZES:
            if not len(pending_indices):
                return points
            candidates = distribution.sample(len(pending_indices) * attempt_count, rng).reshape(
                len(pending_indices), attempt_count, -1
            )
            is_inside = self.contains_points(candidates)
            points[pending_indices] = candidates[
                np.arange(len(pending_indices)), is_inside.argmax(1)
            ]
            pending_indices = pending_indices[~is_inside.any(1)]
        location = getattr(distribution, "location", None)
        if location is not None and self.contains_points(location):
            if self.dimension > _MAX_UNIFORM_FALLBACK_DIMENSION:
                points[pending_indices] = self._reflect_points(points[pending_indices])
            else:
                points[pending_indices] = self.sample(len(pending_indices), rng)
        return self.clip_points(points)

    def validate_contexts(self, contexts: Any, *batch_shape: int) -> Array:
        """Return `contexts` as `(*batch_shape, dimension)` float64, if all are in the box."""
        array, shape = (
            validation.convert_to_array("a context", contexts),
            (*batch_shape, self.dimension),
        )
        if array.shape != shape or array.dtype.kind not in "iuf":
            raise ValueError(f"expected numbers of shape {shape}, got {reprlib.repr(contexts)}")
        if not (is_inside := self.contains_points(array)).all():
            raise ValueError(
                f"a context ({', '.join(self.names)}) must be from {self.low.tolist()} to "
                f"{self.high.tolist()}, got {array[~is_inside][0].tolist()}"
            )
        return np.array(array, np.float64, order="C")

    def _reflect_points(self, points: Array) -> Array:
        width = self.high - self.low
        return np.asarray(self.high - abs((points - self.low) % (2 * width) - width))

    def _validate_distribution(self, name: str, distribution: Any) -> Any:
        if distribution is None:
            return None
        if not all(
            callable(getattr(distribution, method, None)) for method in ("sample", "log_density")
        ):
            raise ValueError(
                f"{name} must have sample(n, rng) and log_density(points), as "
                f"gym_atlas.distributions.Gaussian has, got {distribution!r}"
            )
        shape = np.shape(distribution.sample(2, np.random.default_rng(0)))
        if shape != (2, self.dimension):
            raise ValueError(f"{name}.sample(2, rng) must give {(2, self.dimension)}, got {shape}")
        return distribution


def _validate_names(value: Any, dimension: int) -> tuple[str, ...]:
    if value is None:
        return tuple(f"context_{axis}" for axis in range(dimension))
    names = tuple(value) if isinstance(value, list | tuple) else (value,)
    are_strings = all(isinstance(name, str) for name in names)
    if not are_strings or not len(names) == len(set(names)) == dimension:
        raise ValueError(f"names must be {dimension} different strings, got {value!r}")
    return names
