"""The planner uses the environment's step limit, and demonstrations are complete."""

import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

from gym_atlas import Level, Problem, RewardMachine, solve
from gym_atlas.envs.team.env import TeamEnv
from gym_atlas.planner import SOLVED, UNSOLVABLE, Expert, demonstrate

ENV_ID = "gym_atlas:Atlas-MultiRoom-v0"


def create_corridor(step_count):
    """Return a problem whose shortest plan is `step_count` forward actions."""
    wall = "# " * (step_count + 4)
    level = Level.parse(f"{wall}\n# > {'. ' * step_count}xb #\n{wall}")
    return Problem(level, RewardMachine.chain("front_door_blue"))


def create_long_problem():
    """Return a problem that needs ten walks of about 60 steps."""
    wall = "# " * 64
    level = Level.parse(f"{wall}\n# xr > {'. ' * 59}xb #\n{wall}")
    return Problem(level, RewardMachine.chain(*["front_door_blue", "front_door_red"] * 5))


def collect_problems(env, count=20):
    problems = []
    for seed in range(count):
        env.reset(seed=seed)
        problems.append(env.unwrapped.problem)
    return problems


FACTORIES = {
    "keyword": lambda limit, **keywords: gym.make(ENV_ID, max_episode_steps=limit, **keywords),
    "outer": lambda limit, **keywords: TimeLimit(gym.make(ENV_ID, **keywords), limit),
    "inner": lambda limit, **keywords: TimeLimit(gym.make(ENV_ID, limit, **keywords), 900),
    "team": lambda limit, **keywords: TeamEnv(1, max_episode_steps=limit, **keywords),
    "outer team": lambda limit, **keywords: TimeLimit(TeamEnv(1, **keywords), limit),
}


@pytest.mark.parametrize("create_env", FACTORIES.values(), ids=FACTORIES)
def test_solvable_only_uses_the_step_limit(create_env):
    pool = [create_corridor(step_count) for step_count in (4, 5, 6)]
    env = create_env(5, problems=pool, solvable_only=True)
    assert set(collect_problems(pickle.loads(pickle.dumps(env)))) == set(pool[:2])

    native = gym.make_vec(ENV_ID, 20, max_episode_steps=20, solvable_only=True)
    native.reset(seed=0)
    sampled = collect_problems(create_env(20, solvable_only=True))
    assert sampled == list(native.problems)
    assert all(solve(problem, max_steps=20).status == "solved" for problem in sampled)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_autoreset_of_gymnasium_vector_envs_uses_the_step_limit(mode):
    pool = [create_corridor(step_count) for step_count in (2, 3, 4)]
    envs = gym.make_vec(ENV_ID, 2, mode, problems=pool, solvable_only=True, max_episode_steps=2)
    envs.reset(seed=0)
    success_count = sum(envs.step(np.full(2, 2))[2].sum() for _ in range(30))
    envs.close()
    assert success_count == 20


@pytest.mark.parametrize("limit", [2000, -1])
def test_plans_may_exceed_512_steps(limit):
    problem = create_long_problem()
    keywords = {"problems": problem, "max_episode_steps": limit}
    env = gym.make(ENV_ID, solvable_only=True, **keywords)
    env.reset(seed=0)
    expert = Expert(env)
    assert any(env.step(expert.act())[2] for _ in range(700))
    assert len(demonstrate(1, **keywords).actions) > 512
    assert len(solve(problem, max_steps=limit).actions) > 512


def test_reset_raises_when_the_limit_excludes_every_problem():
    env = gym.make(ENV_ID, problems=create_long_problem(), solvable_only=True)
    with pytest.raises(ValueError, match="within 512 steps"):
        env.reset()


@pytest.mark.parametrize("is_unwrapped", [False, True])
def test_expert_follows_the_current_time_limit(is_unwrapped):
    env = gym.make(ENV_ID, problems=create_corridor(6))
    expert = Expert(env.unwrapped if is_unwrapped else env)
    for limit, expected in ((6, SOLVED), (5, UNSOLVABLE), (7, SOLVED)):
        TimeLimit(env, limit).reset(seed=0)
        expert.act()
        assert expert.status[0] == expected


@pytest.mark.parametrize("observation", ["dict", "features"])
def test_final_observations_equal_those_of_a_replay(observation, monkeypatch):
    monkeypatch.setattr("gym_atlas.planner.demonstrations._MAX_NUM_ENVS", 4)
    result = demonstrate(10, seed=3, rooms=1, observation=observation)
    actions, starts, final = result.actions, result.starts, result.final_observations
    env = gym.make(ENV_ID, rooms=1, observation=observation, solvable_only=True)
    for episode in range(10):
        env.reset(seed=3 + episode)
        for action in actions[starts[episode] : starts[episode + 1]]:
            expected = env.step(action)[0]
        if observation == "dict":
            np.testing.assert_equal({key: final[key][episode] for key in final}, expected)
        else:
            np.testing.assert_equal(final[episode], expected)
