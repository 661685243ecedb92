"""A space inherits the settings that it was not given, and a conflict raises."""

import gymnasium as gym
import numpy as np
import pytest

import gym_atlas
from gym_atlas import load_problems, solve
from gym_atlas.key_lock import Layout
from gym_atlas.planner import NO_PLAN
from gym_atlas.wrappers import CurriculumWrapper, LevelReplay, Mutation
from gym_atlas.wrappers.curricula import DRED, PLR, SFL, DomainRandomisation, TargetSampling
from gym_atlas.wrappers.distributed.sharing import SharedCurriculum
from gym_atlas.wrappers.spaces import (
    AtlasSpace,
    ContextSpace,
    KeyLockSpace,
    SamplerSpace,
    SeedSpace,
    TeamSpace,
)

ONE_ROOM, MULTI_ROOM = "Atlas-OneRoom-v0", "Atlas-MultiRoom-v0"
WRAPPERS = {
    "LevelReplay": lambda env, space: LevelReplay(env, space=space),
    "stacked": lambda env, space: Mutation(LevelReplay(env), space=space),
    "PLR": lambda env, space: CurriculumWrapper(env, PLR(space)),
    "SFL": lambda env, space: CurriculumWrapper(env, SFL(space, capacity=4, candidates=16)),
    "randomisation": lambda env, space: CurriculumWrapper(env, DomainRandomisation(space)),
    "DRED": lambda env, space: CurriculumWrapper(env, DRED(space, originals=8, generator="edits")),
}


def get_widths(envs):
    envs.reset(seed=0)
    return {problem.level.width for problem in envs.unwrapped.problems}


@pytest.mark.parametrize("name", WRAPPERS)
def test_space_inherits_sampler_settings_and_step_limit(name):
    envs = gym.make_vec(ONE_ROOM, 16, max_episode_steps=9, task_length=1, max_size=25)
    envs = WRAPPERS[name](envs, AtlasSpace(planner_budget=5000))
    assert get_widths(envs) == {7}
    assert {len(problem.task.edges) for problem in envs.unwrapped.problems} == {1}
    planner = envs.curriculum.space.planner
    assert (planner.max_steps, planner.budget) == (9, 5000)


def test_shared_curriculum_inherits_problems_and_rejects_another_environment():
    pool = list(load_problems("challenge/choice").values())[:2]
    with SharedCurriculum(DomainRandomisation(AtlasSpace())) as shared:
        envs = CurriculumWrapper(gym.make_vec(MULTI_ROOM, 16, problems=pool), shared)
        envs.reset()
        assert set(envs.unwrapped.problems) <= set(pool)
        CurriculumWrapper(gym.make(MULTI_ROOM, problems=pool[::-1]), shared)
        with pytest.raises(ValueError, match="problems is"):
            CurriculumWrapper(gym.make(MULTI_ROOM), shared)


@pytest.mark.parametrize(
    ("env_keywords", "space_keywords", "setting"),
    [
        ({"rooms": 1}, {"rooms": 4}, "rooms"),
        ({"sampler": "reachable"}, {"sampler": "independent"}, "sampler"),
        ({"max_episode_steps": 20}, {"max_episode_steps": 512}, "max_episode_steps"),
        ({}, {"reward": "edge"}, "reward"),
        ({}, {"max_size": 25}, "max_size"),
        ({"problems": "challenge/choice"}, {"rooms": 2}, "rooms"),
        ({"rooms": 2}, {"problems": "challenge/choice"}, "rooms"),
        ({"problems": "challenge/choice"}, {"problems": "challenge/search"}, "problems"),
    ],
)
def test_conflict_names_the_setting(env_keywords, space_keywords, setting):
    with pytest.raises(ValueError, match=setting):
        LevelReplay(gym.make(MULTI_ROOM, **env_keywords), space=AtlasSpace(**space_keywords))


def test_space_replaces_only_default_sampler_settings():
    envs = LevelReplay(gym.make_vec(MULTI_ROOM, 16, task_length=2), space=AtlasSpace(rooms=2))
    assert get_widths(envs) == {13}
    assert {len(problem.task.edges) for problem in envs.unwrapped.problems} == {2}


def test_one_space_serves_two_different_environments():
    space = AtlasSpace()
    curricula = {1: PLR(space), 2: PLR(space)}
    envs = [
        CurriculumWrapper(gym.make_vec(MULTI_ROOM, 8, rooms=rooms), curriculum)
        for rooms, curriculum in curricula.items()
    ]
    assert list(map(get_widths, envs)) == [{7}, {13}]


@pytest.mark.parametrize(
    ("first", "second", "setting"),
    [(ONE_ROOM, MULTI_ROOM, "rooms"), ("CartPole-v1", "Acrobot-v1", "environment id")],
)
def test_one_curriculum_rejects_a_second_different_environment(first, second, setting):
    curriculum = PLR()
    CurriculumWrapper(gym.make(first), curriculum)
    CurriculumWrapper(gym.make(first, render_mode="rgb_array"), curriculum)
    with pytest.raises(ValueError, match=setting):
        CurriculumWrapper(gym.make(second), curriculum)


def test_rejected_environment_leaves_the_curriculum_usable():
    curriculum = PLR(SeedSpace())
    with pytest.raises(ValueError, match="native vector"):
        CurriculumWrapper(gym.make_vec(ONE_ROOM, 2), curriculum)
    assert CurriculumWrapper(gym.make("CartPole-v1"), curriculum).curriculum is curriculum


def test_sampler_space_inherits_its_bounds():
    envs = gym.make_vec(ONE_ROOM, 16, task_length=(2, 3))
    envs = CurriculumWrapper(envs, TargetSampling(SamplerSpace()))
    assert get_widths(envs) == {7}
    assert {len(problem.task.edges) for problem in envs.unwrapped.problems} == {2, 3}


def test_team_space_inherits_rooms_and_step_limit():
    env = LevelReplay(gym_atlas.parallel_env(2, rooms=1, max_episode_steps=30), space=TeamSpace(2))
    draws = env.curriculum.sample(16)
    assert set(draws.problems["headers"]["width"]) == {7}
    assert draws.tickets["plan_length"].max() <= env.curriculum.space.planner.max_steps == 30


def test_key_lock_space_inherits_the_layout():
    layout = Layout.parse("A.........KL")
    env = LevelReplay(gym.make("Atlas-KeyLock-v0", layout=layout), space=KeyLockSpace())
    env.reset(seed=0)
    assert env.unwrapped.problem == layout
    with pytest.raises(ValueError, match="layout"):
        LevelReplay(env.env, space=KeyLockSpace([Layout.parse("AKL")]))


def test_context_space_inherits_the_target_of_the_domain():
    env = gym.make("Atlas-PointMass-v0")
    box = env.unwrapped.context_box
    explicit_space_env = CurriculumWrapper(
        env, TargetSampling(ContextSpace(box.low, box.high), seed=0)
    )
    default_space_env = CurriculumWrapper(env, TargetSampling(seed=0))
    assert explicit_space_env.curriculum.space.names == box.names
    np.testing.assert_array_equal(
        *(
            wrapper.curriculum.sample(8).problems
            for wrapper in (explicit_space_env, default_space_env)
        )
    )


def test_set_step_limit_plans_the_pool_again():
    space, rng = AtlasSpace(rooms=1, task_length=1), np.random.default_rng(0)
    pool = list(space.unpack(space.sample(20, rng)))
    space = AtlasSpace(problems=pool)
    space.draw(1, rng)
    assert space.set_step_limit(4) and not space.set_step_limit(4)
    draws = space.draw(40, rng)
    expected = [
        solve(problem, max_steps=4).status == "unsolvable"
        for problem in space.unpack(draws.problems)
    ]
    assert (draws.tickets["plan_length"] == NO_PLAN).tolist() == expected
    assert 0 < sum(expected) < 40
