"""Keywords take effect or raise, survive a round trip through `spec`, and bind a saved run."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode

from gym_atlas import load_problems, save_problems
from gym_atlas.engine.outcomes import get_engine_state, restore_engine
from gym_atlas.envs.team.env import TeamEnv
from gym_atlas.key_lock import Layout
from gym_atlas.planner import demonstrate
from gym_atlas.storage.states import open_state, save_state

ENV_ID, SUITE = "Atlas-MultiRoom-v0", "challenge/choice"
PROBLEMS = load_problems(SUITE)
FIRST, SECOND, *_ = PROBLEMS.values()


def record_steps(env):
    env.action_space.seed(0)
    return [env.reset(seed=3), *(env.step(env.action_space.sample()) for _ in range(8))]


def test_problems_accepts_a_suite_name_or_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_problems(PROBLEMS, "validation")  # a Path is never a suite's name
    save_problems(PROBLEMS, "set.npz")
    expected = record_steps(gym.make(ENV_ID, problems=PROBLEMS))
    for reference in (SUITE, "set.npz", Path("validation")):
        env = gym.make(ENV_ID, problems=reference)
        np.testing.assert_equal(record_steps(env), expected)
        np.testing.assert_equal(record_steps(gym.make(env.spec)), expected)
        team = TeamEnv(1, problems=reference)
        team.reset(seed=3)
        assert team.problem == env.unwrapped.problem
        envs = gym.make_vec(ENV_ID, len(PROBLEMS), problems=reference)
        envs.reset(options={"problems": reference})
        assert envs.problems == list(PROBLEMS.values())
    with pytest.raises(ValueError, match="no such path or suite"):
        gym.make(ENV_ID, problems="missing.npz")
    with pytest.raises(ValueError, match="problems: cannot decode"):
        gym.make(ENV_ID, problems=gym.make(ENV_ID, problems=FIRST).spec.kwargs["problems"][:-8])


@pytest.mark.parametrize(
    ("env_id", "keywords"),
    [
        (ENV_ID, {"problems": FIRST}),
        (ENV_ID, {"problems": {FIRST, SECOND}}),
        (ENV_ID, {"problems": PROBLEMS.values()}),
        ("Atlas-OneRoom-v0", {"problems": PROBLEMS}),
        ("Atlas-Cave-v0", {"problems": SUITE}),
        (ENV_ID, {"rooms": {1, np.int8(4)}, "task_length": (np.int64(2), 3)}),
        (ENV_ID, {"rooms": np.array([1, 2]), "end_on_dead_state": np.True_}),
        (ENV_ID, {"rooms": range(1, 3), "reward": "edge", "edge_bonus": np.float32(0.1)}),
        ("Atlas-PointMass-v0", {"noise": np.float32(0.3)}),
        (
            "Atlas-KeyLock-v0",
            {"layout": Layout(("A.K", "..L"), [(0, 1, False, 2)]), "rope": np.True_},
        ),
    ],
)
def test_spec_round_trips_through_json_and_pickle(env_id, keywords):
    env = gym.make(env_id, **keywords)
    spec = EnvSpec.from_json(env.spec.to_json())
    assert spec == env.spec == pickle.loads(pickle.dumps(env)).spec
    assert env_id in spec.pprint(disable_print=True)
    np.testing.assert_equal(record_steps(gym.make(spec)), record_steps(env))
    expected = record_steps(gym.make_vec(env_id, 2, **keywords))
    np.testing.assert_equal(record_steps(gym.make_vec(spec, 2)), expected)


@pytest.mark.parametrize("env_id", [ENV_ID, "Atlas-PointMass-v0"])
def test_vector_spec_round_trips_with_its_step_limit(env_id):
    mode = AutoresetMode.SAME_STEP
    envs = gym.make_vec(env_id, np.int64(2), autoreset_mode=mode, max_episode_steps=np.int32(3))
    copy = gym.make_vec(EnvSpec.from_json(envs.spec.to_json()))
    assert (copy.num_envs, copy.autoreset_mode, copy.spec.max_episode_steps) == (2, mode, 3)

    unlimited = gym.make_vec(gym.make(env_id, max_episode_steps=-1).spec)
    unlimited.reset(seed=0)
    action = np.zeros_like(unlimited.action_space.sample())
    assert not any(unlimited.step(action)[3].any() for _ in range(520))


@pytest.mark.parametrize(
    "keywords",
    [
        {"problems": FIRST, "rooms": 1},
        {"problems": FIRST, "sampler": "task"},
        {"problems": FIRST, "caves": "training"},
        {"caves": "empty", "objects": 3},
        {"caves": "empty", "task_length": 2},
        {"caves": "empty", "task_kind": "dag"},
        {"edge_bonus": 0.5},
        {"reward": "edge", "shaping_discount": 0.9},
    ],
)
def test_a_keyword_without_effect_raises(keywords):
    message = f"{list(keywords)[-1]} has an effect only"
    for create, argument in (
        (gym.make, ENV_ID),
        (gym.make_vec, ENV_ID),
        (TeamEnv, 1),
        (demonstrate, 1),
    ):
        with pytest.raises(ValueError, match=message):
            create(argument, **keywords)


def save_and_restore(path, saved_keywords, keywords, omit=None):
    source = gym.make_vec(ENV_ID, 2, **saved_keywords)
    source.reset(seed=0)
    state = get_engine_state(source.engine)
    state.pop(omit, None)
    save_state(path, "engine", 1, state)
    with open_state(path, "engine", 1) as state:
        restored = restore_engine(gym.make_vec(ENV_ID, 2, **keywords).engine, state)
    np.testing.assert_equal(restored.problems, source.engine.problems)


@pytest.mark.parametrize(
    ("name", "saved", "value"),
    [
        ("rooms", 2, 1),
        ("sampler", "level", "task"),
        ("objects", 2, 3),
        ("task_length", 2, (2, 3)),
        ("task_kind", "dag", "mixed"),
        ("solvable_only", False, True),
        ("caves", "empty", "random"),
        ("problems", FIRST, SECOND),
        ("reward", "edge", "final"),
        ("max_episode_steps", 20, -1),
        ("max_size", 19, 25),
    ],
)
def test_restore_names_the_setting_that_differs(name, saved, value, tmp_path):
    with pytest.raises(ValueError, match=f"{name} was .*, not "):
        save_and_restore(tmp_path / "run.npz", {name: saved}, {name: value})


def test_restore_accepts_equivalent_settings_and_files_without_any(tmp_path):
    path = tmp_path / "run.npz"
    save_and_restore(path, {"rooms": [2, 1], "objects": 2}, {"rooms": (1, 2), "objects": (2, 2)})
    save_and_restore(path, {"problems": SUITE}, {"problems": list(PROBLEMS.values())})
    save_and_restore(path, {"rooms": 1}, {"rooms": 1}, omit="settings")


RECORD_PROGRAM = """
import pickle, sys
import gymnasium as gym
from gym_atlas.envs.team.env import TeamEnv
from gym_atlas.planner import demonstrate

results = [tuple(demonstrate(2, rooms=1, task_length=2))]
for env in (
    gym.make("Atlas-MultiRoom-v0", reward="potential", task_kind="dag"),
    gym.make_vec("Atlas-MultiRoom-v0", 3, max_episode_steps=9, observation="features"),
    gym.make("Atlas-Cave-v0", caves="random"),
    gym.make_vec("Atlas-PointMass-v0", 2),
    gym.make("Atlas-KeyLock-v0"),
    TeamEnv(2),
):
    env.action_space.seed(0)
    results += [env.reset(seed=1), *(env.step(env.action_space.sample()) for _ in range(30))]
"""


def test_disabled_jit_gives_the_compiled_results():
    program = RECORD_PROGRAM + "pickle.dump(results, sys.stdout.buffer)"
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment)
    compiled = {}
    exec(RECORD_PROGRAM, compiled)
    np.testing.assert_equal(pickle.loads(output), compiled["results"])
