"""Absolute learning progress with Gaussian mixtures (Portelas et al., 2019)."""

import warnings
from typing import Annotated, NamedTuple

import numpy as np

from gym_atlas.storage.states import State, StateTable, dump_fields, parse_count, parse_fields
from gym_atlas.utils import validation
from gym_atlas.utils.extras import require_extra
from gym_atlas.utils.jit import Array
from gym_atlas.utils.settings import NonNegativeInt, Probability, Range, validate_keywords
from gym_atlas.wrappers.curricula.contextual.exploration.base import (
    ExplorationCurriculum,
    validate_finite_array,
)
from gym_atlas.wrappers.records import Draws, Episodes
from gym_atlas.wrappers.spaces import ProblemSpace

_MIN_HISTORY = 6  # the episodes required before progress is measured
_EM_TOLERANCE = 0.01  # in log-likelihood per episode


class Mixture(NamedTuple):
    """A Gaussian mixture on the unit cube, weighted by progress. An empty one means uniform."""

    progress: Array
    means: Array
    factors: Array

    @classmethod
    def create_empty(cls, dimension: int) -> "Mixture":
        return cls(np.empty(0), np.empty((0, dimension)), np.empty((0, dimension, dimension)))

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        component_indices = rng.choice(len(self.progress), n, p=self.progress / self.progress.sum())
        noise = rng.standard_normal((n, self.means.shape[1]))
        return np.asarray(
            self.means[component_indices]
            + np.einsum("nij,nj->ni", self.factors[component_indices], noise)
        )


_STORED_MIXTURE: StateTable = {
    "progress": ("progress", validate_finite_array),
    "means": ("means", validate_finite_array),
    "factors": ("factors", validate_finite_array),
}
_STORED: StateTable = {
    "mixture": ("mixture", _STORED_MIXTURE),
    "played": ("_episode_history", validate_finite_array),
    "episodes_since_fit": ("_episodes_since_fit", parse_count),
}


class ALPGMM(ExplorationCurriculum):
    """Samples contexts where the return differs most from that of the nearest earlier context.

    Args:
        space: The context space. If None, the wrapper binds its environment's.
        fit_every: The number of episodes between fits, and in the window of a fit.
        min_steps: The minimum environment steps between fits, which bounds the method's cost.
        history: The number of earlier episodes in the nearest-neighbour search.
        components: The number of Gaussians, or a `(minimum, maximum)` range to select by AIC.
        uniform: The fraction of contexts that are sampled uniformly.
        discount: The discount factor of the returns.
        seed: The seed for sampling.

    Raises:
        ValueError: If a setting is out of range.
        ImportError: If the `contexts` extra is not installed.
    """

    method = "ALP-GMM"

    @validate_keywords
    def __init__(
        self,
        space: ProblemSpace | None = None,
        *,
        fit_every: Annotated[int, Range(2)] = 100,
        min_steps: NonNegativeInt = 8000,
        history: Annotated[int, Range(_MIN_HISTORY)] = 500,
        components: int | tuple[int, int] = (2, 10),
        uniform: Probability = 0.1,
        discount: float = 1.0,
        seed: int | None = None,
    ) -> None:
        require_extra("contexts")
        self.fit_every = fit_every
        self.min_steps = min_steps
        self.history = history
        self.components = validation.validate_integer_range(
            "components", components, 1, self.fit_every
        )
        self.uniform = uniform
        super().__init__(space, discount=discount, seed=seed)

    def bind(self, space: ProblemSpace) -> None:
        super().bind(space)
        self.mixture = Mixture.create_empty(self.space.dimension)
        # Each row is a context, then its return.
        self._episode_history = np.empty((0, self.space.dimension + 1))
        self._episodes_since_fit = 0

    def update(self, episodes: Episodes) -> None:
        rows = np.column_stack([episodes.draws.problems, self.returns(episodes)])
        self._count_episodes(episodes)
        self._episode_history = np.concatenate([self._episode_history, rows])[
            -self.history - self.fit_every :
        ]
        self._episodes_since_fit += len(rows)
        has_enough_steps = self._steps_since_fit >= self.min_steps or not self._fits
        if self._episodes_since_fit >= self.fit_every and has_enough_steps:
            self.mixture, self._episodes_since_fit = self._fit_mixture(), 0
            self._record_fit()

    def progress(self) -> Array:
        """Return the absolute learning progress of the last `fit_every` episodes."""
        from scipy.spatial.distance import cdist

        points, returns = (
            self.space.to_unit(self._episode_history[:, :-1]),
            self._episode_history[:, -1],
        )
        if not len(points):
            return returns
        # Each episode has its own set of earlier ones, so a mask is cheaper than a tree for each.
        order = np.arange(len(points))
        window = order[-self.fit_every :]
        ages = window[:, None] - order
        distances = cdist(points[window], points, "sqeuclidean")
        distances[(ages < 1) | (ages > self.history)] = np.inf
        nearest = order[-1] - distances[:, ::-1].argmin(1)  # ties go to the latest episode
        return np.where(window < _MIN_HISTORY, 0, abs(returns[window] - returns[nearest]))

    def stats(self) -> dict[str, float]:
        stats, progress = super().stats(), self.mixture.progress
        return stats | {"components": len(progress), "progress": float(progress.max(initial=0))}

    def state(self) -> State:
        return super().state() | dump_fields(self, _STORED)

    def restore(self, state: State) -> None:
        attributes = parse_fields(self, _STORED, state)
        mixture = state["mixture"]
        if (
            len({len(mixture[key]) for key in _STORED_MIXTURE}) > 1
            or (mixture["progress"] <= 0).any()
        ):
            raise ValueError(
                "the saved mixture needs arrays of equal length and progress > 0, got the lengths "
                f"{[len(mixture[key]) for key in _STORED_MIXTURE]} and "
                f"progress {mixture['progress']}"
            )
        super().restore(state)
        vars(self).update(attributes)

    def _sample_batch(self, n: int) -> Draws:
        points = self.rng.random((n, self.space.dimension))
        if len(self.mixture.progress):
            is_from_mixture = self.rng.random(n) >= self.uniform
            points[is_from_mixture] = self.mixture.sample(int(is_from_mixture.sum()), self.rng)
        return self.space.draws_of(self.space.from_unit(points))

    def _fit_mixture(self) -> Mixture:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        progress = self.progress()
        if not (scale := progress.max()):
            return Mixture.create_empty(self.space.dimension)
        points = self.space.to_unit(self._episode_history[-len(progress) :, :-1])
        window = np.column_stack([points, progress / scale])
        min_components, max_components = self.components
        seed = self.rng.integers(2**32)
        models = [
            GaussianMixture(size, tol=_EM_TOLERANCE, init_params="k-means++", random_state=seed)
            for size in range(min_components, max_components + 1)
        ]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # an approximate fit is enough
            best = min(models, key=lambda model: model.fit(window).aic(window))
        has_progress = best.means_[:, -1] * scale > 0
        means, covariances = best.means_[has_progress], best.covariances_[has_progress]
        factors = np.linalg.cholesky(covariances[:, :-1, :-1])
        return Mixture(means[:, -1] * scale, means[:, :-1].copy(), factors)
