"""Tests of the `Mission` wrapper."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from minigrid.wrappers import DictObservationSpaceWrapper, FlatObsWrapper

from gym_atlas import Problem, RewardMachine
from gym_atlas.tasks import description
from gym_atlas.wrappers.mission.wrapper import VOCABULARY, Mission

ENV_ID = "Atlas-MultiRoom-v0"


def test_mission_describes_the_current_task():
    env = Mission(gym.wrappers.Autoreset(gym.make(ENV_ID, max_episode_steps=3, task_kind="dag")))
    env.reset(seed=0)
    missions = set()
    for _ in range(60):
        observation, *_ = env.step(0)
        assert observation in env.observation_space
        assert observation["mission"] == env.unwrapped.problem.task.describe()
        missions.add(observation["mission"])
    assert len(missions) > 10


@pytest.mark.parametrize("keywords", [{}, {"copy": False}, {"vectorization_mode": "sync"}])
@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_missions_describe_the_current_tasks(mode, keywords):
    is_sync = "vectorization_mode" in keywords
    mode_keywords = (
        {"vector_kwargs": {"autoreset_mode": mode}} if is_sync else {"autoreset_mode": mode}
    )
    envs = Mission(gym.make_vec(ENV_ID, 4, max_episode_steps=3, **mode_keywords, **keywords))

    def get_expected_missions():
        base_env = envs.unwrapped
        problems = (
            [env.unwrapped.problem for env in base_env.envs] if is_sync else base_env.problems
        )
        return tuple(problem.task.describe() for problem in problems)

    envs.reset(seed=0)
    envs.step(np.zeros(4, int))
    envs.reset(options={"reset_mask": np.array([True, False, False, True])})
    final_observation_count = 0
    for _ in range(12):
        before = get_expected_missions()
        observations, _, terminated, truncated, infos = envs.step(np.zeros(4, int))
        assert observations in envs.observation_space
        assert observations["mission"] == get_expected_missions()
        for env in np.flatnonzero(infos.get("_final_obs", [])):
            assert infos["final_obs"][env] in envs.single_observation_space
            assert infos["final_obs"][env]["mission"] == before[env]
            final_observation_count += 1
        if mode is AutoresetMode.DISABLED and (ended := terminated | truncated).any():
            observations, _ = envs.reset(options={"reset_mask": ended})
            assert observations["mission"] == get_expected_missions()
    assert (final_observation_count > 0) == (mode is AutoresetMode.SAME_STEP)


@pytest.mark.parametrize("size", [None, 3])
def test_description_is_computed_once_per_task(size, monkeypatch):
    calls = []
    monkeypatch.setattr(description, "describe_task", lambda edges: calls.append(edges) or "Wait.")
    env = Mission(gym.make_vec(ENV_ID, size) if size else gym.make(ENV_ID))
    env.reset(seed=0)
    for _ in range(3):
        env.step([4] * size if size else 4)
    assert len(calls) == (size or 1)


def test_minigrid_wrappers_accept_plain_missions():
    env = Mission(gym.make(ENV_ID), plain=True)
    env.reset(seed=0)
    level = env.unwrapped.problem.level
    word_env = DictObservationSpaceWrapper(env, max_words_in_mission=200, word_dict=VOCABULARY)
    character_env = FlatObsWrapper(env, maxStrLen=1000)
    for text, start in [
        ("front_ball then carrying_key_red", "face a ball, then pick up a red key"),
        ("any_order(front_ball then front_key, front_door)", "from stage one, follow"),
    ]:
        options = {"problem": Problem(level, RewardMachine.parse(text))}
        assert env.reset(options=options)[0]["mission"].startswith(start)
        for wrapper in (env, word_env, character_env):
            assert wrapper.reset(options=options)[0] in wrapper.observation_space


def test_copies_and_specs_keep_the_wrapper():
    env = Mission(gym.make(ENV_ID), plain=True)
    mission = env.reset(seed=0)[0]["mission"]
    for env_copy in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert env_copy.step(0)[0]["mission"] == mission
    assert gym.make(env.spec).reset(seed=0)[0]["mission"] == mission


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_feature_observations_raise(make):
    with pytest.raises(ValueError, match="needs the Dict observation"):
        Mission(make(ENV_ID, observation="features"))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("should_copy", [True, False])
def test_missions_pass_through_shared_memory(should_copy):
    keywords = {"wrappers": [Mission], "max_episode_steps": 2}
    async_envs = gym.make_vec(ENV_ID, 2, "async", {"copy": should_copy}, **keywords)
    sync_envs = gym.make_vec(ENV_ID, 2, "sync", **keywords)
    results = [[envs.reset(seed=0)[0]["mission"][:]] for envs in (async_envs, sync_envs)]
    for envs, missions in zip((async_envs, sync_envs), results, strict=True):
        missions += [tuple(envs.step([0, 0])[0]["mission"]) for _ in range(4)]
        envs.close()
    assert results[0] == results[1] and len(set(results[0])) > 1
