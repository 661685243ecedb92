"""Score functions, which give each played problem a replay priority.

A score function takes `Episodes` and the `HISTORY_DTYPE` records of their problems, which already
include those episodes. It returns one number per episode. Its optional `needs` attribute names the
per-step arrays that it reads.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gym_atlas.utils.jit import Array, kernel
from gym_atlas.utils.settings import Probability, validate_settings
from gym_atlas.wrappers.records import Episodes
from gym_atlas.wrappers.replay.outcomes import get_comparable_returns

type Score = Callable[[Episodes, Array], Any]

_PRIOR_EPISODE_COUNT = 1.0  # half successes; without a prior, a single episode would always score 0


def learnability(episodes: Episodes, history: Array) -> Array:
    """Return the posterior mean of `p * (1 - p)`, where `p` is the problem's success rate.

    Without a success signal, `p` is how often the return exceeds the running mean return.

    Args:
        episodes: The `n` finished episodes.
        history: The `HISTORY_DTYPE` record of each episode's problem.

    Returns:
        The float64 scores, of shape `(n,)`.
    """
    field = "successes" if getattr(episodes, "has_success_signal", True) else "progress"
    return _compute_expected_variance(history[field], history["plays"])


def progress(episodes: Episodes, history: Array) -> Array:
    """Compute `learnability`, with progress through the reward machine as a fractional success.

    Args:
        episodes: The completed episodes. Unused.
        history: The history record of each episode's problem.

    Returns:
        One score per episode.
    """
    return _compute_expected_variance(history["progress"], history["plays"])


def _compute_expected_variance(success_counts: Array, episode_counts: Array) -> Array:
    success_counts, episode_counts = (
        success_counts + _PRIOR_EPISODE_COUNT / 2,
        episode_counts + _PRIOR_EPISODE_COUNT,
    )
    return np.asarray(
        success_counts * (episode_counts - success_counts) / (episode_counts * (episode_counts + 1))
    )


@dataclass(frozen=True)
class PlannerRegret:
    """The plan's discounted return minus the agent's, with a reward of 1 for acceptance.

    A problem without a plan scores 0.

    Attributes:
        discount: The discount factor, from 0 to 1.
        patience: A decay factor, from 0 to 1. Until a problem is first solved, each episode after
            the first multiplies its score by this.
    """

    discount: Probability = 0.99
    patience: Probability = 1.0
    needs = frozenset({"plans"})

    def __post_init__(self) -> None:
        validate_settings(PlannerRegret, vars(self))

    def __call__(self, episodes: Episodes, history: Array) -> Array:
        plan_lengths = episodes.draws.tickets["plan_length"]
        plan_returns = (plan_lengths > 0) * self.discount ** np.maximum(plan_lengths - 1, 0)
        agent_returns = episodes.successes * self.discount ** (episodes.lengths - 1)
        failed_retry_counts = np.where(history["successes"] > 0, 0, history["plays"] - 1)
        return np.asarray(
            np.maximum(plan_returns - agent_returns, 0) * self.patience**failed_retry_counts
        )


@dataclass(frozen=True)
class MaxMC:
    """The problem's best return so far, minus the episode's mean predicted return.

    A step's predicted return is its value plus the rewards before it. If only the last step is
    rewarded, that equals the value, as in the published formula.
    """

    needs = frozenset({"values"})

    def __call__(self, episodes: Episodes, history: Array) -> Array:
        mean_values = np.asarray(episodes.values).sum(1, dtype=np.float64) / episodes.lengths
        if episodes.env_rewards is None:  # not from a wrapper, so the caller chose the units
            return np.asarray(history["best_return"] - mean_values)
        rewards = np.asarray(episodes.rewards)
        # The reward of step t is still to come at t + 1 steps.
        mean_remaining = rewards @ np.arange(1.0, rewards.shape[1] + 1) / episodes.lengths
        # The best return is kept in the environment's units, since a normaliser's units drift.
        shortfall = history["best_return"] - get_comparable_returns(episodes)
        return np.asarray(episodes.reward_scale * shortfall + mean_remaining - mean_values)


@dataclass(frozen=True)
class _TDErrorScore:
    """Base class of the scores that are computed from the critic's temporal-difference errors.

    Attributes:
        discount: The discount factor. Use the agent's.
        gae_lambda: The GAE lambda. Use the agent's.
    """

    discount: Probability = 0.99
    gae_lambda: Probability = 0.95
    needs = frozenset({"rewards", "values"})

    def __post_init__(self) -> None:
        validate_settings(_TDErrorScore, vars(self))

    def compute_td_errors(self, episodes: Episodes) -> Array:
        """Return the TD errors. A truncated episode bootstraps from its last value."""
        values = np.asarray(episodes.values, np.float64)
        last_indices = np.arange(len(values)), episodes.lengths - 1
        next_values = np.roll(values, -1, axis=1)
        next_values[:, -1] = 0
        next_values[last_indices] = np.where(
            np.asarray(episodes.terminated), 0, values[last_indices]
        )
        return np.ascontiguousarray(
            np.asarray(episodes.rewards) + self.discount * next_values - values
        )

    def compute_advantages(self, episodes: Episodes) -> Array:
        """Return the generalised advantage estimates, of shape `(n, max_length)`."""
        advantages = self.compute_td_errors(episodes)
        _accumulate_backwards(advantages, self.discount * self.gae_lambda)
        return advantages


class PositiveValueLoss(_TDErrorScore):
    """The episode's mean of `max(advantage, 0)`."""

    def __call__(self, episodes: Episodes, history: Array) -> Array:
        return np.asarray(self.compute_advantages(episodes).clip(min=0).sum(1) / episodes.lengths)


class L1ValueLoss(_TDErrorScore):
    """The episode's mean absolute advantage."""

    def __call__(self, episodes: Episodes, history: Array) -> Array:
        return np.asarray(np.abs(self.compute_advantages(episodes)).sum(1) / episodes.lengths)


class MNA(_TDErrorScore):
    """Maximised negative advantage (Mead et al., 2025), averaged over the episode's steps.

    A problem that is known never to have been solved scores 0.
    """

    def __call__(self, episodes: Episodes, history: Array) -> Array:
        errors, totals = self.compute_td_errors(episodes), np.zeros(len(history))
        is_scored = (history["successes"] > 0) | (not episodes.has_success_signal)
        lengths = np.where(is_scored, episodes.lengths, 0).astype(np.int64)
        _sum_negative_advantages(
            errors, lengths, float(self.discount), float(self.gae_lambda), totals
        )
        return np.asarray(totals / episodes.lengths)


@kernel
def _accumulate_backwards(rows: Array, decay: float) -> None:
    for row in range(len(rows)):
        for step in range(rows.shape[1] - 2, -1, -1):
            rows[row, step] += decay * rows[row, step + 1]


@kernel
def _sum_negative_advantages(
    errors: Array, lengths: Array, discount: float, gae_lambda: float, totals: Array
) -> None:
    for row, length in enumerate(lengths):
        for start in range(length):
            shortfall, discount_factor, weight = 0.0, 1.0, 1.0
            for step in range(start, length):
                shortfall = min(0.0, shortfall + discount_factor * errors[row, step])
                totals[row] -= (1 - gae_lambda) * weight * shortfall
                discount_factor, weight = discount_factor * discount, weight * gae_lambda
            totals[row] -= weight * shortfall


SCORES: dict[str, Score] = {
    "learnability": learnability,
    "progress": progress,
    "regret": PlannerRegret(),
    "fading_regret": PlannerRegret(patience=0.9),
    "max_mc": MaxMC(),
    "positive_value_loss": PositiveValueLoss(),
    "l1_value_loss": L1ValueLoss(),
    "mna": MNA(),
}
