"""The base class of SPDL, RACGEN and CEM, which update distributions after each round."""

import math

import numpy as np

from gym_atlas.storage.states import (
    State,
    StateTable,
    dump_fields,
    parse_count,
    parse_fields,
    parse_finite,
    parse_flag,
    parse_nested,
    validate_array,
)
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula.contextual.base import ContextCurriculum
from gym_atlas.wrappers.curricula.contextual.self_paced.cross_entropy import (
    CrossEntropyConfig,
    refit_distribution,
)
from gym_atlas.wrappers.curricula.contextual.self_paced.distribution_history import (
    DistributionHistory,
    TruncatedDistribution,
    UniformDistribution,
    approximate_distribution,
    get_family,
)
from gym_atlas.wrappers.curricula.contextual.self_paced.objectives import MeanReturnEstimator
from gym_atlas.wrappers.curricula.contextual.self_paced.pacing import (
    SelfPacedConfig,
    SelfPacedOptimiser,
)
from gym_atlas.wrappers.records import Draws, Episodes, concatenate_records, validate_per_episode
from gym_atlas.wrappers.spaces import ProblemSpace

_MAX_PENDING_ROUNDS = 100  # caps the pending episodes, in multiples of the round size

_STORED: StateTable = {
    "primary": ("primary", parse_nested),
    "auxiliary": ("auxiliary", parse_nested),
    "waiting": ("_pending_episodes", validate_array),
    "earlier": ("_previous_episodes", validate_array),
    "drawn": ("_sample_count", parse_count),
    "episodes": ("_episode_count", parse_count),
    "rounds": ("_round_count", parse_count),
    "return": ("_mean_return", parse_finite),
    "threshold_reached": ("_has_reached_threshold", parse_flag),
}


class ParametricCurriculum(ContextCurriculum):
    """Samples from a primary distribution and, optionally, an auxiliary distribution.

    A draw's metadata identifies its source: `is_replay` marks the auxiliary distribution, and
    `generation` is the number of updates that the source had received.

    Args:
        self_paced_config: The update of the primary distribution. None fixes it at the target.
        cross_entropy_config: The update of the auxiliary distribution toward the lowest
            returns. None disables that distribution.

    Attributes:
        primary, auxiliary: The distribution histories. For a distribution that is updated,
            `latest` is its current value.
    """

    def __init__(
        self,
        space: ProblemSpace | None,
        self_paced_config: SelfPacedConfig | None,
        cross_entropy_config: CrossEntropyConfig | None,
        *,
        family: str,
        episodes: int,
        discount: float,
        seed: int | None,
    ) -> None:
        self.self_paced_config, self.cross_entropy_config = self_paced_config, cross_entropy_config
        self.family = get_family(family)
        self._primary_episodes = validation.validate_integer("episodes", episodes, 2)
        self._auxiliary_episodes = (
            cross_entropy_config.auxiliary_episodes if cross_entropy_config else 0
        )
        self._round_size = self._primary_episodes + self._auxiliary_episodes
        super().__init__(space, discount=discount, seed=seed)

    def bind(self, space: ProblemSpace) -> None:
        super().bind(space)
        box = self.space
        self._optimiser = (
            SelfPacedOptimiser(self.self_paced_config, box) if self.self_paced_config else None
        )
        start = (box.initial if self.self_paced_config else box.target) or UniformDistribution(box)
        initial_distribution = approximate_distribution(start, self.family, box)
        self._fixed_primary = None if self.self_paced_config else TruncatedDistribution(start, box)
        self.primary, self.auxiliary = (
            DistributionHistory(box, initial_distribution),
            DistributionHistory(box, initial_distribution),
        )
        self._record_dtype = np.dtype(
            [
                ("context", np.float64, (box.dimension,)),
                ("return", np.float64),
                ("generation", np.int64),
                ("is_auxiliary", np.bool_),
            ]
        )
        self._pending_episodes = self._previous_episodes = np.zeros(0, self._record_dtype)
        self._episodes_needed = 0  # a lower bound on the further episodes before a round can end
        self._sample_count = self._episode_count = self._round_count = 0
        self._mean_return = 0.0
        self._has_reached_threshold = False

    def seed(self, seed: int) -> None:
        super().seed(seed)
        self._sample_count = 0

    def sample(self, n: int) -> Draws:
        space, n = self.space, validation.validate_integer("n", n, 0)
        phases = np.arange(self._sample_count, self._sample_count + n) * self._auxiliary_episodes
        is_auxiliary = phases % self._round_size >= self._primary_episodes  # evenly spread
        self._sample_count = (self._sample_count + n) % self._round_size
        contexts = np.empty((n, space.dimension))
        for rows, source in (
            (~is_auxiliary, self._current_primary),
            (is_auxiliary, self.auxiliary.truncated),
        ):
            if count := int(np.count_nonzero(rows)):
                contexts[rows] = space.sample_inside(source.distribution, count, self.rng)
        draws = space.draws_of(contexts)
        draws.tickets["is_replay"] = is_auxiliary
        draws.tickets["generation"] = np.where(
            is_auxiliary, self.auxiliary.generation, self.primary.generation
        )
        return draws

    def update(self, episodes: Episodes) -> None:
        returns, metadata = self.returns(episodes), episodes.draws.tickets
        records = np.empty(len(returns), self._record_dtype)
        records["context"], records["return"] = episodes.draws.problems, returns
        records["generation"], records["is_auxiliary"] = (
            metadata["generation"],
            metadata["is_replay"],
        )
        self._pending_episodes = concatenate_records(
            [self._pending_episodes[-_MAX_PENDING_ROUNDS * self._round_size :], records]
        )
        self._episode_count += len(records)
        self._episodes_needed -= len(records)
        if self._episodes_needed <= 0 and len(records):
            self._try_end_round()

    def stats(self) -> dict[str, float]:
        self.check_bound()
        metrics = {
            "episodes": self._episode_count,
            "rounds": self._round_count,
            "return": self._mean_return,
        }
        if self.self_paced_config:
            metrics["threshold_reached"] = float(self._has_reached_threshold)
            metrics |= self.primary.stats("")
        if self.cross_entropy_config:
            metrics["risk"] = self.cross_entropy_config.compute_risk(self._round_count)
            metrics |= self.auxiliary.stats("auxiliary/")
        return metrics

    def state(self) -> State:
        self.check_bound()
        return super().state() | dump_fields(self, _STORED)

    def restore(self, state: State) -> None:
        attributes = parse_fields(self, _STORED, state)
        for records in (state["waiting"], state["earlier"]):
            self.space.checked(records["context"])
            validate_per_episode("the saved returns", records["return"], len(records))
        super().restore(state)
        vars(self).update(attributes)
        self._episodes_needed = 0

    @property
    def _current_primary(self) -> TruncatedDistribution:
        """The current primary distribution, truncated to the box."""
        return self._fixed_primary or self.primary.truncated

    def _try_end_round(self) -> None:
        """End the round if there are enough effective episodes for the current distribution.

        A delayed episode is weighted by its importance ratio, capped at 1. So with any number of
        environments, the distribution cannot move far beyond the contexts that were played.
        """
        records = self._pending_episodes
        is_auxiliary, log_ratios = records["is_auxiliary"], self._compute_log_ratios(records)
        is_primary = ~is_auxiliary & (log_ratios > -np.inf)
        effective_count = np.exp(np.minimum(log_ratios[is_primary], 0)).sum()
        self._episodes_needed = max(
            math.ceil(self._primary_episodes - effective_count - 1e-9), 0
        ) + max(self._auxiliary_episodes - int(is_auxiliary.sum()), 0)
        if self._episodes_needed:
            return

        window_records = self._update_primary(records[is_primary])
        if self.cross_entropy_config:
            rows = self.cross_entropy_config.select_elites(
                records["return"], is_primary, self._round_count, self.rng
            )
            elites = records["context"][rows]
            self.auxiliary.append_distribution(
                refit_distribution(self.auxiliary.latest, elites, log_ratios[rows])
            )
        # Assign last and in one statement, so that an interrupted round counts no episode twice.
        self._previous_episodes, self._pending_episodes, self._episodes_needed = (
            window_records,
            records[:0],
            self._round_size,
        )
        self._round_count += 1

    def _compute_log_ratios(self, records: Array) -> Array:
        """Return the log density ratio of the current primary to each episode's source."""
        log_ratios = np.zeros(len(records))
        for history, rows, has_moved in (
            (self.primary, ~records["is_auxiliary"], self.primary.generation > 0),
            (self.auxiliary, records["is_auxiliary"], True),
        ):
            if has_moved and rows.any():
                contexts, generations = records["context"][rows], records["generation"][rows]
                log_ratios[rows] = history.compute_log_ratios(
                    self._current_primary, contexts, generations
                )
        return log_ratios

    def _update_primary(self, new_records: Array) -> Array:
        """Update the primary distribution, and return the records for the next round's window."""
        window = self.self_paced_config.window if self.self_paced_config else 0
        records = concatenate_records([self._previous_episodes, new_records])[
            -max(window, len(new_records)) :
        ]
        old = self.primary.latest
        returns = MeanReturnEstimator(
            old, records["context"], records["return"], self._compute_log_ratios(records)
        )
        self._mean_return = returns.mean
        if self._optimiser:
            self._has_reached_threshold |= returns.mean >= self._optimiser.settings.threshold
            new = self._optimiser.step(old, returns, self._has_reached_threshold, self.rng)
            self.primary.append_distribution(new)
        return records[max(len(records) - window, 0) :]
