"""The samplers, against the paper's distributions and plain Python."""

import itertools
from collections import Counter
from functools import cache

import gymnasium as gym
import numpy as np
import pytest
from cases import ENV_ID

from gym_atlas.levels.tiles import DOORS, FLOOR, MOVABLES, WALL, get_tile_name, list_tiles
from gym_atlas.problems.sampler import SAMPLERS
from gym_atlas.tasks.propositions import NAMES
from gym_atlas.utils.rng import create_streams

# Rooms → rows, columns, doors, and the minimum and maximum object counts, doors included.
PAPER_LAYOUTS = {
    1: (7, 7, 0, 1, 5),
    2: (7, 13, 1, 1, 10),
    4: (13, 13, 4, 4, 15),
    6: (13, 19, 7, 7, 20),
    9: (19, 19, 12, 25, 25),
}
ALL_NAMES = frozenset(NAMES)


def sample_problems(count, **keywords):
    """Return the first observations of `count` environments, and their problems."""
    envs = gym.make_vec(ENV_ID, count, **keywords)
    observations, _ = envs.reset(seed=10**6)
    assert observations in envs.observation_space
    return observations, envs.problems


def count_tiles(tiles, problems):
    return np.isin(problems.batch.grids, list_tiles(tiles)).sum(axis=(1, 2))


def assert_uniform(values, support):
    """Pearson's test, at five standard deviations."""
    counts = Counter(np.ravel(values).tolist())
    assert set(counts) == set(support)
    expected, degrees_of_freedom = np.size(values) / len(support), len(support) - 1
    statistic = sum((count - expected) ** 2 / expected for count in counts.values())
    assert statistic <= degrees_of_freedom + 5 * (2 * degrees_of_freedom) ** 0.5


def list_object_names(level):
    return [get_tile_name(tile) for tile in level.grid.flat if tile not in (FLOOR, WALL)]


@cache
def list_patterns(name, can_toggle):
    """Return the patterns that match an object, plus open and closed if `can_toggle` a door."""
    *state, colour, kind = name.split()
    states = [
        "",
        *(
            f"_{state_name}"
            for state_name in [*state, *["open", "closed"] * (can_toggle and bool(state))]
        ),
    ]
    return {
        kind + colour_suffix + state_name
        for colour_suffix in ("", f"_{colour}")
        for state_name in states
    }


def find_satisfiable_propositions(objects, toggling=True):
    """Return the propositions that these objects could make true."""

    def can_toggle(name):
        return toggling and (not name.startswith("locked") or f"{name.split()[1]} key" in objects)

    pattern_sets = [list_patterns(name, can_toggle(name)) for name in objects]
    names = {
        f"{form}_{first}"
        for form in ("front", "carrying")
        for first_patterns in pattern_sets
        for first in first_patterns
    }
    for first_patterns, second_patterns in itertools.permutations(pattern_sets, 2):
        names |= {
            f"next_{first}_{second}" for first in first_patterns for second in second_patterns
        }
    return names & ALL_NAMES


def list_reachable_objects(level):
    """List the objects that the agent can reach, unlocking doors with the keys that it finds."""
    names = {(x, y): get_tile_name(tile) for (y, x), tile in np.ndenumerate(level.grid)}
    visited, size = {level.position}, 0
    while size < len(visited):
        size, visited_names = len(visited), {names[cell] for cell in visited}
        for x, y in list(visited):
            name = names[x, y].split()
            if name != ["wall"] and (name[0] != "locked" or f"{name[1]} key" in visited_names):
                visited |= {(x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)}
    return [names[cell] for cell in visited if names[cell] not in ("floor", "wall")]


def get_task_propositions(task):
    return {edge.literals[0] for edge in task.edges}


@pytest.mark.parametrize("rooms", PAPER_LAYOUTS)
def test_levels_have_the_papers_layouts_and_object_counts(rooms):
    rows, columns, doors, min_objects, max_objects = PAPER_LAYOUTS[rooms]
    _, problems = sample_problems(10_000, sampler="independent", rooms=rooms)
    grids, headers = problems.batch.grids[:, :rows, :columns], problems.batch.headers
    assert set(headers[["height", "width"]].tolist()) == {(rows, columns)}

    ys, xs = np.indices((rows, columns))
    is_inside = (ys > 0) & (ys < rows - 1) & (xs > 0) & (xs < columns - 1)
    is_wall = (ys % 6 == 0) | (xs % 6 == 0)
    is_door = is_wall & is_inside & ((ys % 6 == 3) | (xs % 6 == 3))
    assert is_door.sum() == doors
    assert (np.isin(grids, list_tiles(DOORS)) == is_door).all()
    assert ((grids == WALL) == (is_wall & ~is_door)).all()
    assert (grids[np.arange(len(grids)), headers["y"], headers["x"]] == FLOOR).all()

    is_movable = np.isin(grids, list_tiles(MOVABLES))
    room_cells = np.flatnonzero(~is_wall).tolist()
    assert_uniform(count_tiles(MOVABLES | DOORS, problems), range(min_objects, max_objects + 1))
    assert_uniform(grids[is_movable], list_tiles(MOVABLES))
    assert_uniform(is_movable.reshape(len(grids), -1).nonzero()[1], room_cells)
    assert_uniform(headers["y"].astype(int) * columns + headers["x"], room_cells)
    assert_uniform(headers["direction"], range(4))
    if doors:
        assert_uniform(grids[:, is_door], list_tiles(DOORS))


def test_defaults_give_uniform_room_counts_and_chains():
    observations, problems = sample_problems(20_000, sampler="independent")
    sizes = problems.batch.headers["height"].astype(int) * problems.batch.headers["width"]
    assert_uniform(
        sizes, [PAPER_LAYOUTS[rooms][0] * PAPER_LAYOUTS[rooms][1] for rooms in (1, 2, 4, 6)]
    )
    literals = observations["rm_literals"]
    assert_uniform((literals != 0).sum(axis=(1, 2)), range(1, 6))
    assert_uniform(literals[literals != 0], range(1, 890))
    for problem in problems[:200]:
        task = problem.task
        assert task == type(task).chain(*(edge.literals[0] for edge in task.edges))


def test_dags_have_the_papers_shapes():
    observations, _ = sample_problems(20_000, sampler="independent", task_kind="dag")
    edges = (observations["rm_edges"][..., 0] >= 0).sum(axis=1)
    fractions = np.bincount(edges)[1:] / len(edges)
    assert fractions == pytest.approx([0.12, 0.13, 0.20, 0.24, 0.20, 0.10, 0.01], abs=0.015)
    assert (observations["rm_literals"] < 0).any(axis=(1, 2)).mean() == pytest.approx(
        0.42, abs=0.02
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_dag_edges_exclude_their_siblings_and_differ_from_their_neighbours(sampler):
    for problem in sample_problems(300, sampler=sampler, task_kind="dag")[1]:
        for edge in problem.task.edges:
            others = [other for other in problem.task.edges if other is not edge]
            siblings = [f"-{other.literals[0]}" for other in others if other.source == edge.source]
            adjacent = [other.literals[0] for other in others if set(other[:2]) & set(edge[:2])]
            assert list(edge.literals[1:]) == siblings
            assert edge.literals[0] in ALL_NAMES.difference(adjacent)
            assert edge.reward == (edge.target == 1)
            assert edge.target == 1 or any(other.source == edge.target for other in others)


@pytest.mark.parametrize("task_kind", ["sequential", "dag"])
@pytest.mark.parametrize(
    ("sampler", "allowed"),
    [
        ("level", lambda level: find_satisfiable_propositions(list_object_names(level))),
        (
            "task",
            lambda level: find_satisfiable_propositions(list_object_names(level), toggling=False),
        ),
        ("reachable", lambda level: find_satisfiable_propositions(list_reachable_objects(level))),
    ],
)
def test_tasks_use_only_propositions_that_the_sampler_allows(sampler, allowed, task_kind):
    for problem in sample_problems(300, sampler=sampler, task_kind=task_kind)[1]:
        assert get_task_propositions(problem.task) <= allowed(problem.level), problem


def test_level_conditioned_propositions_are_uniform():
    """A uniform sample has a uniform rank among the propositions that the level allows."""
    rng, ranks = np.random.default_rng(0), []
    for problem in sample_problems(2000, sampler="level", rooms=(1, 2), task_length=2)[1]:
        allowed = sorted(find_satisfiable_propositions(list_object_names(problem.level)))
        rank = allowed.index(problem.task.edges[1].literals[0]) + rng.random()
        ranks.append(int(10 * rank / len(allowed)))
    assert_uniform(ranks, range(10))


def test_next_proposition_can_refer_to_two_equal_objects():
    _, problems = sample_problems(3000, sampler="level", rooms=1, objects=2, task_length=5)
    duplicate_object_problems = [
        problem for problem in problems if len(set(list_object_names(problem.level))) == 1
    ]
    assert any(
        name.startswith("next")
        for problem in duplicate_object_problems
        for name in get_task_propositions(problem.task)
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("rooms", "objects"), [(1, 20), (4, 15), (9, 180)])
def test_no_object_is_overwritten(sampler, rooms, objects):
    _, problems = sample_problems(10_000, sampler=sampler, rooms=rooms, objects=objects)
    assert (count_tiles(MOVABLES, problems) == objects).all()
    assert (count_tiles(DOORS, problems) == PAPER_LAYOUTS[rooms][2]).all()


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("view_size", [3, 5, 9])
@pytest.mark.parametrize("task_kind", ["sequential", "dag"])
def test_no_problem_accepts_at_reset(sampler, view_size, task_kind):
    keywords = {"sampler": sampler, "view_size": view_size, "task_kind": task_kind}
    observations, _ = sample_problems(3000, rooms=1, objects=12, task_length=(1, 2), **keywords)
    assert (observations["rm_state"] != 1).all()
    assert (observations["rm_state"] == 2).any()  # the reset step does take other edges


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("task_kind", ["sequential", "dag", "mixed"])
@pytest.mark.parametrize("task_length", [(1, 1), (2, 3), (12, 24), (24, 24)])
def test_extreme_settings_give_tasks_of_the_right_length(sampler, task_kind, task_length):
    keywords = {"sampler": sampler, "task_kind": task_kind, "task_length": task_length}
    for problem in sample_problems(20, rooms=1, objects=1, **keywords)[1]:
        lengths = {0: {0}}
        for source, target, *_ in problem.task.edges:
            lengths.setdefault(target, set()).update(length + 1 for length in lengths[source])
        assert task_length[0] <= min(lengths[1]) <= max(lengths[1]) <= task_length[1]


def test_one_room_is_the_default_of_its_id():
    envs = gym.make_vec("Atlas-OneRoom-v0", 50)
    envs.reset(seed=0)
    assert {problem.level.grid.shape for problem in envs.problems} == {(7, 7)}


def test_supplied_problems_are_sampled_uniformly():
    pool = list(sample_problems(7, rooms=1)[1])
    assert_uniform(
        [pool.index(problem) for problem in sample_problems(700, problems=pool)[1]], range(7)
    )


def test_seeds_of_any_size_give_distinct_streams():
    seeds = [0, 1, 2**32, 2**63, 2**64 - 1]
    assert create_streams(seeds)["state"].tolist() == seeds
    env = gym.make(ENV_ID)
    sampled_problems = {
        (env.reset(seed=seed), env.unwrapped.problem)[1] for seed in [*seeds, 2**70 + 5]
    }
    assert len(sampled_problems) == 6
