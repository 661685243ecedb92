"""Tests that a curriculum plans for the effective step limit of its episodes."""

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas import Level, Problem, RewardMachine, solve
from gym_atlas.wrappers import CurriculumWrapper, LevelReplay, Mutation
from gym_atlas.wrappers.curricula import SFL

ENV_ID, IDLE_ACTION, STEP_LIMIT = "Atlas-MultiRoom-v0", 5, 6


def create_corridor_problem(step_count):
    """Return a problem whose shortest plan has `step_count` steps."""
    row = "# > " + ". " * step_count + "ob #"
    walls = "# " * len(row.split())
    return Problem(Level.parse(f"{walls}\n{row}\n{walls}"), RewardMachine.chain("front_ball"))


POOL = [create_corridor_problem(step_count) for step_count in range(1, 13)]


def get_plan_lengths(problems):
    return {len(solve(problem).actions) for problem in problems}


@pytest.mark.parametrize("wrap", [LevelReplay, lambda env: CurriculumWrapper(env, SFL())])
def test_outer_time_limit_applies_from_the_first_reset(wrap):
    env, served_problems = (
        gym.wrappers.TimeLimit(wrap(gym.make(ENV_ID, problems=POOL)), STEP_LIMIT),
        set(),
    )
    env.reset(seed=0)
    for _ in range(200):
        served_problems.add(env.unwrapped.problem)
        while not any(env.step(IDLE_ACTION)[2:4]):
            pass
        env.reset()
    assert get_plan_lengths(served_problems) == set(range(1, STEP_LIMIT + 1))


def test_sampled_and_mutated_problems_fit_an_outer_time_limit():
    inner = Mutation(gym.make(ENV_ID), warm_up=8)
    env = gym.wrappers.TimeLimit(inner, STEP_LIMIT)
    env.reset(seed=0)
    for _ in range(60):
        while not any(env.step(IDLE_ACTION)[2:4]):
            pass
        env.reset()
    statuses = [
        solve(problem, max_steps=STEP_LIMIT).status for problem in inner.curriculum.problems()
    ]
    assert len(statuses) > 8
    assert "unsolvable" not in statuses


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
def test_limit_is_inferred_from_truncations_and_withdrawn_by_a_longer_episode(mode):
    envs = gym.make_vec(ENV_ID, 8, vectorization_mode=mode, problems=POOL, max_episode_steps=20)
    envs = LevelReplay(envs)

    def play_rollouts(rollout_count, step_count):
        for _ in range(rollout_count):
            for _ in range(step_count):
                envs.step(np.full(8, IDLE_ACTION))
            envs.reset()
        return get_plan_lengths(envs.curriculum.problems())

    envs.reset(seed=0)
    assert play_rollouts(20, STEP_LIMIT) == set(range(1, STEP_LIMIT + 1))
    assert play_rollouts(20, 20) == set(range(1, 13))


def test_short_rollouts_after_long_episodes_evict_nothing():
    envs = LevelReplay(gym.make_vec(ENV_ID, 8, problems=POOL, max_episode_steps=20))
    envs.reset(seed=0)
    for _ in range(400):
        envs.step(np.full(8, IDLE_ACTION))
    for _ in range(20):
        envs.reset()
        envs.step(np.full(8, IDLE_ACTION))
    assert envs.stats()["size"] == len(POOL)


def test_unsolvable_pool_warns_and_is_not_buffered():
    envs = LevelReplay(gym.make_vec(ENV_ID, 4, problems=POOL[8:], max_episode_steps=STEP_LIMIT))
    with pytest.warns(UserWarning, match="proved unsolvable within 6 steps") as caught:
        envs.reset(seed=0)
        for _ in range(STEP_LIMIT):
            envs.step(np.full(4, IDLE_ACTION))
    assert not any("planner_work" in str(warning.message) for warning in caught)
    assert (envs.stats()["episodes"], envs.stats()["size"]) == (4, 0)


def test_a_withdrawn_limit_restores_the_problems_that_it_excluded(tmp_path):
    def create_env():
        return LevelReplay(gym.make_vec(ENV_ID, 8, problems=POOL, max_episode_steps=20))

    trained, previewed, resumed = create_env(), create_env(), create_env()
    trained.reset(seed=0)
    for _ in range(400):
        trained.step(np.full(8, IDLE_ACTION))
    trained.curriculum.save(tmp_path / "trained.npz")
    previewed.curriculum.load(tmp_path / "trained.npz")
    for _ in range(7):
        previewed.reset()
        previewed.step(np.full(8, IDLE_ACTION))
    assert get_plan_lengths(previewed.curriculum.problems()) == {1}

    previewed.curriculum.save(tmp_path / "previewed.npz")
    resumed.curriculum.load(tmp_path / "previewed.npz")
    resumed.reset()
    for _ in range(20):
        resumed.step(np.full(8, IDLE_ACTION))
    assert set(resumed.curriculum.problems()) == set(POOL)


def test_the_smallest_time_limit_of_the_sub_environments_applies():
    wrappers = [lambda env: gym.wrappers.TimeLimit(env, 100)]
    keywords = {"problems": POOL, "max_episode_steps": STEP_LIMIT, "wrappers": wrappers}
    assert LevelReplay(gym.make_vec(ENV_ID, 2, "sync", **keywords)).curriculum.space.step_limit == 6
    factories = [lambda limit=limit: gym.make(ENV_ID, max_episode_steps=limit) for limit in (8, 9)]
    with pytest.raises(ValueError, match="differ in max_episode_steps"):
        LevelReplay(gym.vector.SyncVectorEnv(factories))


def test_an_outer_limit_that_counts_repeated_actions_is_corrected():
    class RepeatTwice(gym.Wrapper):
        def step(self, action):
            self.env.step(action)
            return self.env.step(action)

    inner = LevelReplay(gym.make(ENV_ID, problems=POOL))
    env = gym.wrappers.TimeLimit(RepeatTwice(inner), STEP_LIMIT // 2)
    for _ in range(7):
        env.reset()
        while not env.step(IDLE_ACTION)[3]:
            pass
    assert inner.curriculum.space.step_limit == STEP_LIMIT
