"""`solvable_only=True`: sources that yield only problems for which the planner has a plan."""

import numpy as np

from gym_atlas.engine.sources import ProblemSource
from gym_atlas.engine.state import NO_STEP_LIMIT, EngineConfig
from gym_atlas.planner.batch import Planner
from gym_atlas.planner.solver import NO_PLAN
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.utils.jit import Array

_BUDGET = 50_000  # resampling costs less than a long search
_WORK_PER_SAMPLE = 250
_MAX_WASTED_WORK = 50_000_000  # `fill_batch` raises after this much work without a solvable problem


class SolvableSource:
    """Rejection-samples from another source until each row is solvable."""

    def __init__(self, source: ProblemSource, limits: Limits, rules: EngineConfig) -> None:
        self.source, self.planner = source, Planner(limits, rules, _BUDGET)

    def fill_batch(self, batch: ProblemBatch, rows: Array, streams: Array) -> None:
        sample_count = wasted_work = 0  # since the last solvable problem
        while len(rows):
            self.source.fill_batch(batch, rows, streams)
            jobs = self.planner.judge(batch, rows)
            failed_rows = rows[jobs["length"] < 0]
            if len(failed_rows) < len(rows):
                sample_count = wasted_work = 0
            else:
                sample_count += len(rows)
                wasted_work += _WORK_PER_SAMPLE * len(rows) + sum(jobs["work"].tolist())
            if wasted_work > _MAX_WASTED_WORK:
                raise ValueError(
                    f"solvable_only=True found nothing to solve "
                    f"{_describe_step_limit(self.planner)} in {sample_count:,} draws: "
                    "choose another sampler, shorter tasks, more "
                    "objects or a higher step limit"
                )
            rows = failed_rows


def select_solvable(problems: ProblemBatch, limits: Limits, rules: EngineConfig) -> ProblemBatch:
    """Return the problems that have a plan, or raise ValueError if none has."""
    planner = Planner(limits, rules)
    rows = np.flatnonzero(planner.lengths(problems) > 0)
    if not len(rows):
        raise _create_empty_pool_error(problems, planner)
    return problems.take(rows)


def check_any_may_be_solvable(problems: ProblemBatch, limits: Limits, rules: EngineConfig) -> None:
    """Raise ValueError if every problem is proved unsolvable. It stops at the first that is not."""
    planner = Planner(limits, rules)
    if all(planner.lengths(problems, [row])[0] == NO_PLAN for row in range(problems.size)):
        raise _create_empty_pool_error(problems, planner)


def _create_empty_pool_error(problems: ProblemBatch, planner: Planner) -> ValueError:
    return ValueError(
        f"solvable_only=True leaves none of the {problems.size} given problems: none has a "
        f"known plan {_describe_step_limit(planner)}. gym_atlas.solve(problem) tells why"
    )


def _describe_step_limit(planner: Planner) -> str:
    limit = planner.step_limit
    return "in any number of steps" if limit == NO_STEP_LIMIT else f"within {limit} steps"
