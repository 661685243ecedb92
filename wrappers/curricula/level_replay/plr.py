"""Prioritised level replay (Jiang et al., 2021), with optional mutation and hindsight."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from gym_atlas.storage.states import State, validate_array
from gym_atlas.utils import validation
from gym_atlas.wrappers.curricula.base import Curriculum, validate_space
from gym_atlas.wrappers.curricula.level_replay.settings import ReplaySettings
from gym_atlas.wrappers.records import Draws, Episodes, validate_per_episode
from gym_atlas.wrappers.replay.buffer import HISTORY_DTYPE, LevelBuffer
from gym_atlas.wrappers.replay.candidate_queue import CandidateQueue
from gym_atlas.wrappers.replay.hindsight import HindsightBuffer
from gym_atlas.wrappers.replay.outcomes import (
    RunningMeanReturn,
    get_comparable_returns,
    normalise_episodes,
)
from gym_atlas.wrappers.replay.summary import summarise_draws
from gym_atlas.wrappers.scores import Score
from gym_atlas.wrappers.spaces import AtlasSpace, ProblemSpace

_CANDIDATE_KINDS = ("new", "mutated", "relabeled")


class PLR(Curriculum):
    """Replays the highest-scoring problems, and plays candidates in the remaining episodes.

    >>> curriculum = PLR(AtlasSpace(), capacity=100, seed=0)
    >>> draws = curriculum.sample(3)
    >>> curriculum.update(Episodes(draws, returns=[0, 1, 0], lengths=[512, 40, 512]))
    >>> curriculum.stats()["size"]
    3

    Args:
        space: The problem space. If None, the wrapper binds its environment's.
        seed: The seed for sampling.
        **settings: Fields of `ReplaySettings`.

    Attributes:
        buffer: The scored problems.
        hindsight_buffer: The most recent episodes if `hindsight` is above 0, otherwise None.

    Raises:
        ValueError: If a setting is unknown, out of range, or not supported by `space`.
    """

    buffer: LevelBuffer
    hindsight_buffer: HindsightBuffer | None
    _score_function: Score
    _candidate_queues: dict[str, CandidateQueue]
    _mean_return_tracker: RunningMeanReturn

    method = "PLR"
    defaults: ClassVar[dict[str, Any]] = {}
    paper_settings: ClassVar[dict[str, Any]] = {
        "score": "max_mc",
        "capacity": 50_000,
        "warm_up": 25_000,
        "replay": 0.5,
        "temperature": 1.0,
        "staleness": 0.1,
        "robust": True,
        "screen": False,
    }

    def __init__(
        self, space: ProblemSpace | None = None, *, seed: int | None = None, **settings: Any
    ) -> None:
        self.settings = ReplaySettings().replace_fields(**self.defaults | settings)
        super().__init__(space, seed=seed)

    @classmethod
    def paper(cls, space: ProblemSpace | None = None, **changes: Any) -> Self:
        """Create a PLR with the ATLAS paper's settings. The agent must call `report_values`.

        Args:
            space: The problem space. If None, the wrapper binds its environment's.
            **changes: Constructor arguments that override the preset.

        Returns:
            The curriculum.
        """
        return cls(space, **cls.paper_settings | changes)

    def sample(self, n: int) -> Draws:
        self._check_ready()
        n, settings = validation.validate_integer("n", n, 0), self.settings
        if self.buffer.episodes < settings.warm_up or not len(self.buffer):
            return self._mark_as_candidates(
                self._candidate_queues["new"].take_exactly(n, self._create_new_draws)
            )
        draws = self.buffer.sample_entries(n, self.rng)
        (rows,) = (self.rng.random(n) >= settings.replay).nonzero()
        if len(rows):
            candidates = self._take_candidates(len(rows))
            draws.put(rows[: candidates.size], candidates)  # replays make up any shortfall
        return draws

    def propose(self, n: int) -> Draws:
        self._check_ready()
        draws = self._take_candidates(validation.validate_integer("n", n, 0))
        remainder = self._candidate_queues["new"].take_exactly(
            n - draws.size, self._create_new_draws
        )
        return Draws.join(draws, self._mark_as_candidates(remainder))

    def update(self, episodes: Episodes) -> None:
        if not episodes.draws.size:
            return
        episodes, tracker = normalise_episodes(
            episodes, self.space, self.needs, self._mean_return_tracker
        )
        if self.settings.solved_only:
            tracker.require_success_signal("solved_only=True")
        if tracker.has_success_signal and self._mean_return_tracker.lacks_success_signal:
            self.buffer.clear_outcomes()
        draws, returns = episodes.draws, get_comparable_returns(episodes)
        successes, progress = np.asarray(episodes.successes), np.asarray(episodes.progress)
        history = self.buffer.preview_history(draws.ids, returns, successes, progress)
        scores = validate_per_episode("scores", self._score_function(episodes, history), draws.size)

        self._mean_return_tracker = tracker
        is_admissible = (successes > 0) | (not self.settings.solved_only)
        is_admissible &= self._candidate_queues["new"].passes_screening(draws)
        self.buffer.record_episodes(draws, scores, returns, successes, progress, is_admissible)
        if self.hindsight_buffer is not None:
            self.hindsight_buffer.add_episodes(episodes)

    def problems(self) -> Any:
        """Return the buffer's problems in descending order of score, unpacked by the space."""
        space, order = self.space, np.argsort(-self.buffer.history["score"], kind="stable")
        return space.unpack(self.buffer.entries.problems[order])

    def stats(self) -> dict[str, float]:
        space, history = self.space, self.buffer.history
        solved = float((history["successes"] > 0).sum() / max(len(history), 1))
        return {
            "episodes": self.buffer.episodes,
            "score": float(history["score"].sum() / max(len(history), 1)),
            "solved": math.nan if self._mean_return_tracker.lacks_success_signal else solved,
        } | summarise_draws(self.buffer.entries, space)

    def seed(self, seed: int) -> None:
        super().seed(seed)
        if self.is_bound:
            self._candidate_queues = {
                kind: queue.copy_empty() for kind, queue in self._candidate_queues.items()
            }

    def replan_problems(self) -> None:
        settings = self.settings
        buffer = self._create_buffer(self.space, settings)
        buffer.filter_entries(self.buffer, self._candidate_queues["new"].replan_draws)
        generator = self.space.simplest() if settings.from_scratch else self.space
        queues = {kind: queue.copy_empty() for kind, queue in self._candidate_queues.items()}
        self.buffer, self._candidate_queues, self._generator = buffer, queues, generator

    def bind(self, space: ProblemSpace) -> None:
        self.apply_settings(space, self.settings)

    def apply_settings(self, space: ProblemSpace, settings: ReplaySettings) -> None:
        """Replace the settings, as stacked wrappers do. Any wrapper must then be reattached."""
        space = validate_space(space)
        needs = settings.resolve_needs(space)
        generator = space.simplest() if settings.from_scratch else space
        buffer = self._create_buffer(space, settings)
        if self.is_bound and self.buffer.episodes:
            if space is not self.space:
                raise ValueError("this curriculum has already been used on another space")
            buffer.restore(self.buffer.entries, self.buffer.history, self.buffer.episodes)
            buffer.suspended = self.buffer.suspended
        else:
            self._mean_return_tracker, self.hindsight_buffer = RunningMeanReturn(), None

        super().bind(space)
        self.settings, self.needs, self.buffer = settings, needs, buffer
        self._has_checked_settings = False
        self._score_function, self._generator = settings.get_score_function(space), generator
        is_screened = isinstance(space, AtlasSpace) and settings.screen is not False
        planner_budget = settings.planner_work if is_screened or "plans" in needs else 0
        self._candidate_queues = {
            kind: CandidateQueue(space, planner_budget, is_screened, space.no_draws())
            for kind in _CANDIDATE_KINDS
        }
        if not settings.hindsight:
            self.hindsight_buffer = None
        elif self.hindsight_buffer is None and isinstance(space, AtlasSpace):
            self.hindsight_buffer = HindsightBuffer(space, settings.recent_episodes)

    def state(self) -> State:
        self.check_bound()
        queues = {kind: self._candidate_queues[kind].state() for kind in _CANDIDATE_KINDS}
        buffer = self.buffer
        return super().state() | {
            "buffer": buffer.entries._asdict() | {"history": buffer.history},
            "suspended_entries": buffer.get_suspended_state(),
            "episodes": buffer.episodes,
            "stocks": queues,
            "usual": self._mean_return_tracker.state(),
            "recent": {} if self.hindsight_buffer is None else self.hindsight_buffer.state(),
        }

    def restore(self, state: State) -> None:
        space, settings, hindsight_buffer = self.space, self.settings, self.hindsight_buffer
        buffer = self._create_buffer(space, settings)
        history = validate_array(
            np.zeros(0, HISTORY_DTYPE), state["buffer"]["history"], "histories"
        )
        entries = self._candidate_queues["new"].fill_missing_plans(space.restored(state["buffer"]))
        buffer.restore(entries, history, int(state["episodes"]))
        buffer.restore_suspended(state.get("suspended_entries"), space)
        queues = {
            kind: self._candidate_queues[kind].restored(state["stocks"][kind])
            for kind in _CANDIDATE_KINDS
        }
        tracker = self._mean_return_tracker.restored(state["usual"])
        if hindsight_buffer is not None and state.get("recent"):
            hindsight_buffer = hindsight_buffer.restored(state["recent"])
        super().restore(state)
        self.buffer, self._candidate_queues, self._mean_return_tracker, self.hindsight_buffer = (
            buffer,
            queues,
            tracker,
            hindsight_buffer,
        )

    def _check_ready(self) -> None:
        space = self.space
        if not self._has_checked_settings:
            self.settings.check_effective(space)
            self._has_checked_settings = True

    @staticmethod
    def _create_buffer(space: ProblemSpace, settings: ReplaySettings) -> LevelBuffer:
        return LevelBuffer(
            space.example, settings.capacity, settings.temperature, settings.staleness
        )

    def _take_candidates(self, n: int) -> Draws:
        """Return up to `n` candidates, split by kind according to `hindsight` and `mutation`."""
        relabeled_count = self.rng.binomial(n, self.settings.hindsight)
        mutated_count = self.rng.binomial(n - relabeled_count, self.settings.mutation)
        requests = (
            ("new", n - relabeled_count - mutated_count, self._create_new_draws),
            ("mutated", mutated_count, self._create_mutated_draws),
            ("relabeled", relabeled_count, self._create_relabeled_draws),
        )
        batches = [
            self._candidate_queues[kind].take_up_to(count, create_draws)
            for kind, count, create_draws in requests
            if count
        ]
        return self._mark_as_candidates(Draws.join(*batches or [self.space.no_draws()]))

    def _mark_as_candidates(self, draws: Draws) -> Draws:
        if self.settings.robust:
            draws.tickets["train"] = False
        return draws

    def _create_new_draws(self, n: int) -> Draws:
        return self._generator.draw(n, self.rng)

    def _create_mutated_draws(self, n: int) -> Draws:
        if not len(self.buffer):
            return self.space.no_draws()
        parents = self.buffer.sample_entries(n, self.rng)
        # Otherwise unsolved children keep being mutated, until the agent solves no buffer entry.
        if self.settings.solved_parents:
            field = "successes" if self._mean_return_tracker.has_success_signal else "progress"
            is_solved = self.buffer.get_history(parents.ids)[field] > 0
            parents = parents.take(np.flatnonzero(is_solved | (parents.tickets["generation"] == 0)))
        children, edits = self.space.edit_problems(
            parents.problems, self.settings.get_edit_settings(), self.rng
        )
        return self.space.create_child_draws(parents, children, edits)

    def _create_relabeled_draws(self, n: int) -> Draws:
        assert self.hindsight_buffer is not None
        draws = self.hindsight_buffer.create_problems(n, self.settings.hindsight_edits, self.rng)
        if not self.settings.edit_relabeled:
            return draws
        children, edits = self.space.edit_problems(
            draws.problems, self.settings.get_edit_settings(), self.rng
        )
        draws.tickets["id"] = self.space.compute_ids(children)
        draws.tickets["edits"][:, 1:] = edits[:, :-1]  # after the hindsight edit
        return Draws(children, draws.tickets)
