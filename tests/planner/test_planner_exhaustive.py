"""The planner's statuses and plans on tiny problems, compared with an exhaustive search."""

from functools import cache

import numpy as np
import pytest
from exhaustive import TOO_LARGE, find_shortest_lengths, measure_success_steps, sample_tiny_problem

from gym_atlas.engine.state import EngineConfig
from gym_atlas.planner import NO_PLAN, SOLVED, UNDECIDED, Planner
from gym_atlas.planner.solver import RELAXED, SEARCHED, TOO_LONG, TRAPPED
from gym_atlas.problems.batch import Limits, ProblemBatch

# (problems, view size, step limit)
DEFAULT_SETTING = 3000, 5, 512
SETTINGS = pytest.mark.parametrize(
    "setting", [DEFAULT_SETTING, (600, 3, 512), (300, 7, 512), (800, 5, 7)]
)


@cache
def create_cases(setting):
    """Return the problems that the exhaustive search decided, and their shortest plan lengths."""
    size, view_size, max_steps = setting
    rng = np.random.default_rng(setting)
    batch = ProblemBatch.pack([sample_tiny_problem(rng) for _ in range(size)])
    shortest_lengths = find_shortest_lengths(batch, view_size, max_steps, max_search_states=20_000)
    rows = np.flatnonzero(shortest_lengths != TOO_LARGE)
    assert len(rows) > 0.9 * size
    return batch.take(rows), shortest_lengths[rows]


def create_planner(setting, **keywords):
    return Planner(
        Limits(), EngineConfig.from_settings(Limits().max_size, *setting[1:]), **keywords
    )


@SETTINGS
def test_solvability_matches_exhaustive_search(setting):
    batch, shortest_lengths = create_cases(setting)
    lengths = create_planner(setting).lengths(batch)
    assert 0.25 < (shortest_lengths > 0).mean() < 0.75
    assert np.array_equal(lengths == NO_PLAN, shortest_lengths == NO_PLAN)
    assert (lengths >= shortest_lengths).all()


@SETTINGS
@pytest.mark.parametrize("polish", [0, 5000])
def test_plans_succeed_on_their_last_step(setting, polish):
    batch, _ = create_cases(setting)
    plans = create_planner(setting, polish=polish).solve(batch)
    keywords = {"view_size": setting[1], "max_episode_steps": setting[2]}
    assert np.array_equal(measure_success_steps(batch, plans.actions, **keywords), plans.lengths)


@pytest.mark.parametrize(("polish", "max_ratio"), [(0, 1.10), (5000, 1.02)])
def test_plans_are_nearly_the_shortest(polish, max_ratio):
    batch, shortest_lengths = create_cases(DEFAULT_SETTING)
    ratios = create_planner(DEFAULT_SETTING, polish=polish).lengths(batch) / shortest_lengths
    assert ratios[shortest_lengths > 0].mean() < max_ratio


@SETTINGS
def test_trap_analysis_is_sound_in_isolation(setting):
    """The first search decides most tiny problems before trap analysis, so it gets no budget."""
    batch, shortest_lengths = create_cases(setting)
    planner = create_planner(setting)
    planner.scratch.strategies["work"][0] = 0
    jobs = planner.judge(batch)
    is_trapped = jobs["proof"] == TRAPPED
    assert is_trapped.any()
    assert (shortest_lengths[is_trapped] == NO_PLAN).all()


def test_cases_cover_every_proof_type():
    proofs = set()
    for setting in DEFAULT_SETTING, (800, 5, 7):
        jobs = create_planner(setting).judge(create_cases(setting)[0])
        proofs.update(jobs["proof"][jobs["length"] == NO_PLAN].tolist())
    assert proofs == {RELAXED, TRAPPED, SEARCHED, TOO_LONG}


@pytest.mark.parametrize("budget", [1, 10, 40, 300, 3000])
def test_small_budget_only_changes_status_to_unknown(budget):
    batch, _ = create_cases(DEFAULT_SETTING)
    full_plans, plans = (
        create_planner(DEFAULT_SETTING).solve(batch),
        create_planner(DEFAULT_SETTING, budget=budget).solve(batch),
    )
    is_decided = plans.lengths != UNDECIDED
    assert is_decided.any()
    assert not is_decided.all()
    assert np.array_equal(plans.lengths[is_decided], full_plans.lengths[is_decided])
    assert is_decided[full_plans.work < budget].all()
    assert plans.work.max() <= budget
    assert ((plans.actions >= 0).sum(axis=1) == plans.lengths * (plans.status == SOLVED)).all()
