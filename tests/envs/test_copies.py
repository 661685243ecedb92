"""Copied environments resume identically, and the caller owns the returned arrays."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from cases import ENV_ID, FETCH, are_identical, run_python, run_random_steps

from gym_atlas.engine.buffers import iterate_arrays

ONE_ROOM_ID = "Atlas-OneRoom-v0"
SHORT_EPISODE_KWARGS = {"max_episode_steps": 6}
LARGE_SHAPE = (300, 300)  # large enough to be recycled
FACTORIES = {
    "single": lambda **keywords: gym.make(ONE_ROOM_ID, **SHORT_EPISODE_KWARGS, **keywords),
    "next step": lambda **keywords: gym.make_vec(
        ONE_ROOM_ID, 5, **SHORT_EPISODE_KWARGS, **keywords
    ),
    "same step": lambda **keywords: FACTORIES["next step"](autoreset_mode="same_step", **keywords),
    "recycled": lambda **keywords: gym.make_vec(
        ONE_ROOM_ID, 1500, **SHORT_EPISODE_KWARGS, **keywords
    ),
}


def collect_arrays(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [value]
    is_container = isinstance(value, tuple | list | np.ndarray)
    return [array for element in value for array in collect_arrays(element)] if is_container else []


def get_address(array):
    return array.__array_interface__["data"][0]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("keywords", [{}, {"observation": "features"}, {"problems": [FETCH]}])
@pytest.mark.parametrize("steps", [0, 4, 6])
@pytest.mark.parametrize("factory_name", FACTORIES)
def test_copy_resumes_identically(factory_name, steps, keywords, duplicate):
    env = FACTORIES[factory_name](**keywords)
    env.reset(seed=0)
    run_random_steps(env, steps)
    env_copy = duplicate(env)
    assert are_identical(run_random_steps(env, 9, seed=1), run_random_steps(env_copy, 9, seed=1))
    assert are_identical(env.reset(), env_copy.reset())


def test_pickle_resumes_in_another_process(tmp_path):
    envs = [FACTORIES["single"](), FACTORIES["next step"]()]
    for env in envs:
        env.reset(seed=0)
        run_random_steps(env, 4)
    path = tmp_path / "envs.pickle"
    path.write_bytes(pickle.dumps([(pickle.dumps(env), run_random_steps(env, 20)) for env in envs]))
    script = """
        import pathlib, pickle, sys
        from cases import are_identical, run_random_steps

        for env, expected in pickle.loads(pathlib.Path(sys.argv[1]).read_bytes()):
            print(are_identical(run_random_steps(pickle.loads(env), 20), expected))
    """
    assert run_python(script, path).split() == ["True", "True"]


@pytest.mark.parametrize("observation", ["dict", "features"])
@pytest.mark.parametrize("factory_name", FACTORIES)
def test_results_are_never_overwritten(factory_name, observation):
    env = FACTORIES[factory_name](observation=observation)
    retained = collect_arrays(env.reset(seed=0))
    snapshots = copy.deepcopy(retained)
    for step in range(16):
        # Keeping only views of some results lets the memory of the others be used again.
        views = [array[-1:] for array in collect_arrays(run_random_steps(env, 1, seed=step))][
            step % 3 :: 3
        ]
        retained += views
        snapshots += copy.deepcopy(views)
    assert are_identical(retained, snapshots)


@pytest.mark.parametrize("observation", ["dict", "features"])
@pytest.mark.parametrize("factory_name", FACTORIES)
def test_modifying_results_does_not_affect_the_environment(factory_name, observation):
    env, untouched = (FACTORIES[factory_name](observation=observation) for _ in range(2))
    result, expected = env.reset(seed=0), untouched.reset(seed=0)
    for step in range(16):
        for array, expected_array in zip(
            collect_arrays(result), collect_arrays(expected), strict=True
        ):
            assert are_identical(array, expected_array)  # despite writes to the earlier arrays
            array[...] = ~array if array.dtype == bool else 99
        result, expected = (
            run_random_steps(env, 1, seed=step),
            run_random_steps(untouched, 1, seed=step),
        )


@pytest.mark.parametrize(
    "create_reference",
    [
        lambda array: array,
        lambda array: array[5:, ::2].T,
        lambda array: array.view(np.uint8),
        lambda array: array.flat,
        memoryview,
        np.from_dlpack,
        lambda array: np.broadcast_to(array[0], (2, LARGE_SHAPE[1])),
    ],
)
def test_memory_is_recycled_only_when_unreferenced(create_reference):
    allocate = iterate_arrays(LARGE_SHAPE, np.float32).__next__
    array = allocate()
    first, reference = get_address(array), create_reference(array)
    del array
    others = {get_address(allocate()) for _ in range(5)}
    assert first not in others and len(others) == 1
    del reference
    assert get_address(allocate()) == first


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize(
    "make_iterable", [dict.values, lambda mapping: (problem for problem in mapping.values())]
)
def test_env_with_a_problem_view_or_generator_can_be_copied(make, make_iterable):
    env = make(ENV_ID, problems=make_iterable({"fetch": FETCH}), max_episode_steps=6)
    assert list(make(env.spec).unwrapped.config.problems) == [FETCH]
    env.reset(seed=0)
    env_copy = pickle.loads(pickle.dumps(env))
    assert env_copy.spec == env.spec
    assert are_identical(run_random_steps(env, 5), run_random_steps(env_copy, 5))
