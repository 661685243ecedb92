"""The self-paced update: minimise KL to the target, subject to a minimum expected return."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gym_atlas.distributions import Distribution, Elliptical, Gaussian
from gym_atlas.utils import validation
from gym_atlas.utils.extras import require_extra
from gym_atlas.utils.jit import Array
from gym_atlas.utils.settings import FiniteFloat, Flag, NonNegativeInt, Range, validate_settings
from gym_atlas.wrappers.curricula.contextual.self_paced import objectives
from gym_atlas.wrappers.curricula.contextual.self_paced.distribution_history import (
    UniformDistribution,
    approximate_distribution,
)
from gym_atlas.wrappers.curricula.contextual.self_paced.objectives import (
    MeanReturnEstimator,
    Objective,
)
from gym_atlas.wrappers.spaces import ContextSpace

_THRESHOLD_TOLERANCE = 0.05  # the permitted shortfall, as a fraction of abs(threshold)
_MIN_SCALE = 0.01  # the default, as a fraction of each axis
_CONVERGENCE_TOLERANCE = (
    1e-4  # no step below this KL to the target, as a fraction of `max_divergence`
)
_SOLVER_OPTIONS = {"maxiter": 20, "ftol": 1e-4}
_BACKTRACKING_FACTORS = (
    1,
    0.99,
    0.9,
    0.7,
    0.5,
    0.25,
    0.1,
)  # for a solution outside the trust region


@dataclass
class SelfPacedConfig:
    """The settings of the self-paced update. See `SPDL` for their meanings."""

    threshold: FiniteFloat
    max_divergence: Annotated[float, Range(1e-6, 10)]
    min_scale: Any
    max_scale: Any
    window: NonNegativeInt
    cautious: Flag

    def __post_init__(self) -> None:
        require_extra("contexts")
        vars(self).update(validate_settings(SelfPacedConfig, vars(self)))
        self.min_scale = _validate_scales("min_scale", self.min_scale)
        self.max_scale = _validate_scales("max_scale", self.max_scale)


class SelfPacedOptimiser:
    """Computes self-paced updates in one space. It has no state between updates."""

    def __init__(self, settings: SelfPacedConfig, space: ContextSpace) -> None:
        self.settings, self.space = settings, space
        for name, distribution in (("initial", space.initial), ("target", space.target)):
            if distribution is not None and _lies_outside(distribution, space):
                raise ValueError(f"the {name} distribution lies outside the box: move it inside")
        self.target: Distribution = space.target or UniformDistribution(space)
        approximation = approximate_distribution(self.target, Gaussian, space)
        if not isinstance(self.target, Elliptical):
            self.target = _FullSupportTarget(self.target, approximation)

        # The default scale limits are wide enough to include the target.
        width, min_scale, max_scale = space.high - space.low, settings.min_scale, settings.max_scale
        for name, scales in (("min_scale", min_scale), ("max_scale", max_scale)):
            if scales is not None and scales.shape not in ((), width.shape):
                raise ValueError(f"{name} must be one number or {len(width)}, got {scales}")
        if min_scale is None:
            min_scale = np.minimum(_MIN_SCALE * width, approximation.factor.diagonal())
            min_scale = min_scale if max_scale is None else np.minimum(min_scale, max_scale)
        if max_scale is None:
            max_scale = np.maximum(
                np.maximum(width, np.abs(approximation.factor).max(axis=1)), min_scale
            )
        if (min_scale > max_scale).any():
            raise ValueError(
                f"min_scale must not be above max_scale, got {min_scale} and {max_scale}"
            )
        upper_factor = np.ones_like(approximation.factor) * np.reshape(max_scale, (-1, 1))
        lower_factor = -upper_factor
        np.fill_diagonal(lower_factor, min_scale)
        self._lower_bounds = np.column_stack(
            [np.minimum(space.low, approximation.location), lower_factor]
        )
        self._upper_bounds = np.column_stack(
            [np.maximum(space.high, approximation.location), upper_factor]
        )

    def step(
        self,
        old: Elliptical,
        returns: MeanReturnEstimator,
        has_reached_threshold: bool,
        rng: np.random.Generator,
    ) -> Elliptical:
        """Return the next distribution, or `old` if no update is acceptable.

        `has_reached_threshold` is whether any round's mean return has reached the threshold.
        """
        threshold = self.settings.threshold
        return_scale = max(returns.error, abs(returns.mean - threshold)) or 1
        min_return = threshold - max(_THRESHOLD_TOLERANCE * abs(threshold), 1e-3 * return_scale)
        if not has_reached_threshold or (self.settings.cautious and returns.mean < min_return):
            return self._maximise_return(old, returns, rng)
        divergence = self._create_target_kl(old, rng)
        if divergence(old)[0] < _CONVERGENCE_TOLERANCE * self.settings.max_divergence:
            return old
        new = self._minimise_loss(
            old, divergence, _scale_objective(returns, 1 / return_scale, threshold), rng
        )
        return new if returns(new)[0] >= min_return else old

    def _maximise_return(
        self, old: Elliptical, returns: MeanReturnEstimator, rng: np.random.Generator
    ) -> Elliptical:
        """Move toward higher returns. If `cautious`, require a gain above the noise level."""
        loss = _scale_objective(returns, -1, returns.mean)
        if not self.settings.cautious:
            return self._minimise_loss(old, loss, None, rng)
        # On noise alone, the square of the gain is 2 * KL * error**2 times a chi-squared variable.
        degrees_of_freedom = old.dimension * (old.dimension + 3) / 2
        noise_level = returns.error * math.sqrt(
            degrees_of_freedom + 2 * math.sqrt(2 * degrees_of_freedom)
        )
        # This bounds both families' Fisher information in every direction, so the gradient norm
        # rules out most insignificant gains without running the solver.
        min_information = 2 / (old.dimension + 3)
        gradient_norm = np.linalg.norm(np.tril(old.factor.T @ loss(old)[1], 1))
        if gradient_norm <= noise_level * math.sqrt(min_information):
            return old
        new = self._minimise_loss(old, loss, None, rng)
        return (
            new
            if -loss(new)[0] > noise_level * math.sqrt(2 * self.settings.max_divergence)
            else old
        )

    def _create_target_kl(self, old: Elliptical, rng: np.random.Generator) -> Objective:
        target = self.target
        if isinstance(target, Gaussian):
            if isinstance(old, Gaussian):
                return objectives.create_gaussian_target_kl(target)
            # KL(Cauchy ‖ Gaussian) is dominated by the tails, so it would only shrink the scale.
            target = approximate_distribution(target, type(old), self.space)
        contexts = self.space.sample_inside(old, objectives.SAMPLE_COUNT, rng)
        return objectives.create_sampled_target_kl(target, old, contexts)

    def _minimise_loss(
        self,
        old: Elliptical,
        loss: Objective,
        constraint: Objective | None,
        rng: np.random.Generator,
    ) -> Elliptical:
        """Minimise `loss` in the trust region with `constraint >= 0`. Return `old` on failure."""
        from scipy.optimize import minimize

        coordinates = LocalCoordinates(old)
        limit = self.settings.max_divergence
        trust_region_slack = coordinates.wrap_objective(
            _scale_objective(objectives.create_trust_region_kl(old, rng), -1 / limit, limit)
        )
        initial_loss, gradient = coordinates.wrap_objective(loss)(coordinates.origin)
        gradient_norm = float(np.linalg.norm(gradient))
        if gradient_norm <= 1e-9 * abs(initial_loss) or not gradient_norm:
            return old
        normalised_loss = coordinates.wrap_objective(
            _scale_objective(loss, 1 / gradient_norm, initial_loss)
        )
        constraints = (
            [trust_region_slack]
            if constraint is None
            else [trust_region_slack, coordinates.wrap_objective(constraint)]
        )
        solution = minimize(
            normalised_loss,
            coordinates.origin,
            method="SLSQP",
            jac=True,
            bounds=coordinates.compute_bounds(
                self._lower_bounds, self._upper_bounds, 10 * math.sqrt(limit)
            ),
            constraints=[
                {"type": "ineq", "fun": lambda x, f=f: f(x)[0], "jac": lambda x, f=f: f(x)[1]}
                for f in constraints
            ],
            options=_SOLVER_OPTIONS,
        ).x
        for step in np.outer(_BACKTRACKING_FACTORS, np.nan_to_num(solution)):
            if trust_region_slack(step)[0] >= -1e-3:
                return coordinates.to_distribution(step) if normalised_loss(step)[0] < 0 else old
        return old


class LocalCoordinates:
    """A parametrisation of the distributions near `centre`, which is the origin.

    Coordinates are in units of the centre's scale. The factor's diagonal is parametrised by its
    logarithm, so that it stays positive.
    """

    def __init__(self, centre: Elliptical) -> None:
        self._family = type(centre)
        self._centre = np.column_stack([centre.location, centre.factor])
        rows, columns = self._free_indices = np.tril_indices(
            centre.dimension, 1, centre.dimension + 1
        )
        self._is_diagonal = columns == rows + 1
        self._start = self._centre[self._free_indices]
        self._units = np.linalg.norm(centre.factor, axis=1)[rows]
        self.origin = np.zeros(len(rows))
        self._distribution_cache = {self.origin.tobytes(): centre}

    def to_distribution(self, point: Array) -> Elliptical:
        """Return the distribution at the coordinates `point`."""
        if (key := point.tobytes()) not in self._distribution_cache:
            parameters = self._centre.copy()
            parameters[self._free_indices] = np.where(
                self._is_diagonal, self._start * np.exp(point), self._start + self._units * point
            )
            self._distribution_cache[key] = self._family(parameters[:, 0], parameters[:, 1:])
        return self._distribution_cache[key]

    def wrap_objective(self, objective: Objective) -> Callable[[Array], tuple[float, Array]]:
        """Return `objective` as a memoised function of the coordinates."""
        cache: dict[bytes, tuple[float, Array]] = {}

        def evaluate_objective(point: Array) -> tuple[float, Array]:
            if (key := point.tobytes()) not in cache:
                value, gradient = objective(self.to_distribution(point))
                derivatives = np.where(self._is_diagonal, self._start * np.exp(point), self._units)
                cache[key] = value, gradient[self._free_indices] * derivatives
            return cache[key]

        return evaluate_objective

    def compute_bounds(
        self, lower_bounds: Array, upper_bounds: Array, max_distance: float
    ) -> Array:
        """Return `(lower, upper)` bounds per coordinate, which always include the origin."""
        limits = np.stack([lower_bounds[self._free_indices], upper_bounds[self._free_indices]])
        points = (limits - self._start) / self._units
        diagonal = self._is_diagonal
        points[:, diagonal] = np.log(limits[:, diagonal] / self._start[diagonal])
        return np.column_stack([points[0].clip(-max_distance, 0), points[1].clip(0, max_distance)])


@dataclass(frozen=True)
class _FullSupportTarget:
    """Extends a target's log density beyond its support, decreasing with distance.

    This keeps KL finite, and gives it a gradient toward the target.
    """

    target: Distribution
    approximation: Elliptical

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return self.target.sample(n, rng)

    def log_density(self, points: Array) -> Array:
        log_densities = np.asarray(self.target.log_density(points), np.float64)
        if log_densities.shape != (len(points),):
            raise ValueError(
                f"the target's log_density must return shape ({len(points)},), "
                f"got {log_densities.shape}"
            )
        is_finite = np.isfinite(log_densities)
        min_log_density = log_densities[is_finite].min() if is_finite.any() else 0
        distances = np.linalg.norm(self.approximation.standardise_points(points), axis=1)
        return np.where(is_finite, log_densities, min_log_density - distances)


def _lies_outside(distribution: Distribution, space: ContextSpace) -> bool:
    """Return whether the distribution's centre and all of a fixed sample are outside the box."""
    points = distribution.sample(objectives.SAMPLE_COUNT, np.random.default_rng(0))
    centre = approximate_distribution(distribution, Gaussian, space).location
    return not space.contains_points(np.vstack([points, centre])).any()


def _scale_objective(objective: Objective, factor: float, offset: float = 0) -> Objective:
    def evaluate_scaled(new: Elliptical) -> tuple[float, Array]:
        value, gradient = objective(new)
        return factor * (value - offset), factor * gradient

    return evaluate_scaled


def _validate_scales(name: str, value: Any) -> Array | None:
    if value is None:
        return None
    scales = validation.convert_to_array(name, value)
    if scales.dtype.kind not in "iuf" or not (np.isfinite(scales) & (scales > 0)).all():
        raise ValueError(f"{name} must be a positive number, or one for each axis, got {value!r}")
    return scales.astype(np.float64)
