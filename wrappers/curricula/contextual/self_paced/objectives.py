"""The objectives of the self-paced update, as differentiable functions of the next distribution.

A gradient has shape `(d, 1 + d)`: one column for the location, then the columns of the factor.
Random samples are drawn once per objective, so that the solver sees smooth functions.
"""

from collections.abc import Callable

import numpy as np

from gym_atlas.distributions import Distribution, Elliptical, Gaussian
from gym_atlas.utils.jit import Array

type Objective = Callable[[Elliptical], tuple[float, Array]]

SAMPLE_COUNT = 1000
"""The Monte Carlo sample size for divergences without a closed form."""


class MeanReturnEstimator:
    """Estimates a distribution's mean return by self-normalised importance sampling.

    `log_ratios` are the log density ratios of `old` to each context's source. The weights sum
    to 1, so they account for the mass outside the box, and a distribution cannot raise a negative
    mean by moving to where no episode was played.

    Attributes:
        mean, error: The estimate for `old`, and its standard error.
    """

    def __init__(self, old: Elliptical, contexts: Array, returns: Array, log_ratios: Array) -> None:
        self._contexts, self._returns = contexts, returns
        self._offsets = log_ratios - old.log_density(contexts)
        self.mean, weighted_residuals = self._compute_weighted_mean(log_ratios)
        self.error = float(np.linalg.norm(weighted_residuals))

    def __call__(self, new: Elliptical) -> tuple[float, Array]:
        log_densities, compute_gradient = _compute_log_densities(new, self._contexts)
        mean, weighted_residuals = self._compute_weighted_mean(log_densities + self._offsets)
        return mean, compute_gradient(weighted_residuals)

    def _compute_weighted_mean(self, log_weights: Array) -> tuple[float, Array]:
        weights = np.exp(normalise_log_weights(log_weights))
        best = self._returns.max()  # as an offset, it makes the mean of equal returns exact
        mean = float(best + weights @ (self._returns - best))
        return mean, weights * (self._returns - mean)


def create_trust_region_kl(old: Elliptical, rng: np.random.Generator) -> Objective:
    """Return the objective KL(old ‖ new), for a `new` of the same family."""
    if isinstance(old, Gaussian):

        def compute_kl(new: Elliptical) -> tuple[float, Array]:
            divergence, whitened = _compute_gaussian_kl(old, new)
            moments = np.column_stack(
                [whitened[:, 0], whitened @ whitened.T - np.eye(old.dimension)]
            )
            return divergence, -new.inverse_factor.T @ moments

        return compute_kl

    points = old.sample(SAMPLE_COUNT, rng)
    old_log_densities = old.log_density(points)

    def estimate_kl(new: Elliptical) -> tuple[float, Array]:
        log_densities, compute_gradient = _compute_log_densities(new, points)
        log_ratios = log_densities - old_log_densities
        excess = np.expm1(log_ratios)  # a zero-mean control variate that keeps every term >= 0
        return float((excess - log_ratios).mean()), compute_gradient(excess / SAMPLE_COUNT)

    return estimate_kl


def create_gaussian_target_kl(target: Gaussian) -> Objective:
    """Return the objective KL(new ‖ target), for a Gaussian `new`."""

    def compute_kl(new: Elliptical) -> tuple[float, Array]:
        divergence, whitened = _compute_gaussian_kl(new, target)
        kl_gradient = target.inverse_factor.T @ whitened
        kl_gradient[:, 1:] -= new.inverse_factor.T
        return divergence, kl_gradient

    return compute_kl


def create_sampled_target_kl(target: Distribution, old: Elliptical, contexts: Array) -> Objective:
    """Return an estimator of KL(new ‖ target) within the box, which is 0 at the target.

    `contexts` must be samples of `old` inside the box.
    """
    old_log_densities = old.log_density(contexts)
    target_log_weights = normalise_log_weights(target.log_density(contexts) - old_log_densities)

    def estimate_kl(new: Elliptical) -> tuple[float, Array]:
        log_densities, compute_gradient = _compute_log_densities(new, contexts)
        log_weights = normalise_log_weights(log_densities - old_log_densities)
        weights, log_ratios = np.exp(log_weights), log_weights - target_log_weights
        divergence = weights @ log_ratios
        return float(divergence), compute_gradient(weights * (log_ratios - divergence))

    return estimate_kl


def normalise_log_weights(log_weights: Array) -> Array:
    """Shift log weights so that the weights sum to 1."""
    shifted = log_weights - log_weights.max()
    return np.asarray(shifted - np.log(np.exp(shifted).sum()))


def _compute_log_densities(
    new: Elliptical, points: Array
) -> tuple[Array, Callable[[Array], Array]]:
    """Return the log densities, and a function that gives the gradient of their weighted sum."""
    standardised = new.standardise_points(points)
    squared_norms = np.einsum("ij,ij->i", standardised, standardised)

    def compute_gradient(weights: Array) -> Array:
        fit_weights = weights * new.compute_fit_weights(squared_norms)
        scatter = (standardised.T * fit_weights) @ standardised - weights.sum() * np.eye(
            new.dimension
        )
        return np.asarray(
            new.inverse_factor.T @ np.column_stack([fit_weights @ standardised, scatter])
        )

    return new.radial_log_density(squared_norms) - np.log(
        new.factor.diagonal()
    ).sum(), compute_gradient


def _compute_gaussian_kl(first: Elliptical, second: Elliptical) -> tuple[float, Array]:
    """Return KL(first ‖ second), and the location and factor of `first` whitened by `second`."""
    whitened = second.inverse_factor @ np.column_stack(
        [first.location - second.location, first.factor]
    )
    divergence = (np.square(whitened).sum() - first.dimension) / 2 - np.log(
        whitened.diagonal(1)
    ).sum()
    return float(divergence), whitened
