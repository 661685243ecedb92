"""`solve`: find a plan for one problem, or the reason why there is none."""

import threading
from dataclasses import dataclass
from functools import lru_cache

from gym_atlas.engine.state import EngineConfig
from gym_atlas.engine.step_limit import validate_step_limit
from gym_atlas.engine.visibility import MAX_VIEW_SIZE
from gym_atlas.levels.defaults import DEFAULT_MAX_STEPS, DEFAULT_VIEW_SIZE
from gym_atlas.planner.batch import (
    DEFAULT_BUDGET,
    MAX_BUDGET,
    SOLVED,
    STATUS_NAMES,
    UNKNOWN,
    Planner,
)
from gym_atlas.planner.explanations import explain_unsolvable
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.problems.problem import Problem
from gym_atlas.utils import validation


class _PlannerCache(threading.local):
    """Planners by their arguments, since allocating scratch space costs more than most plans.

    It is thread-local because an interrupt could leave a lock held.
    """

    def __init__(self) -> None:
        self.get_planner = lru_cache(maxsize=2)(Planner)


_cache = _PlannerCache()


@dataclass(frozen=True)
class Solution:
    """The result of `solve`.

    Attributes:
        status: "solved", "unsolvable" (which is proved) or "unknown" (the budget ran out).
        actions: If solved, a plan that ends in success when executed from reset. Otherwise empty.
        reason: A human-readable explanation of `status`.
    """

    status: str
    actions: tuple[int, ...]
    reason: str


def solve(
    problem: Problem,
    *,
    max_steps: int | None = DEFAULT_MAX_STEPS,
    view_size: int = DEFAULT_VIEW_SIZE,
    budget: int = DEFAULT_BUDGET,
    polish: int = 5_000,
) -> Solution:
    """Find a plan for a problem, or prove that it has none.

    >>> from gym_atlas import Level, RewardMachine
    >>> level = Level.parse('''
    ...     ## ## ## ## ##
    ...     ## >. kr xr ##
    ...     ## ## ## ## ##''')
    >>> solve(Problem(level, RewardMachine.chain("front_door_open"))).actions
    (3, 2, 5)
    >>> solve(Problem(level, RewardMachine.chain("front_door_blue"))).reason
    'the task needs a blue door, and the level has none'

    Args:
        problem: A level with its task.
        max_steps: The environment's step limit; None or -1 for no limit.
        view_size: The environment's view size, which determines from where a `next` is visible.
        budget: The maximum work to spend. One unit is about one search state.
        polish: The maximum part of `budget` to spend on shortening the first plan found.

    Returns:
        The status, the plan if one was found, and an explanation.

    Raises:
        ValueError: If an argument is out of range, or `view_size` is even.
    """
    batch = ProblemBatch.pack([problem])
    max_steps = validate_step_limit("max_steps", max_steps)
    budget = validation.validate_integer("budget", budget, 1, MAX_BUDGET)
    polish = validation.validate_integer("polish", polish, 0, MAX_BUDGET)
    view_size = validation.validate_integer("view_size", view_size, 3, MAX_VIEW_SIZE)
    if view_size % 2 == 0:
        raise ValueError(f"view_size must be odd, got {view_size}")
    limits = Limits(*map(max, Limits(), batch.measure_limits()))

    planner = _cache.get_planner(
        limits, EngineConfig.from_settings(limits.max_size, view_size, max_steps), budget
    )
    jobs = planner.create_jobs(1)
    jobs["polish"] = polish
    plans = planner.solve_jobs(batch, None, jobs)
    status, actions = plans.status[0], tuple(plans.actions[0].tolist())
    if status == SOLVED:
        reason = f"a plan of {len(actions)} step{'s' * (len(actions) > 1)} succeeds"
    elif status == UNKNOWN:
        reason = f"a budget of {budget:,} was not enough to find a plan or to rule one out"
    else:
        reason = explain_unsolvable(problem.task, jobs[0], planner.scratch.relaxation)
    return Solution(STATUS_NAMES[status], actions, reason)
