"""A queue of candidate problems, generated in batches and screened by the planner."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gym_atlas.planner import UNDECIDED
from gym_atlas.storage.states import State
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.records import NOT_PLANNED, Draws
from gym_atlas.wrappers.spaces import AtlasSpace, ProblemSpace

DEFAULT_PLANNER_WORK = 2000
"""The planner's budget per requested problem, in its units of work."""

_MIN_BATCH_SIZE = 32
_WORK_PER_CANDIDATE = 30  # the fixed cost of generating and rejecting one candidate
_REQUIRED_BUDGET_FACTOR = 20  # multiplies `planner_budget` when no replay can substitute


@dataclass
class CandidateQueue:
    """The candidates of one kind that are ready to be served.

    Attributes:
        planner_budget: The planner work allowed per requested problem; 0 disables planning.
        filters_unsolvable: Whether to drop the candidates that have no known plan.
        draws: The queued candidates.
        remaining_budget: The unused planner work. A batch may make it negative.
        has_undecided: Whether the last `take_up_to` dropped a candidate that may be solvable.
    """

    space: ProblemSpace
    planner_budget: int
    filters_unsolvable: bool
    draws: Draws
    remaining_budget: int = 0
    has_undecided: bool = False

    def take_up_to(
        self, n: int, generate_draws: Callable[[int], Draws], is_required: bool = False
    ) -> Draws:
        """Return `n` candidates, or fewer if `generate_draws` or the budget is exhausted."""
        added_budget = self.planner_budget * (
            max(n, _MIN_BATCH_SIZE) * _REQUIRED_BUDGET_FACTOR if is_required else n
        )
        self.remaining_budget = (
            min(self.remaining_budget, _MIN_BATCH_SIZE * self.planner_budget) + added_budget
        )
        batches, size, self.has_undecided = [self.draws], self.draws.size, False
        while size < n and (self.remaining_budget > 0 or not self.filters_unsolvable):
            batch = generate_draws(max(n - size, _MIN_BATCH_SIZE))
            if not batch.size:
                break
            batches.append(self._screen_batch(batch))
            size += batches[-1].size
        draws = Draws.join(*batches)
        self.draws = draws.cut(n)
        return draws.cut(0, n)

    def take_exactly(self, n: int, generate_draws: Callable[[int], Draws]) -> Draws:
        """Return `n` candidates, with repeats if the budget is exhausted.

        If no candidate passes screening, warn and return unscreened ones.
        """
        draws = self.take_up_to(n, generate_draws, is_required=True)
        if draws.size or not n:
            return draws.take(np.arange(n) % max(draws.size, 1))
        if self.has_undecided:
            cause = "the planner's budget ran out before it found a solvable problem"
            advice = "raise planner_work, or choose easier problems"
        else:
            cause = f"every problem drawn was proved unsolvable within {self._step_limit} steps"
            advice = "raise max_episode_steps, choose other problems, or pass screen=False"
        message = f"{cause}, so unscreened ones are served meanwhile, and not kept: {advice}"
        warnings.warn(message, stacklevel=2)
        return generate_draws(n)

    def passes_screening(self, draws: Draws) -> Array:
        """Return a mask of the draws that have a plan within the step limit, or need none."""
        if not self.filters_unsolvable:
            return np.ones(draws.size, np.bool_)
        lengths = draws.tickets["plan_length"]
        return np.asarray((lengths > 0) & (lengths <= self._step_limit))

    def replan_draws(self, draws: Draws) -> tuple[Draws, Array]:
        """Return a copy of `draws` with plans for the current space, and `passes_screening`."""
        draws = draws.take(np.arange(draws.size))
        lengths = draws.tickets["plan_length"]
        old_lengths, lengths[:] = lengths.copy(), NOT_PLANNED
        self._compute_missing_plans(draws)
        if self.planner_budget:  # a pool's plans were found with a larger budget
            is_valid = (lengths == UNDECIDED) & (old_lengths <= self._step_limit)
            is_valid &= old_lengths > 0
            lengths[is_valid] = old_lengths[is_valid]
        return draws, self.passes_screening(draws)

    @property
    def _step_limit(self) -> int:
        assert isinstance(self.space, AtlasSpace)
        return self.space.rules.max_steps

    def fill_missing_plans(self, draws: Draws) -> Draws:
        """Compute the missing plan lengths in place, regardless of `remaining_budget`."""
        self._compute_missing_plans(draws)
        return draws

    def copy_empty(self) -> "CandidateQueue":
        """Return a queue with the same settings, and no candidates or remaining budget."""
        return replace(self, draws=self.space.no_draws(), remaining_budget=0)

    def state(self) -> State:
        """Return the queued candidates and the remaining budget."""
        return self.draws._asdict() | {"credit": self.remaining_budget}

    def restored(self, state: State) -> "CandidateQueue":
        """Return a copy of this queue with the saved `state`."""
        draws = self.fill_missing_plans(self.space.restored(state))
        return replace(self, draws=draws, remaining_budget=int(state["credit"]))

    def _screen_batch(self, batch: Draws) -> Draws:
        work = self._compute_missing_plans(batch)
        if not self.filters_unsolvable:
            return batch
        self.remaining_budget -= work + _WORK_PER_CANDIDATE * batch.size
        self.has_undecided |= bool((batch.tickets["plan_length"] == UNDECIDED).any())
        return batch.take(np.flatnonzero(self.passes_screening(batch)))

    def _compute_missing_plans(self, draws: Draws) -> int:
        """Fill in the missing plan lengths, and return the planner work used."""
        if not self.planner_budget or not isinstance(self.space, AtlasSpace):
            return 0
        (rows,) = (draws.tickets["plan_length"] == NOT_PLANNED).nonzero()
        draws.tickets["plan_length"][rows], work = self.space.plan_problems(
            draws.problems.take(rows)
        )
        return work
