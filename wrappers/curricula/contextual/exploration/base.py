"""The base class of ALP-GMM, GoalGAN and VDS."""

from abc import abstractmethod

import numpy as np

from gym_atlas.storage.states import (
    State,
    StateTable,
    dump_fields,
    parse_count,
    parse_fields,
    validate_array,
)
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.curricula.contextual.base import ContextCurriculum
from gym_atlas.wrappers.records import Draws, Episodes, validate_per_episode
from gym_atlas.wrappers.spaces import ProblemSpace

_MIN_BATCH_SIZE = 256

_STORED: StateTable = {
    "counts": (("_batch_index", "_episode_count", "_fits", "_steps_since_fit"), parse_count)
}


class ExplorationCurriculum(ContextCurriculum):
    """Explores the whole box with a periodically fitted model, and ignores the space's `target`.

    It prefetches contexts in batches, since one model call costs the same for one as for hundreds.
    """

    def bind(self, space: ProblemSpace) -> None:
        super().bind(space)
        self._batch, self._batch_index = space.no_draws(), 0
        self._episode_count = self._fits = self._steps_since_fit = 0

    @abstractmethod
    def _sample_batch(self, n: int) -> Draws:
        """Return `n` draws or more."""

    def sample(self, n: int) -> Draws:
        n = validation.validate_integer("n", n, 0)
        self.check_bound()
        if self._batch_index + n > self._batch.size:
            new_draws = self._sample_batch(max(n, _MIN_BATCH_SIZE))
            self._batch, self._batch_index = (
                Draws.join(self._batch.cut(self._batch_index), new_draws),
                0,
            )
        self._batch_index += n
        return self._batch.cut(self._batch_index - n, self._batch_index)

    def seed(self, seed: int) -> None:
        super().seed(seed)
        if self.is_bound:
            self._batch_index = self._batch.size

    def stats(self) -> dict[str, float]:
        context_stats = self.space.describe(self._batch.problems)
        return {"episodes": self._episode_count, "fits": self._fits} | context_stats

    def state(self) -> State:
        self.check_bound()
        return super().state() | {"lot": self._batch._asdict()} | dump_fields(self, _STORED)

    def restore(self, state: State) -> None:
        attributes = parse_fields(self, _STORED, state)
        batch = self.space.restored(state["lot"])
        validation.validate_integer("the saved batch index", state["counts"][0], 0, batch.size)
        super().restore(state)
        vars(self).update(attributes)
        self._batch = batch

    def _count_episodes(self, episodes: Episodes) -> None:
        lengths = validate_per_episode("lengths", episodes.lengths, episodes.draws.size)
        self._steps_since_fit += int(lengths.sum())
        self._episode_count += episodes.draws.size

    def _record_fit(self) -> None:
        """Count a fit, and discard the contexts that were prefetched from the previous model."""
        self._batch_index, self._steps_since_fit = self._batch.size, 0
        self._fits += 1


def validate_finite_array(example: Array, saved: Array, name: str) -> Array:
    """Return a copy of `saved`, or raise unless it is finite and its rows match `example`."""
    array = validate_array(example, saved, name)
    if not np.isfinite(array).all():
        raise ValueError(f"the saved {name} are not finite")
    return array
