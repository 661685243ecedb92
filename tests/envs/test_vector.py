"""The native vector environment, against Gymnasium's `SyncVectorEnv` over the single one."""

import os

import gymnasium as gym
import numpy as np
import pytest
from cases import CORRIDOR, ENV_ID, FETCH, FETCH_PLAN, are_identical, run_python, run_random_steps
from gymnasium.vector import AutoresetMode

from gym_atlas import Problem, RewardMachine

NUM_ENVS = 7
EDGE_CASE_PROBLEMS = [
    Problem(CORRIDOR, RewardMachine.chain("-front_ball")),  # accepts at reset
    Problem(CORRIDOR, RewardMachine([(0, 2, "-front_ball")])),  # enters a dead state at reset
    Problem(CORRIDOR, RewardMachine([(0, 0, [], -0.1), (0, 2, "front_key"), (0, 1, "front_door")])),
    Problem(CORRIDOR, RewardMachine.chain("front_key")),
]
EASY = {"rooms": 1, "task_length": (1, 2)}
SETTINGS = {
    "sampled": EASY,
    "features": EASY | {"observation": "features", "reward": "edge"},
    "shaped": EASY | {"reward": "potential", "task_kind": "mixed", "view_size": 7},
    "supplied": {"problems": EDGE_CASE_PROBLEMS, "end_on_dead_state": True},
}


def create_native_and_sync_envs(mode, **keywords):
    keywords = {"max_episode_steps": 11} | keywords
    native = gym.make_vec(ENV_ID, NUM_ENVS, autoreset_mode=mode, **keywords)
    sync = gym.make_vec(ENV_ID, NUM_ENVS, "sync", {"autoreset_mode": mode}, **keywords)
    assert type(native).__name__ == "AtlasVectorEnv"
    assert native.metadata["autoreset_mode"] == native.autoreset_mode == mode
    return native, sync


def normalize_result(value):
    """Convert scalars to arrays and object arrays to lists, since Gymnasium mixes these types."""
    if isinstance(value, dict):
        return {key: normalize_result(element) for key, element in value.items()}
    if isinstance(value, tuple) or getattr(value, "dtype", None) == np.dtype(object):
        return [normalize_result(element) for element in value]
    return None if value is None else np.asarray(value)


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_result_matches_sync_vector_env(mode, settings):
    native, sync = create_native_and_sync_envs(mode, **SETTINGS[settings])
    assert are_identical(native.reset(seed=5), sync.reset(seed=5))
    rng, endings = np.random.default_rng(0), np.zeros(2, int)
    for step in range(300):
        actions = rng.integers(6, size=NUM_ENVS)
        result = native.step(actions)
        assert are_identical(normalize_result(result), normalize_result(sync.step(actions))), step
        assert result[0] in native.observation_space
        endings += result[2].sum(), result[3].sum()

        mask = rng.random(NUM_ENVS) < 0.02
        if mode is AutoresetMode.DISABLED:
            mask |= result[2] | result[3]
        if mask.any():
            seed = [None, step, [None, 3] * 3 + [step]][step % 3]
            results = [
                envs.reset(seed=seed, options={"reset_mask": mask}) for envs in (native, sync)
            ]
            assert are_identical(*results), step
    assert (endings > 5).all()
    assert list(native.problems) == list(sync.get_attr("problem"))
    assert list(native.labels()) == list(sync.call("labels"))


@pytest.mark.parametrize("observation", ["dict", "features"])
def test_copy_false_returns_the_same_values(observation):
    native, sync = create_native_and_sync_envs(
        AutoresetMode.SAME_STEP, observation=observation, **EASY
    )
    native = gym.make_vec(native.spec, NUM_ENVS, copy=False)
    native.reset(seed=0), sync.reset(seed=0)
    rewards = []
    for actions in np.random.default_rng(0).integers(6, size=(60, NUM_ENVS)):
        result = native.step(actions)
        assert are_identical(normalize_result(result), normalize_result(sync.step(actions)))
        rewards.append(result[1])
    assert np.shares_memory(rewards[0], rewards[-1])


def test_results_do_not_depend_on_the_thread_count():
    """Runs in a subprocess, since a process that has used threads is not safe to fork."""
    script = """
        import gymnasium as gym
        from cases import ENV_ID, are_identical, run_random_steps

        for size in (2, 101):
            runs = []
            for threads in (1, 2, 3):
                envs = gym.make_vec(ENV_ID, size, num_threads=threads, max_episode_steps=20)
                runs.append([envs.reset(seed=0), *run_random_steps(envs, 50)])
                try:
                    envs.step([0] * (size - 1) + [6])
                except ValueError:
                    runs[-1] += run_random_steps(envs, 50)
            are_equal = all(are_identical(runs[0], run) for run in runs)
            print(envs.engine.threads, len(runs[-1]), are_equal)
    """
    environment = os.environ | {"NUMBA_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"}
    assert run_python(script, env=environment).splitlines() == ["3 101 True"] * 2


def test_a_run_does_not_depend_on_the_size_of_the_batch():
    small_batch, large_batch = (gym.make_vec(ENV_ID, size, max_episode_steps=2) for size in (2, 50))
    small_batch.reset(seed=10), large_batch.reset(seed=0)
    for _ in range(9):
        small_batch.step(np.zeros(2, int)), large_batch.step(np.zeros(50, int))
        assert small_batch.problems == large_batch.problems[10:12]


def test_unseeded_environments_differ():
    first, second = gym.make_vec(ENV_ID, 3), gym.make_vec(ENV_ID, 3)
    first.reset(), second.reset(seed=[0, None, None])
    assert len({*first.problems, *second.problems}) == 6


def test_problems_option_applies_to_one_episode():
    pool_problem = EDGE_CASE_PROBLEMS[-1]
    envs = gym.make_vec(ENV_ID, 3, problems=[pool_problem], autoreset_mode="same_step")
    envs.reset(seed=0, options={"problems": [FETCH, pool_problem, FETCH]})
    assert envs.problems == [FETCH, pool_problem, FETCH]
    for action in FETCH_PLAN:
        *_, infos = envs.step([action, 0, 0])
    assert infos["final_info"]["is_success"].tolist() == [True, False, False]
    assert envs.problems == [pool_problem, pool_problem, FETCH]


@pytest.mark.parametrize(
    "options",
    [{"problem": FETCH}, {"problems": [FETCH]}, {"problems": [EDGE_CASE_PROBLEMS[0], FETCH] * 2}],
)
def test_problem_options_respect_the_reset_mask(options):
    envs = gym.make_vec(ENV_ID, 4)
    envs.reset(seed=0)
    before = list(envs.problems)
    envs.reset(options=options | {"reset_mask": [False, True, False, False]})
    assert envs.problems == [before[0], FETCH, *before[2:]]


def test_an_ended_environment_must_be_reset_when_autoreset_is_off():
    envs = gym.make_vec(ENV_ID, 2, max_episode_steps=1, autoreset_mode="Disabled")
    with pytest.raises(gym.error.ResetNeeded):
        envs.reset(options={"reset_mask": np.array([True, False])})
    envs.reset(seed=0)
    envs.step([0, 0])
    envs.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(gym.error.ResetNeeded, match="environment 1 has ended"):
        envs.step([0, 0])


@pytest.mark.parametrize(
    ("limit", "expected_steps"), [({}, [512]), ({"max_episode_steps": None}, [])]
)
def test_episodes_are_truncated_at_the_step_limit(limit, expected_steps):
    envs = gym.make_vec(ENV_ID, 1, problems=[FETCH], **limit)
    envs.reset(seed=0)
    assert [step for step in range(1, 600) if envs.step([0])[3][0]] == expected_steps


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_on_episodes_end_is_called_once_per_episode_before_reset(mode):
    envs = gym.make_vec(ENV_ID, NUM_ENVS, autoreset_mode=mode, max_episode_steps=9, **EASY)
    reported = []

    def record_ended(ended):
        assert envs.engine.env_states.status["steps"][ended].all()
        reported.append(ended.tolist())

    envs.on_episodes_end = record_ended
    envs.reset(seed=0)
    endings = [
        np.flatnonzero(result[2] | result[3]).tolist() for result in run_random_steps(envs, 100)
    ]
    assert reported == [ended for ended in endings if ended]
