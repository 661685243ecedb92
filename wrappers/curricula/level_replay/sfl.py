"""Sampling for learnability (Rutherford et al., 2024)."""

import warnings
from typing import Annotated, Any, Self

import numpy as np

from gym_atlas.storage.states import (
    State,
    StateTable,
    dump_fields,
    parse_count,
    parse_fields,
    parse_nested,
    validate_array,
)
from gym_atlas.utils import validation
from gym_atlas.utils.settings import Flag, PositiveInt, Probability, Range, validate_keywords
from gym_atlas.wrappers.curricula.base import Curriculum
from gym_atlas.wrappers.records import Draws, Episodes
from gym_atlas.wrappers.replay.candidate_queue import DEFAULT_PLANNER_WORK, CandidateQueue
from gym_atlas.wrappers.replay.outcomes import RunningMeanReturn, normalise_episodes
from gym_atlas.wrappers.replay.summary import summarise_draws
from gym_atlas.wrappers.spaces import AtlasSpace, ProblemSpace

_TRIAL_RESULT_DTYPE = np.dtype([("plays", np.int64), ("wins", np.float64)])

_STORED: StateTable = {
    "counts": (("_trial_count", "_episode_count", "_round_count"), parse_count),
    "stock": ("_candidate_queue", parse_nested),
    "usual": ("_mean_return_tracker", parse_nested),
}


class SFL(Curriculum):
    """Plays each candidate several times, and replays those with a success rate nearest 0.5.

    Args:
        space: The problem space. If None, the wrapper binds its environment's.
        seed: The seed for sampling.
        capacity: The number of candidates selected per round. They replace the last selection.
        candidates: The number of candidates per round.
        trials: The number of episodes per candidate.
        replay: The fraction of episodes on selected problems.
        scouted: If True, candidates are evaluated only by a wrapper's `scout`, and non-replay
            episodes get new problems that are not scored. If False, they are the trials.
        screen: Whether new problems must have a plan. None means True for ATLAS problems.

    Attributes:
        selected: The draws that the last round selected.

    Raises:
        ValueError: If a setting is out of range, or `screen=True` without ATLAS problems.
    """

    method = "SFL"

    @validate_keywords
    def __init__(
        self,
        space: ProblemSpace | None = None,
        *,
        seed: int | None = None,
        capacity: PositiveInt = 100,
        candidates: int = 1000,
        trials: Annotated[int, Range(2)] = 4,
        replay: Probability = 0.5,
        scouted: Flag = False,
        screen: Flag | None = None,
    ) -> None:
        self.capacity = capacity
        self.candidates = validation.validate_integer("candidates", candidates, self.capacity)
        # With one trial, the score p * (1 - p) would always be 0.
        self.trials = trials
        self.replay = replay
        self.scouted = scouted
        self.screen = screen
        super().__init__(space, seed=seed)

    @classmethod
    def paper(cls, space: ProblemSpace | None = None, **changes: Any) -> Self:
        """Create an SFL with its authors' settings. Call `scout` every hundred updates.

        Args:
            space: The problem space. If None, the wrapper binds its environment's.
            **changes: Constructor arguments that override the preset.

        Returns:
            The curriculum.
        """
        sizes: dict[str, Any] = {"capacity": 1000, "candidates": 25_000, "trials": 8}
        return cls(space, **sizes | {"scouted": True, "screen": False} | changes)

    def bind(self, space: ProblemSpace) -> None:
        is_atlas = isinstance(space, AtlasSpace)
        if self.screen and not is_atlas:
            raise ValueError(f"screen needs ATLAS problems, not a {type(space).__name__}")
        super().bind(space)
        is_screened = is_atlas and self.screen is not False
        self._candidate_queue = CandidateQueue(
            space, is_screened * DEFAULT_PLANNER_WORK, is_screened, space.no_draws()
        )
        self.selected = self._round_candidates = space.no_draws()
        self._trial_results = np.zeros(0, _TRIAL_RESULT_DTYPE)
        self._trial_count = self._episode_count = self._round_count = 0
        self._mean_return_tracker = RunningMeanReturn()

    def sample(self, n: int) -> Draws:
        is_replay = self.rng.random(validation.validate_integer("n", n, 0)) < self.replay
        self.check_bound()
        replay_count = int(is_replay.sum()) if self.selected.size else 0
        non_replay_count = n - replay_count
        draws = Draws.join(
            self.selected.take(self.rng.integers(max(self.selected.size, 1), size=replay_count)),
            self._sample_new_problems(non_replay_count)
            if self.scouted
            else self.propose(non_replay_count),
        )
        return draws.take(self.rng.permutation(n))

    def propose(self, n: int) -> Draws:
        self.check_bound()
        n = validation.validate_integer("n", n, 0)
        if not self._round_candidates.size:
            draws = self._sample_new_problems(self.candidates)
            draws = draws.take(np.unique(draws.ids, return_index=True)[1])  # sorted by id
            self._round_candidates, self._trial_results, self._trial_count = (
                draws,
                np.zeros(draws.size, _TRIAL_RESULT_DTYPE),
                0,
            )
        self._trial_count += n
        trial_indices = np.arange(self._trial_count - n, self._trial_count)
        return self._round_candidates.take(
            trial_indices // self.trials % self._round_candidates.size
        )

    def update(self, episodes: Episodes) -> None:
        if not episodes.draws.size:
            return
        episodes, tracker = normalise_episodes(
            episodes, self.space, self.needs, self._mean_return_tracker
        )
        if tracker.has_success_signal and self._mean_return_tracker.lacks_success_signal:
            self._trial_results["wins"] = 0
        self._mean_return_tracker = tracker
        self._episode_count += episodes.draws.size
        if not self._round_candidates.size:
            if (
                self.scouted
                and not self._round_count
                and self._episode_count > self.candidates * self.trials
            ):
                warnings.warn(
                    "SFL(scouted=True) selects no problems until scout is called", stacklevel=2
                )
            return
        ids = self._round_candidates.ids
        rows = np.searchsorted(ids, episodes.draws.ids) % len(ids)
        is_trial = ids[rows] == episodes.draws.ids
        np.add.at(self._trial_results["plays"], rows[is_trial], 1)
        successes = episodes.successes if episodes.has_success_signal else episodes.progress
        np.add.at(self._trial_results["wins"], rows[is_trial], np.asarray(successes)[is_trial])
        if self._trial_results["plays"].sum() >= self.trials * len(ids):
            self._end_round()

    def problems(self) -> Any:
        """Return the selected problems in descending order of learnability."""
        return self.space.unpack(self.selected.problems)

    def stats(self) -> dict[str, float]:
        space = self.space
        return {"episodes": self._episode_count, "rounds": self._round_count} | summarise_draws(
            self.selected, space
        )

    def seed(self, seed: int) -> None:
        super().seed(seed)
        if self.is_bound:
            self._discard_candidates()

    def replan_problems(self) -> None:
        draws, is_active = self._candidate_queue.replan_draws(self.selected)
        self.selected = draws.take(np.flatnonzero(is_active))
        self._discard_candidates()

    def state(self) -> State:
        self.check_bound()
        return super().state() | {
            "kept": self.selected._asdict(),
            "round": self._round_candidates._asdict() | {"tallies": self._trial_results},
            **dump_fields(self, _STORED),
        }

    def restore(self, state: State) -> None:
        selected, candidates = (
            self.space.restored(state["kept"]),
            self.space.restored(state["round"]),
        )
        trial_results = validate_array(
            self._trial_results, state["round"]["tallies"], "trial results"
        )
        if len(trial_results) != candidates.size:
            raise ValueError(
                f"expected {candidates.size} saved trial results, one per candidate, "
                f"got {len(trial_results)}"
            )
        attributes = parse_fields(self, _STORED, state)
        super().restore(state)
        vars(self).update(attributes)
        self.selected, self._round_candidates, self._trial_results = (
            selected,
            candidates,
            trial_results,
        )

    def _discard_candidates(self) -> None:
        self._candidate_queue = self._candidate_queue.copy_empty()
        self._round_candidates, self._trial_results = self.space.no_draws(), self._trial_results[:0]

    def _sample_new_problems(self, n: int) -> Draws:
        return self._candidate_queue.take_exactly(n, lambda size: self.space.draw(size, self.rng))

    def _end_round(self) -> None:
        success_rates = self._trial_results["wins"] / np.maximum(self._trial_results["plays"], 1)
        order = np.lexsort(
            (self.rng.random(len(success_rates)), -success_rates * (1 - success_rates))
        )
        order = order[self._candidate_queue.passes_screening(self._round_candidates)[order]]
        selected = self._round_candidates.take(order[: self.capacity])
        selected.tickets["is_replay"] = True
        self.selected = selected
        self._round_candidates, self._trial_results = self.space.no_draws(), self._trial_results[:0]
        self._round_count += 1
