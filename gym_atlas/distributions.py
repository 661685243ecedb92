"""Probability distributions over contexts, for a curriculum's initial and target distributions."""

import math
import reprlib
from abc import ABC, abstractmethod
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gym_atlas.utils import validation

Floats = NDArray[np.float64]


@runtime_checkable
class Distribution(Protocol):
    """The protocol that an initial or a target distribution implements."""

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """Sample points.

        Args:
            n: The number of points.
            rng: The random number generator.

        Returns:
            A float64 array of shape `(n, d)`.
        """

    def log_density(self, points: Floats) -> Floats:
        """Compute the log density of each point.

        Args:
            points: An array of shape `(n, d)`.

        Returns:
            A float64 array of shape `(n,)`.
        """


class Elliptical(ABC):
    """The distribution of `location + factor @ z`, where z is spherically symmetric. Immutable.

    Args:
        location: The centre: one number for each of the `d` axes.
        scale: One positive number, `d` of them, or a `(d, d)` lower-triangular Cholesky factor.

    Raises:
        ValueError: If an argument is not finite or has the wrong shape, or a scale is not positive.
    """

    def __init__(self, location: ArrayLike, scale: ArrayLike) -> None:
        self._location = validate_finite_vector("location", location)
        self._factor = _build_cholesky_factor(scale, self.dimension)
        self._inverse = np.asarray(np.linalg.inv(self._factor), np.float64)
        for array in (self._factor, self._inverse):
            array.flags.writeable = False

    @property
    def location(self) -> Floats:
        """The centre, of shape `(d,)`."""
        return self._location

    @property
    def factor(self) -> Floats:
        """The Cholesky factor of a Gaussian's covariance, or of a Cauchy's shape matrix."""
        return self._factor

    @property
    def inverse_factor(self) -> Floats:
        """The inverse of `factor`, of shape `(d, d)`."""
        return self._inverse

    @property
    def dimension(self) -> int:
        """The number of axes, `d`."""
        return len(self._location)

    def sample(self, n: int, rng: np.random.Generator) -> Floats:
        """Sample points.

        Args:
            n: The number of points.
            rng: The random number generator.

        Returns:
            A float64 array of shape `(n, d)`.
        """
        return self._location + self.sample_standard(n, rng) @ self._factor.T

    def log_density(self, points: ArrayLike) -> Floats:
        """Compute the log density of each point.

        Args:
            points: An array of shape `(n, d)`.

        Returns:
            A float64 array of shape `(n,)`.

        Raises:
            ValueError: If `points` has another shape.
        """
        squared_norms = np.square(self.standardise_points(points)).sum(axis=1)
        log_densities: Floats = (
            self.radial_log_density(squared_norms) - np.log(self._factor.diagonal()).sum()
        )
        return log_densities

    def standardise_points(self, points: ArrayLike) -> Floats:
        """Return `z = inverse_factor @ (point - location)` for each of `(n, d)` points."""
        rows = np.asarray(points, np.float64)
        if rows.shape[1:] != (self.dimension,):
            raise ValueError(f"points must have the shape (n, {self.dimension}), got {rows.shape}")
        return (rows - self._location) @ self._inverse.T

    @abstractmethod
    def sample_standard(self, n: int, rng: np.random.Generator) -> Floats:
        """Return `(n, d)` samples of z."""

    @abstractmethod
    def radial_log_density(self, squares: Floats) -> Floats:
        """Return the log density of z, given its squared norms `squares`."""

    @abstractmethod
    def compute_fit_weights(self, squares: Floats) -> Floats:
        """Return each point's weight in a fit: -2 times the derivative of `radial_log_density`."""

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self._get_parameters() == other._get_parameters()

    def __hash__(self) -> int:
        return hash((type(self), *self._location.tolist()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._get_parameters()  # so that a copy's arrays are read-only too

    def __repr__(self) -> str:
        location, factor = self._get_parameters()
        scale = factor if np.tril(self._factor, -1).any() else self._factor.diagonal().tolist()
        return f"{type(self).__name__}({location}, {scale})"

    def _get_parameters(self) -> tuple[list[float], list[list[float]]]:
        return self._location.tolist(), self._factor.tolist()


class Gaussian(Elliptical):
    """The multivariate normal distribution.

    Args:
        location: The mean: one number for each axis.
        scale: One standard deviation, one for each axis, or the covariance's Cholesky factor.
    """

    def sample_standard(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.standard_normal((n, self.dimension))

    def radial_log_density(self, squares: Floats) -> Floats:
        return -0.5 * (squares + self.dimension * math.log(2 * math.pi))

    def compute_fit_weights(self, squares: Floats) -> Floats:
        return np.ones_like(squares)


class Cauchy(Elliptical):
    """The multivariate Student-t with one degree of freedom. Its axes are not independent.

    Args:
        location: The centre: one number for each axis.
        scale: One positive number, one for each axis, or the shape matrix's Cholesky factor.
    """

    def sample_standard(self, n: int, rng: np.random.Generator) -> Floats:
        normals = rng.standard_normal((n, self.dimension + 1))
        return normals[:, 1:] / np.abs(normals[:, :1])

    def radial_log_density(self, squares: Floats) -> Floats:
        power = (self.dimension + 1) / 2
        return math.lgamma(power) - power * (math.log(math.pi) + np.log1p(squares))

    def compute_fit_weights(self, squares: Floats) -> Floats:
        return (self.dimension + 1) / (1 + squares)


def validate_finite_vector(name: str, value: ArrayLike) -> Floats:
    """Return a finite number, or a non-empty sequence of them, as a read-only 1-D float64 copy."""
    vector = np.atleast_1d(_validate_finite_array(name, value))
    if vector.ndim != 1 or not vector.size:
        raise ValueError(f"{name} must have one number for each axis, got {reprlib.repr(value)}")
    vector.flags.writeable = False
    return vector


def _validate_finite_array(name: str, value: ArrayLike) -> Floats:
    numbers = validation.convert_to_array(name, value)
    if numbers.dtype.kind not in "iuf" or not np.isfinite(numbers).all():
        raise ValueError(f"{name} must hold finite numbers, got {reprlib.repr(value)}")
    return numbers.astype(np.float64)


def _build_cholesky_factor(scale: ArrayLike, dimension: int) -> Floats:
    factor = _validate_finite_array("scale", scale)
    if factor.shape in ((), (dimension,)):
        factor = np.eye(dimension) * factor
    if factor.shape != (dimension, dimension) or np.triu(factor, 1).any():
        raise ValueError(
            f"scale must be a number, {dimension} numbers, or a lower-triangular Cholesky factor "
            f"of shape ({dimension}, {dimension}), got {scale!r}"
        )
    if (factor.diagonal() <= 0).any():
        raise ValueError(f"scale must be positive on every axis, got {scale!r}")
    return factor
