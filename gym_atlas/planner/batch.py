"""`Planner`, the facade over the planner's kernel, for batches of packed problems."""

import reprlib
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gym_atlas.engine.state import EngineConfig
from gym_atlas.engine.step_limit import validate_step_limit
from gym_atlas.levels.defaults import DEFAULT_MAX_STEPS
from gym_atlas.planner.solver import (
    AT_RESET,
    BAD_ROW,
    JOB_DTYPE,
    NO_PLAN,
    TOO_MANY_STATES,
    UNDECIDED,
    PlannerScratch,
    solve_rows,
)
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array, bind_kernel

STATUS_NAMES = ("solved", "unsolvable", "unknown")
SOLVED, UNSOLVABLE, UNKNOWN = range(len(STATUS_NAMES))
NO_ACTION = -1

DEFAULT_BUDGET = 500_000
MAX_BUDGET = 100_000_000

_BUFFERED_ACTIONS = 2**16


class Plans(NamedTuple):
    """The planner's results, with one row per problem.

    Attributes:
        status: `(problems,)` int8: SOLVED, UNSOLVABLE or UNKNOWN.
        lengths: `(problems,)` int64 plan lengths; -1 where unsolvable and -2 where unknown.
        actions: `(problems, longest plan)` int8, padded with -1.
        work: `(problems,)` int64: the units of the budget that were spent.
    """

    status: Array
    lengths: Array
    actions: Array
    work: Array


class Planner:
    """Solves packed problems. A result never depends on other rows or on earlier calls.

    Args:
        limits: The size limits of the problems to solve. None means the default `Limits()`.
        rules: An engine's configuration, of which only the view size and the step limit are used.
            None means a view size of 5 and a limit of 512 steps.
        budget: The maximum work per problem. One unit is about one search state.
        polish: The maximum part of `budget` to spend on shortening the first plan found.

    Raises:
        ValueError: If an argument has the wrong type or is out of range.
    """

    def __init__(
        self,
        limits: Limits | None = None,
        rules: EngineConfig | None = None,
        budget: int = DEFAULT_BUDGET,
        polish: int = 0,
    ) -> None:
        for value, expected_type in (limits, Limits), (rules, EngineConfig):
            if not isinstance(value, expected_type | None):
                raise ValueError(f"expected {expected_type.__name__} or None, got {value!r}")
        self.limits = limits = limits or Limits()
        rules = rules or EngineConfig.from_settings(limits.max_size, max_steps=DEFAULT_MAX_STEPS)
        self.step_limit = validate_step_limit("max_steps", rules.max_steps)
        self.max_steps = min(self.step_limit, MAX_BUDGET)  # each step of a plan costs a unit
        self.rules = EngineConfig.from_settings(limits.max_size, rules.view_size, self.step_limit)
        self.budget = validation.validate_integer("budget", budget, 1, MAX_BUDGET)
        self.polish = validation.validate_integer("polish", polish, 0, MAX_BUDGET)

        self.scratch = PlannerScratch.create_empty(limits, self.rules, self.budget)
        self._actions = np.zeros(_BUFFERED_ACTIONS + min(self.max_steps, self.budget), np.int8)
        self._default_job = np.array([(AT_RESET, self.max_steps, self.polish, 0, 0, 0)], JOB_DTYPE)
        self._example_batch = self._checked_batch = ProblemBatch.create_empty(0, limits)

    def solve(self, batch: ProblemBatch, rows: Any = None) -> Plans:
        """Solve problems of a batch.

        Args:
            batch: The packed problems.
            rows: The indices of the rows to solve. None means all rows.

        Returns:
            The `Plans`, in the order of `rows`.

        Raises:
            ValueError: If `batch` is not a `ProblemBatch` within the planner's limits, or `rows`
                is not a list of valid indices.
        """
        rows = self._validate_rows(batch, rows)
        return self.solve_jobs(batch, rows, self.create_jobs(len(rows)))

    def lengths(self, batch: ProblemBatch, rows: Any = None) -> Array:
        """Return `solve(batch, rows).lengths`, without the overhead of collecting the actions.

        Args:
            batch: The packed problems.
            rows: The indices of the rows to solve. None means all rows.

        Returns:
            One plan length per row, negative if no plan was found.

        Raises:
            ValueError: As for `solve`.
        """
        return self.judge(batch, rows)["length"].copy()

    def judge(self, batch: ProblemBatch, rows: Any = None) -> Array:
        """Solve problems like `solve`, without collecting the actions.

        Args:
            batch: The packed problems.
            rows: The indices of the rows to solve. None means all rows.

        Returns:
            One `JOB_DTYPE` record per row, with the fields `length` (negative if no plan was found)
            and `work`.

        Raises:
            ValueError: As for `solve`.
        """
        rows = self._validate_rows(batch, rows)
        jobs = self.create_jobs(len(rows))
        done_count = self._run_chunk(batch, rows, jobs)
        while done_count < len(rows):
            done_count += self._run_chunk(batch, rows[done_count:], jobs[done_count:])
        return jobs

    def create_jobs(self, size: int) -> Array:
        """Return `size` JOB_DTYPE records that start at reset and have the full step limit."""
        return self._default_job.repeat(size)

    def solve_jobs(self, batch: ProblemBatch, rows: Any, jobs: Array) -> Plans:
        """Like `solve`, but start from the reward machine states in `jobs`.

        `jobs` is not validated, and its result fields are written in place.
        """
        rows = self._validate_rows(batch, rows)
        chunks, done_count = [self._actions[:0]], 0
        while done_count < len(rows):
            start, done_count = (
                done_count,
                done_count + self._run_chunk(batch, rows[done_count:], jobs[done_count:]),
            )
            chunks.append(self._actions[: jobs["length"][start:done_count].clip(0).sum()].copy())

        lengths = jobs["length"].copy()
        actions = np.full((len(rows), lengths.max(initial=0)), NO_ACTION, np.int8)
        actions[np.arange(actions.shape[1]) < lengths[:, None]] = np.concatenate(chunks)
        status = np.full(len(rows), SOLVED, np.int8)
        status[lengths == NO_PLAN], status[lengths == UNDECIDED] = UNSOLVABLE, UNKNOWN
        return Plans(status, lengths, actions, jobs["work"].copy())

    def _run_chunk(self, batch: ProblemBatch, rows: Array, jobs: Array) -> int:
        """Solve rows until the action buffer is full, and return the number of rows done."""
        done_count: int = self._kernel(
            batch, rows, jobs, self._actions, self.rules, self.budget, self.scratch
        )
        if done_count == BAD_ROW:
            row = rows[(rows < 0) | (rows >= batch.size)][0]
            raise ValueError(f"rows must be from 0 to {batch.size - 1}, got {row}")
        if done_count == TOO_MANY_STATES:
            raise self._create_limit_error("max_states", batch.measure_limits().max_states)
        return done_count

    def _validate_rows(self, batch: ProblemBatch, rows: Any) -> Array:
        """Validate what the kernel cannot, and return `rows` as a contiguous int64 array."""
        if batch is not self._checked_batch:
            self._check_batch(batch)
            self._checked_batch = batch
        if rows is None:
            return np.arange(batch.size, dtype=np.int64)
        array = np.asarray(rows)
        if array.ndim != 1 or (array.dtype.kind not in "iu" and len(array)):
            raise ValueError(f"rows must be a list of integers, got {reprlib.repr(rows)}")
        return np.ascontiguousarray(array, np.int64)

    def _check_batch(self, batch: ProblemBatch) -> None:
        if not isinstance(batch, ProblemBatch):
            raise ValueError(
                f"expected a ProblemBatch, got {reprlib.repr(batch)}: ProblemBatch.pack makes one"
            )
        for name, array, example in zip(batch._fields, batch, self._example_batch, strict=True):
            if array.dtype != example.dtype or not array.flags.c_contiguous:
                raise ValueError(f"a batch's {name} must be a contiguous array of {example.dtype}")
        sizes = batch.grids.shape[1], *batch.literals.shape[1:]
        for keyword, size in zip(("max_size", "max_edges", "max_literals"), sizes, strict=True):
            if size > getattr(self.limits, keyword):
                raise self._create_limit_error(keyword, size)

    def _create_limit_error(self, keyword: str, required_size: int) -> ValueError:
        limit = getattr(self.limits, keyword)
        return ValueError(f"the batch needs {keyword}={required_size}, but the planner has {limit}")

    @cached_property
    def _kernel(self) -> Callable[..., Any]:
        arrays = np.empty(0, np.int64), self._default_job, self._actions
        return bind_kernel(
            solve_rows, self._example_batch, *arrays, self.rules, self.budget, self.scratch
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.limits, self.rules, self.budget, self.polish)
