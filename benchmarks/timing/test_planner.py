"""The planner's speed on one thread, and the solved and decided rates in `docs/planner.md`."""

import numpy as np
import pytest

from gym_atlas import solve
from gym_atlas.planner import DEFAULT_BUDGET, UNDECIDED, Planner, demonstrate
from gym_atlas.problems.batch import ProblemList
from gym_atlas.wrappers.spaces import AtlasSpace
from gym_atlas.wrappers.spaces.atlas import to_problem_batch
from gym_atlas.wrappers.spaces.base import EditSettings

PROBLEM_COUNT = 20_000
SPEED_TARGETS = {"level": 10_000, "independent": 200_000}


def sample_batch(size, mutations=0, **keywords):
    space, rng = AtlasSpace(**keywords), np.random.default_rng(0)
    problems = space.sample(size, rng)
    for _ in range(mutations):
        problems, _ = space.edit_problems(problems, EditSettings(count=(7, 10)), rng)
    return to_problem_batch(problems)


def measure_planner(
    record_rate, record_metric, name, batch, budget, min_speed=None, min_solved_percent=None
):
    planner = Planner(budget=budget)
    lengths = planner.lengths(batch)
    min_decided_percent = 99.5 if budget == DEFAULT_BUDGET else None
    keywords = {"work": batch.size, "unit": "problems/s", "rounds": 3, "at_least": min_speed}
    record_rate(f"plan {name}", lambda: planner.lengths(batch), **keywords)
    record_metric("  solved", [100 * (lengths > 0).mean()], "%", at_least=min_solved_percent)
    record_metric(
        "  decided", [100 * (lengths != UNDECIDED).mean()], "%", at_least=min_decided_percent
    )
    record_metric("  unknown", [(lengths == UNDECIDED).sum()], f"of {batch.size:,}")


@pytest.mark.parametrize("task_kind", ["sequential", "dag"])
@pytest.mark.parametrize("sampler", ["reachable", "level", "independent", "task"])
def test_sampled(record_rate, record_metric, sampler, task_kind):
    size = 10 * PROBLEM_COUNT if sampler == "independent" else PROBLEM_COUNT
    batch = sample_batch(size, sampler=sampler, task_kind=task_kind)
    targets = SPEED_TARGETS.get(sampler), 98 if sampler == "reachable" else None
    measure_planner(
        record_rate, record_metric, f"{sampler}, {task_kind}", batch, DEFAULT_BUDGET, *targets
    )


@pytest.mark.parametrize("budget", [2_000, 20_000, DEFAULT_BUDGET])
@pytest.mark.parametrize("mutations", [1, 5])
def test_mutated(record_rate, record_metric, mutations, budget):
    name = f"mutated {mutations}x, budget {budget:,}"
    measure_planner(
        record_rate, record_metric, name, sample_batch(PROBLEM_COUNT // 2, mutations), budget
    )


def test_single_problems(record_rate):
    problems = list(ProblemList(sample_batch(500)))
    record_rate(
        "solve(problem)", lambda: list(map(solve, problems)), work=500, unit="problems/s", rounds=3
    )


def test_demonstrations(record_rate):
    steps = len(demonstrate(1000).actions)
    record_rate("demonstrate", lambda: demonstrate(1000), work=steps, unit="steps/s", rounds=3)
