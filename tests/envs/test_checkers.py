"""Gymnasium's own checkers and wrappers, on every id. A warning fails the test."""

from inspect import signature
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from cases import ENV_ID, FETCH, ROOM_ENV_IDS, are_identical, run_random_steps
from gymnasium.utils.env_checker import check_env
from gymnasium.vector.utils import batch_space

from gym_atlas.envs.config import EnvConfig
from gym_atlas.envs.vector import AtlasVectorEnv

SETTINGS = [
    {},
    {"observation": "features"},
    {"view_size": 7, "task_kind": "dag", "reward": "potential"},
    {"problems": [FETCH]},
]


@pytest.fixture(autouse=True)
def use_dummy_video_driver(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.mark.parametrize("keywords", SETTINGS, ids=lambda keywords: "-".join(keywords))
@pytest.mark.parametrize("env_id", ROOM_ENV_IDS)
def test_check_env(env_id, keywords):
    check_env(gym.make(env_id, **keywords).unwrapped, skip_render_check=bool(keywords))


@pytest.mark.parametrize("mode", [None, "rgb_array", "ansi", "rgb_array_list"])
@pytest.mark.parametrize("env_id", ROOM_ENV_IDS)
def test_passive_checker_passes(env_id, mode):
    env = gym.make(env_id, render_mode=mode, disable_env_checker=False)
    env.reset(seed=0)
    assert all(result[0] in env.observation_space for result in run_random_steps(env, 3))
    assert mode is None or len(env.render())


@pytest.mark.parametrize("keywords", SETTINGS, ids=lambda keywords: "-".join(keywords))
@pytest.mark.parametrize("env_id", ROOM_ENV_IDS)
def test_vector_spaces_equal_batch_space(env_id, keywords):
    env, envs = gym.make(env_id, **keywords), gym.make_vec(env_id, 3, **keywords)
    assert envs.single_observation_space == env.observation_space
    assert envs.single_action_space == env.action_space == gym.spaces.Discrete(6)
    envs.reset(seed=0)
    assert envs.step(envs.action_space.sample())[0] in envs.observation_space
    for space, single in [
        (envs.observation_space, env.observation_space),
        (envs.action_space, env.action_space),
    ]:
        expected = batch_space(single, 3)
        assert space == expected
        space.seed(0), expected.seed(0)
        assert are_identical(space.sample(), expected.sample())


def test_the_observation_is_the_documented_dict():
    space = gym.make(ENV_ID).observation_space
    assert {key: (subspace.shape, subspace.dtype.name) for key, subspace in space.items()} == {
        "direction": ((), "int64"),
        "image": ((5, 5, 3), "uint8"),
        "rm_edges": ((12, 2), "int16"),
        "rm_literals": ((12, 3), "int16"),
        "rm_rewards": ((12,), "float32"),
        "rm_state": ((), "int64"),
    }


def test_flattening_is_lossless():
    env, flat = gym.make(ENV_ID), gym.wrappers.FlattenObservation(gym.make(ENV_ID))
    observation, row = env.reset(seed=3)[0], flat.reset(seed=3)[0]
    assert row in flat.observation_space
    for key, value in gym.spaces.unflatten(env.observation_space, row).items():
        np.testing.assert_array_equal(value, observation[key])


def test_spec_recreates_the_environment():
    env = gym.make(ENV_ID, rooms=2, max_episode_steps=7)
    recreated = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert are_identical(env.reset(seed=0), recreated.reset(seed=0))
    assert are_identical(run_random_steps(env, 20), run_random_steps(recreated, 20))


@pytest.mark.parametrize(
    "wrapper", ["FlattenObservation", "DictInfoToList", "NormalizeReward", "ClipReward"]
)
def test_vector_wrappers_match_on_native_and_sync_envs(wrapper):
    results = []
    for mode in ("vector_entry_point", "sync"):
        envs = gym.make_vec(ENV_ID, 3, mode, max_episode_steps=9, reward="potential")
        envs = getattr(gym.wrappers.vector, wrapper)(envs, *[0.0] * (wrapper == "ClipReward"))
        results.append([envs.reset(seed=0), *run_random_steps(envs, 30)])
    assert are_identical(*results)


def test_episode_statistics_exclude_the_reset_step():
    envs = gym.make_vec(ENV_ID, 2, problems=[FETCH], max_episode_steps=4)
    envs = gym.wrappers.vector.RecordEpisodeStatistics(envs)
    envs.reset(seed=0)
    run_random_steps(envs, 14)
    assert list(envs.length_queue) == [4] * 6


def test_the_manual_lists_every_keyword():
    manual = (Path(__file__).parents[2] / "docs" / "environments.md").read_text(encoding="utf-8")
    keywords = {*signature(EnvConfig).parameters, *signature(AtlasVectorEnv.__init__).parameters}
    assert {name for name in keywords if f"\n| `{name}` |" not in manual} == {"self", "keywords"}
