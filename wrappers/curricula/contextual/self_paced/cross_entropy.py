"""The cross-entropy step, which fits a distribution to the contexts with the lowest returns."""

import math
from dataclasses import dataclass

import numpy as np

from gym_atlas.distributions import Elliptical
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.utils.settings import PositiveInt, Probability, validate_settings

_LOG_WEIGHT_LIMIT = math.log(5)
_RIDGE = 1e-6  # as a fraction of each axis's variance


@dataclass
class CrossEntropyConfig:
    """The settings of the cross-entropy update. See `RACGEN` for their meanings."""

    auxiliary_episodes: PositiveInt
    risk: Probability
    initial_risk: float
    risk_rounds: PositiveInt
    elite_share: Probability

    def __post_init__(self) -> None:
        vars(self).update(validate_settings(CrossEntropyConfig, vars(self)))
        self.initial_risk = validation.validate_number(
            "initial_risk", self.initial_risk, self.risk, 1
        )

    def compute_risk(self, rounds: int) -> float:
        """Return the risk level after `rounds` rounds of linear decay."""
        decay = (self.initial_risk - self.risk) * rounds / self.risk_rounds
        return max(self.risk, self.initial_risk - decay)

    def select_elites(
        self, returns: Array, is_primary: Array, rounds: int, rng: np.random.Generator
    ) -> Array:
        """Return a mask of the episodes in the lower tail of `returns`. Break ties randomly."""
        ranks = np.lexsort((rng.random(len(returns)), returns)).argsort()
        max_rank = max(
            _compute_quantile(ranks[is_primary], self.compute_risk(rounds)),
            _compute_quantile(ranks, self.elite_share),
        )
        return ranks <= max_rank


def refit_distribution(old: Elliptical, contexts: Array, log_ratios: Array) -> Elliptical:
    """Take one EM step from `old` (a full fit for a Gaussian). Return `old` on degenerate data."""
    if len(np.unique(contexts, axis=0)) <= old.dimension:
        return old
    weights = np.exp(np.fmin(np.fmax(log_ratios, -_LOG_WEIGHT_LIMIT), _LOG_WEIGHT_LIMIT))
    fit_weights = weights * old.compute_fit_weights(
        np.square(old.standardise_points(contexts)).sum(axis=1)
    )
    location = fit_weights @ contexts / fit_weights.sum()
    offsets = contexts - location
    scatter = (offsets.T * fit_weights) @ offsets / weights.sum()
    if not np.ptp(contexts, axis=0).all() or not scatter.diagonal().all():
        return old
    return type(old)(location, np.linalg.cholesky(scatter + _RIDGE * np.diag(scatter.diagonal())))


def _compute_quantile(ranks: Array, fraction: float) -> int:
    return int(np.sort(ranks)[max(math.ceil(fraction * len(ranks) - 1e-9), 1) - 1])
