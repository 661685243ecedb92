"""The core's public operations, each at a base size and at ten times that size.

Each table maps an operation's name to a function that takes an input and returns what to time.
"""

import copy
import pickle
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from minigrid.envs.babyai import GoToSeq
from scaling import (
    create_random_level,
    create_random_task,
    create_reset_envs,
    measure_milliseconds,
    measure_scaling,
    sample_problems,
)
from test_environments import ATLAS_ENV_ID, NUM_ACTIONS

from gym_atlas import Level, Problem, RewardMachine, load_problems, save_problems, solve
from gym_atlas import observations as helpers
from gym_atlas.conversion import from_babyai
from gym_atlas.engine.physics import TURN_LEFT
from gym_atlas.levels.tiles import MOVABLES, get_tile_name
from gym_atlas.planner import Expert, demonstrate
from gym_atlas.rendering import as_text, contact_sheet, picture, save_gif, save_png, tile_up

CELLS, EDGES = 19 * 19, 12  # the limits of the default spaces
FILE = "file.yaml"


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare_load(item):
    item.save(FILE)
    return partial(type(item).load, FILE)


def create_facing_problem(level, count):
    """Return a problem whose task is to face `count` of the level's objects in sequence."""
    present = [tile for tile in level.grid.ravel().tolist() if MOVABLES >> tile & 1]
    names = (
        get_tile_name(tile).split() for tile in np.random.default_rng(0).choice(present, count)
    )
    return Problem(
        level, RewardMachine.chain(*(f"front_{kind}_{colour}" for colour, kind in names))
    )


def create_reset_env(problem, **keywords):
    env = gym.make(ATLAS_ENV_ID, problems=[problem], **keywords)
    env.reset(seed=0)
    return env


def prepare_rendering(env):
    """Return a function that turns through all four directions, and renders each."""
    return lambda: [(env.unwrapped.step(TURN_LEFT), env.render()) for _ in range(4)]


FILE_OPERATIONS = {
    "save": lambda item: partial(item.save, FILE),
    "load": prepare_load,
    "to_yaml": lambda item: item.to_yaml,
    "from_yaml": lambda item: partial(type(item).from_yaml, item.to_yaml()),
    "str": lambda item: partial(str, item),
    "deepcopy": lambda item: partial(copy.deepcopy, item),
}
LEVEL_OPERATIONS = FILE_OPERATIONS | {
    "parse": lambda level: partial(Level.parse, str(level)),
    "to_minigrid": lambda level: level.to_minigrid,
    "from_minigrid": lambda level: partial(Level.from_minigrid, level.to_minigrid()),
}
TASK_OPERATIONS = FILE_OPERATIONS | {
    "from edges": lambda task: partial(RewardMachine, task.edges),
    "describe": lambda task: task.describe,
    "to_dot": lambda task: task.to_dot,
}


@pytest.mark.parametrize("name", LEVEL_OPERATIONS)
def test_levels(record_metric, name):
    measure_scaling(
        record_metric,
        f"Level {name}",
        lambda n: LEVEL_OPERATIONS[name](create_random_level(n)),
        CELLS,
        "cells",
    )


@pytest.mark.parametrize("edges", [EDGES, 100])
@pytest.mark.parametrize("name", TASK_OPERATIONS)
def test_tasks(record_metric, name, edges):
    measure_scaling(
        record_metric,
        f"RewardMachine {name}",
        lambda n: TASK_OPERATIONS[name](create_random_task(n)),
        edges,
        "edges",
    )


def test_task_parsing(record_metric):
    def create_workload(steps):
        edges = create_facing_problem(create_random_level(CELLS), steps).task.edges
        return partial(RewardMachine.parse, " then ".join(edge.literals[0] for edge in edges))

    measure_scaling(record_metric, "RewardMachine parse", create_workload, 5, "steps")


def test_babyai(record_metric):
    def create_workload(rooms):
        env = GoToSeq(room_size=6, num_rows=2, num_cols=rooms // 2, num_dists=2 * rooms)
        env.reset(seed=0)
        return partial(from_babyai, env)

    measure_scaling(record_metric, "from_babyai", create_workload, 2, "rooms")


def prepare_directory_load(problems):
    for index, problem in enumerate(problems):
        problem.level.save(f"set/levels/{index}.yaml")
        problem.task.save(f"set/hrms/{index}.yaml")
    return partial(load_problems, "set")


def prepare_file_load(problems):
    save_problems(problems, "set.npz")
    return partial(load_problems, "set.npz")


SET_OPERATIONS = {
    "load a directory": (15, prepare_directory_load),
    "load a compact set": (10_000, prepare_file_load),
    "save a compact set": (10_000, lambda packed: partial(save_problems, packed, "set.npz")),
    "gym.make, packed": (10_000, lambda packed: partial(gym.make, ATLAS_ENV_ID, problems=packed)),
    "gym.make, from a list": (
        150,
        lambda packed: partial(gym.make, ATLAS_ENV_ID, problems=list(packed)),
    ),
    "contact_sheet": (15, lambda packed: partial(contact_sheet, dict(enumerate(packed)))),
}


@pytest.mark.parametrize("name", SET_OPERATIONS)
def test_sets(record_metric, name):
    base_size, create_workload = SET_OPERATIONS[name]
    measure_scaling(
        record_metric,
        name,
        lambda count: create_workload(sample_problems(count)),
        base_size,
        "problems",
    )


COMMON_ENV_OPERATIONS = {
    "deepcopy": lambda env: partial(copy.deepcopy, env),
    "pickle and unpickle": lambda env: lambda: pickle.loads(pickle.dumps(env)),
    "labels": lambda env: env.unwrapped.labels,
}
SINGLE_ENV_OPERATIONS = COMMON_ENV_OPERATIONS | {
    "reset to a problem": lambda env: partial(
        env.reset, options={"problem": env.unwrapped.problem}
    ),
    "problem": lambda env: lambda: env.unwrapped.problem,
    "level": lambda env: lambda: env.unwrapped.level,
}


def prepare_observation_helper(helper):
    return lambda envs: partial(helper, envs.reset(seed=0)[0])


def prepare_expert_steps(envs):
    expert = Expert(envs)
    return lambda: [envs.step(expert.act()) for _ in range(32)]


VECTOR_ENV_OPERATIONS = COMMON_ENV_OPERATIONS | {
    "make": lambda envs: partial(gym.make_vec, ATLAS_ENV_ID, envs.num_envs),
    "reset with a seed": lambda envs: partial(envs.reset, seed=0),
    "reset to problems": lambda envs: partial(
        envs.reset, options={"problems": list(envs.unwrapped.problems)}
    ),
    "list(problems)": lambda envs: lambda: list(envs.unwrapped.problems),
    "features": prepare_observation_helper(helpers.features),
    "literal_features": prepare_observation_helper(
        lambda observations: helpers.literal_features(observations["rm_literals"])
    ),
    "edge_index": prepare_observation_helper(
        lambda observations: helpers.edge_index(observations["rm_edges"], 9)
    ),
    "32 steps of Expert": prepare_expert_steps,
}


@pytest.mark.parametrize("name", SINGLE_ENV_OPERATIONS)
def test_single_env(record_metric, name):
    def create_workload(cells):  # the task grows with the level
        task = create_random_task(EDGES * cells // CELLS)
        return SINGLE_ENV_OPERATIONS[name](
            create_reset_env(Problem(create_random_level(cells), task))
        )

    measure_scaling(record_metric, f"env {name}", create_workload, CELLS, "cells")


@pytest.mark.parametrize("name", VECTOR_ENV_OPERATIONS)
def test_vector_envs(record_metric, name):
    measure_scaling(
        record_metric,
        f"vector {name}",
        lambda n: VECTOR_ENV_OPERATIONS[name](create_reset_envs(n)),
        256,
        "environments",
    )


def prepare_solve(cells, edges):
    problems = [create_facing_problem(create_random_level(cells, seed), edges) for seed in range(8)]
    return lambda: [solve(problem, max_steps=4096) for problem in problems]


def test_solving_large_levels(record_metric):
    measure_scaling(
        record_metric, "solve 8 problems", lambda cells: prepare_solve(cells, 5), CELLS, "cells"
    )


def test_solving_long_tasks(record_metric):
    measure_scaling(record_metric, "solve 8 problems", partial(prepare_solve, CELLS), 5, "edges")


def test_demonstrations(record_metric):
    measure_scaling(
        record_metric, "demonstrate", lambda count: partial(demonstrate, count), 100, "episodes"
    )


@pytest.mark.parametrize("cells", [CELLS, 10 * CELLS])
def test_frames(record_metric, cells):
    """MiniGrid renders only the level, at the same tile size as gym-atlas."""
    level = create_random_level(cells)
    atlas_env = create_reset_env(Problem(level, create_random_task(EDGES)), render_mode="rgb_array")
    minigrid_env = level.to_minigrid(
        render_mode="rgb_array", tile_size=24 if cells == CELLS else 12
    )
    name, baseline = (
        f"4 frames of {package}: {cells:,} cells" for package in ("ours", "MiniGrid's")
    )
    record_metric(baseline, measure_milliseconds(prepare_rendering(minigrid_env)), "ms")
    record_metric(
        name, measure_milliseconds(prepare_rendering(atlas_env)), "ms", against=baseline, at_most=1
    )


def prepare_task_rendering(edges):
    """Return a function that renders a new task per call, since task images are cached."""
    level, tasks = (
        create_random_level(CELLS),
        iter([create_random_task(edges, seed) for seed in range(100)]),
    )
    return lambda: picture(Problem(level, next(tasks)))


def record_frames(length):
    env, rng = gym.make(ATLAS_ENV_ID, render_mode="rgb_array"), np.random.default_rng(0)
    env.reset(seed=0)
    frames = []
    for action in rng.integers(NUM_ACTIONS, size=length):
        env.step(action)
        frames.append(env.render())
    return frames


RENDERING_OPERATIONS = {
    "picture of a new task": (prepare_task_rendering, 6, "edges"),
    "as_text": (
        lambda n: partial(as_text, Problem(create_random_level(n), create_random_task(2))),
        CELLS,
        "cells",
    ),
    "tile_up": (lambda n: partial(tile_up, record_frames(n)), 4, "frames"),
    "save_png": (lambda n: partial(save_png, np.vstack(record_frames(n)), "film.png"), 2, "frames"),
    "save_gif": (lambda n: partial(save_gif, record_frames(n), "film.gif"), 25, "frames"),
}


@pytest.mark.parametrize("name", RENDERING_OPERATIONS)
def test_rendering(record_metric, name):
    measure_scaling(record_metric, name, *RENDERING_OPERATIONS[name])
