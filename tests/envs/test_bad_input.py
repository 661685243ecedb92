"""Invalid input raises a ValueError that quotes it, and leaves the environment unchanged."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from cases import (
    CORRIDOR,
    ENV_ID,
    FETCH,
    UNSOLVABLE_TASK,
    are_identical,
    run_random_steps,
    sample_level,
)

from gym_atlas import Problem, RewardMachine
from gym_atlas.tasks.propositions import NAMES

TOO_LARGE = {
    "max_size=25": Problem(sample_level(np.random.default_rng(0), 5, 25), UNSOLVABLE_TASK),
    "max_states=11": Problem(CORRIDOR, RewardMachine.chain(*NAMES[:10])),
    "max_edges=13": Problem(CORRIDOR, RewardMachine((0, 1, name) for name in NAMES[:13])),
    "max_literals=4": Problem(CORRIDOR, RewardMachine([(0, 1, NAMES[:4])])),
}
INVALID_RESETS = [
    ({"seed": -1}, "got -1"),
    ({"seed": 1.5}, "got 1.5"),
    ({"seed": "7"}, "got '7'"),
    ({"seed": 1, "options": {"problme": FETCH}}, "'problme'; did you mean 'problem'"),
    ({"seed": 1, "options": {"problem": "fetch.yaml"}}, "got 'fetch.yaml'"),
    ({"seed": 1, "options": FETCH}, "options must be a dict, got Problem"),
    ({"seed": 1, "options": ["problem"]}, r"options must be a dict, got \['problem'\]"),
    *(
        ({"seed": 1, "options": {"problem": problem}}, required_limit)
        for required_limit, problem in TOO_LARGE.items()
    ),
]


def assert_raises_without_side_effects(env, call, message):
    env.reset(seed=0)
    run_random_steps(env, 3)  # in the vector environment, every episode has just ended
    env_copy = copy.deepcopy(env)
    with pytest.raises(ValueError, match=message):
        call(env)
    assert are_identical(run_random_steps(env, 9), run_random_steps(env_copy, 9))
    assert env.np_random.random() == env_copy.np_random.random()


@pytest.fixture
def env():
    return gym.make(ENV_ID, max_episode_steps=4)


@pytest.fixture
def envs():
    return gym.make_vec(ENV_ID, 3, max_episode_steps=3)


@pytest.mark.parametrize("action", [6, -1, 2**70, 1.0, "left", None, [1], np.array([1, 2])])
def test_invalid_action_raises(env, action):
    assert_raises_without_side_effects(
        env, lambda env: env.step(action), "an action is an integer from 0 to 5, got"
    )


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([0, 1, 6], "got 6 for environment 2"),
        (np.array([0, -1, 0], np.int8), "got -1 for environment 1"),
        ([0, 2**32, 0], "got 4294967296"),
        ([0, 1], r"shape \(2,\)"),
        ([[0], [1], [2]], r"shape \(3, 1\)"),
        ([0, [1], 2], r"actions .*\[0, \[1\], 2\]"),
        ([0.0, 1.5, 2.0], "float64"),
        ([True, False, True], "bool"),
        (1, r"shape \(\)"),
        (None, "None"),
    ],
)
def test_invalid_vector_actions_raise(envs, actions, message):
    assert_raises_without_side_effects(envs, lambda envs: envs.step(actions), message)


@pytest.mark.parametrize(("arguments", "message"), INVALID_RESETS)
def test_invalid_reset_raises(env, arguments, message):
    # Unwrapped, because `TimeLimit` resets its step count before it forwards the reset.
    assert_raises_without_side_effects(env.unwrapped, lambda env: env.reset(**arguments), message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *INVALID_RESETS,
        ({"seed": [1, 2]}, "3 environments, got 2"),
        ({"seed": [1, 2, -3]}, "got -3"),
        ({"seed": [1, [2], 3]}, r"got \[2\]"),
        ({"options": {"reset_mask": [0, 1, 2]}}, "got int64"),
        ({"options": {"reset_mask": [True, [False], True]}}, r"reset_mask .*\[False\]"),
        ({"options": {"reset_mask": [True]}}, r"shape \(1,\)"),
        ({"options": {"problems": [FETCH] * 2}}, "3 environments, got 2"),
        ({"options": {"problems": [FETCH, FETCH, None]}}, "got None"),
        ({"options": {"problems": [FETCH] * 3, "problem": FETCH}}, "got both"),
    ],
)
def test_invalid_vector_reset_raises(envs, arguments, message):
    assert_raises_without_side_effects(envs, lambda envs: envs.reset(**arguments), message)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"room": 1}, "'room'; did you mean 'rooms'"),
        ({"max_steps": 9}, "did you mean 'max_episode_steps'"),
        ({"rooms": 3}, "got 3"),
        ({"rooms": np.array([1, 3])}, r"got array\(\[1, 3\]\)"),
        ({"rooms": [np.array([1, 2])]}, r"got \[array"),
        ({"problems": "chalenge"}, "did you mean 'challenge'"),
        ({"rooms": []}, r"got \[\]"),
        ({"rooms": 1, "objects": 21}, "got 21"),
        ({"objects": (5, 2)}, r"got \(5, 2\)"),
        ({"task_length": 0}, "got 0"),
        ({"task_kind": "tree"}, "got 'tree'"),
        ({"sampler": None}, "got None"),
        ({"reward": "dense"}, "got 'dense'"),
        ({"edge_bonus": float("inf")}, "got inf"),
        ({"shaping_discount": 1.5}, "got 1.5"),
        ({"end_on_dead_state": "false"}, "got 'false'"),
        ({"end_on_dead_state": np.ones(2, bool)}, r"got array\("),
        ({"observation": "pixels"}, "got 'pixels'"),
        ({"view_size": 4}, "got 4"),
        ({"view_size": 33}, "got 33"),
        ({"max_size": 13}, "max_size=19 or more"),
        ({"max_size": 129}, "got 129"),
        ({"task_kind": "dag", "max_literals": 1}, "max_literals=2 or more"),
        ({"problems": []}, "at least one problem"),
        ({"problems": [CORRIDOR]}, "expected a Problem, got Level"),
        ({"problems": [FETCH], "max_edges": 2}, "max_edges=3 or more"),
    ],
)
def test_invalid_keyword_raises(make, keywords, message):
    with pytest.raises(ValueError, match=message):
        make(ENV_ID, **keywords)


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("num_envs", 0),
        ("num_threads", 0),
        ("autoreset_mode", "never"),
        ("max_episode_steps", 0),
        ("max_episode_steps", "9"),
        ("copy", "no"),
        ("device", "tpu"),
        ("render_mode", "svg"),
    ],
)
def test_invalid_vector_keyword_raises(keyword, value):
    with pytest.raises(ValueError, match=f"{keyword} must be .* got {value!r}"):
        gym.make_vec(ENV_ID, **{keyword: value})


@pytest.mark.parametrize("required_limit", TOO_LARGE)
def test_the_spaces_grow_to_hold_supplied_problems(required_limit):
    keyword, size = required_limit.split("=")
    for keywords in ({"problems": {"big": TOO_LARGE[required_limit]}}, {keyword: int(size)}):
        env = gym.make(ENV_ID, **keywords)
        assert env.reset(options={"problem": TOO_LARGE[required_limit]})[0] in env.observation_space
        assert env.unwrapped.problem == TOO_LARGE[required_limit]


def test_problem_option_applies_to_one_episode(env):
    env.reset(seed=0, options={"problem": FETCH})
    assert env.unwrapped.problem == FETCH
    env.reset()
    assert env.unwrapped.problem != FETCH


def test_calls_before_the_first_reset_raise(env, envs):
    calls = [lambda: env.step(0), env.unwrapped.labels, env.render, lambda: env.unwrapped.problem]
    calls += [lambda: envs.step([0, 0, 0]), envs.labels, envs.render, lambda: envs.problems]
    for call in calls:
        with pytest.raises(gym.error.ResetNeeded):
            call()
