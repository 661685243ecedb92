"""The planner on published, sampled and mutated problems, and `solvable_only`."""

import gymnasium as gym
import numpy as np
import pytest
from cases import CORRIDOR, ENV_ID, FETCH
from exhaustive import measure_success_steps

from gym_atlas import Problem, RewardMachine, load_problems, solve
from gym_atlas.planner import SOLVED, UNKNOWN, UNSOLVABLE, Planner
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.problems.sampler import SAMPLERS
from gym_atlas.wrappers.spaces import AtlasSpace
from gym_atlas.wrappers.spaces.atlas import PAPER_EDITS, to_problem_batch
from gym_atlas.wrappers.spaces.base import EditSettings

UNSOLVABLE_PROBLEM = Problem(CORRIDOR, RewardMachine.chain("front_square"))


def sample_batch(size, **keywords):
    return to_problem_batch(AtlasSpace(**keywords).sample(size, np.random.default_rng(0)))


def check_plans(batch):
    """Execute every plan in an environment, assert that it succeeds, and return the statuses."""
    plans = Planner().solve(batch)
    solved = np.flatnonzero(plans.status == SOLVED)
    steps = measure_success_steps(batch.take(solved), plans.actions[solved])
    assert np.array_equal(steps, plans.lengths[solved])
    return plans.status


@pytest.mark.parametrize(
    ("directory", "size"), [("03-hand-designed", 75), ("00-validation-set", 300)]
)
def test_published_problems_are_solved(atlas_data, directory, size):
    status = check_plans(ProblemBatch.pack(load_problems(atlas_data / "problems" / directory)))
    assert (status == SOLVED).sum() == size


def test_four_published_dags_are_unsolvable(atlas_data):
    """They pass the authors' check. Three fail on a negation, and one on a blocking door."""
    problems = load_problems(atlas_data / "problems" / "02-cvar-dags")
    status = check_plans(ProblemBatch.pack(problems))
    failed = {
        name: row_status for name, row_status in zip(problems, status, strict=True) if row_status
    }
    assert failed == dict.fromkeys(["00008", "00052", "00132", "00196"], UNSOLVABLE)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_sampled_problems_are_decided(sampler):
    status = check_plans(
        sample_batch(1500, sampler=sampler, task_kind="mixed", rooms=(1, 2, 4, 6, 9))
    )
    assert (status != UNKNOWN).mean() >= 0.995


@pytest.mark.parametrize("edit_names", [None, PAPER_EDITS], ids=["default edits", "the paper's"])
@pytest.mark.parametrize("sampler", ["reachable", "level"])
def test_mutated_problems_are_decided(sampler, edit_names):
    space, rng = AtlasSpace(sampler=sampler), np.random.default_rng(0)
    children, _ = space.edit_problems(
        space.sample(2000, rng), EditSettings(edit_names, count=(7, 10)), rng
    )
    assert (check_plans(to_problem_batch(children)) != UNKNOWN).mean() >= 0.995


@pytest.mark.parametrize(
    ("sampler", "task_kind", "published_fraction", "tolerance"),
    [
        ("independent", "sequential", 0.027, 0.005),
        ("independent", "dag", 0.039, 0.006),
        ("level", "sequential", 0.834, 0.03),
        ("level", "dag", 0.848, 0.03),
    ],
)
def test_solvable_fractions_match_paper(sampler, task_kind, published_fraction, tolerance):
    batch = sample_batch(
        30_000 if sampler == "independent" else 5000, sampler=sampler, task_kind=task_kind
    )
    assert (Planner().lengths(batch) > 0).mean() == pytest.approx(published_fraction, abs=tolerance)


@pytest.mark.parametrize("task_kind", ["sequential", "dag"])
def test_the_default_sampler_is_nearly_always_solvable(task_kind):
    assert (Planner().lengths(sample_batch(3000, task_kind=task_kind)) > 0).mean() >= 0.98


def test_a_result_does_not_depend_on_the_other_rows():
    batch, planner = sample_batch(4000, sampler="task"), Planner(budget=20_000)
    plans = planner.solve(batch)
    assert plans.lengths.clip(0).sum() > 2**17  # more actions than one call of the kernel holds
    rows = np.random.default_rng(0).permutation(batch.size)[:500]
    subset_plans = planner.solve(batch, rows)
    assert np.array_equal(subset_plans.work, plans.work[rows])
    assert np.array_equal(
        subset_plans.actions, plans.actions[rows, : subset_plans.actions.shape[1]]
    )
    assert np.array_equal(planner.lengths(batch), plans.lengths)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("max_steps", [12, 512])
def test_solvable_only_holds_across_episodes(sampler, max_steps):
    keywords = {"sampler": sampler, "solvable_only": True, "max_episode_steps": max_steps}
    envs = gym.make_vec(ENV_ID, 32, **keywords)
    envs.reset(seed=0)
    problems = list(envs.unwrapped.problems)
    for _ in range(max_steps + 1):
        envs.step(np.zeros(32, int))
    problems += envs.unwrapped.problems
    assert len(set(problems)) == 64
    assert {solve(problem, max_steps=max_steps).status for problem in problems} == {"solved"}


def test_solvable_only_filters_problem_pool():
    env = gym.make(ENV_ID, problems=[UNSOLVABLE_PROBLEM, FETCH], solvable_only=True)
    for seed in range(20):
        env.reset(seed=seed)
        assert env.unwrapped.problem == FETCH


def test_solvable_only_raises_when_nothing_is_solvable(monkeypatch):
    monkeypatch.setattr("gym_atlas.planner.source._MAX_WASTED_WORK", 10**6)
    with pytest.raises(ValueError, match="none of the 1 given problems"):
        gym.make(ENV_ID, problems=[UNSOLVABLE_PROBLEM], solvable_only=True)
    with pytest.raises(ValueError, match="nothing to solve within 2 steps"):
        gym.make_vec(ENV_ID, 64, task_length=5, max_episode_steps=2, solvable_only=True).reset()
