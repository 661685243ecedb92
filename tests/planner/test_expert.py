"""`Expert` in running environments, and `demonstrate`."""

import gymnasium as gym
import numpy as np
import pytest
from cases import (
    CORRIDOR,
    ENV_ID,
    FETCH,
    FETCH_PLAN,
    LEFT,
    UNSOLVABLE_TASK,
    are_identical,
    start_episode,
)

from gym_atlas import Problem
from gym_atlas.planner import SOLVED, UNSOLVABLE, Expert, demonstrate


def run_episode(env, expert):
    """Run the expert to the end of the episode. Return its actions and whether it succeeded."""
    actions = []
    while True:
        actions.append(expert.act())
        _, _, terminated, truncated, info = env.step(actions[-1])
        if terminated or truncated:
            return actions, info["is_success"]


def test_expert_replans_after_reset():
    env, _ = start_episode(FETCH)
    expert = Expert(env)
    for _ in range(2):
        assert run_episode(env, expert) == (FETCH_PLAN, True)
        env.reset()


def test_expert_replans_after_other_actions():
    env, rng = gym.make(ENV_ID, rooms=1), np.random.default_rng(0)
    expert = Expert(env)
    for seed in range(30):
        env.reset(seed=seed)
        for action in rng.integers(6, size=12):
            expert.act()  # the expert's action is discarded
            if env.step(action)[2]:
                break
        else:
            assert run_episode(env, expert)[1]


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_expert_succeeds_in_every_episode_of_vector_env(mode):
    envs = gym.make_vec(ENV_ID, 16, solvable_only=True, autoreset_mode=mode, max_episode_steps=40)
    envs.reset(seed=0)
    expert, success_count = Expert(envs), 0
    for _ in range(200):
        _, rewards, terminated, truncated, _ = envs.step(expert.act())
        assert np.array_equal(rewards == 1, terminated)
        assert not (truncated & ~terminated).any()
        success_count += terminated.sum()
        if mode == gym.vector.AutoresetMode.DISABLED and terminated.any():
            envs.reset(options={"reset_mask": terminated})
    assert success_count >= 16 * 4


@pytest.mark.parametrize(("limit", "status"), [(8, UNSOLVABLE), (9, SOLVED)])
def test_expert_accounts_for_remaining_steps(limit, status):
    env, _ = start_episode(FETCH, max_episode_steps=limit)
    for _ in range(4):
        env.step(LEFT)
    expert = Expert(env)
    expert.act()
    assert expert.status.tolist() == [status]


def test_expert_turns_left_without_plan():
    env, _ = start_episode(Problem(CORRIDOR, UNSOLVABLE_TASK), max_episode_steps=6)
    assert run_episode(env, Expert(env)) == ([LEFT] * 6, False)


@pytest.mark.parametrize("keywords", [{}, {"sampler": "level", "observation": "features"}])
def test_demonstrations_replay_in_a_single_environment(keywords):
    demonstrations = demonstrate(260, seed=5, **keywords)  # more episodes than one batch
    assert len(demonstrations.starts) == 261
    env = gym.make(ENV_ID, solvable_only=True, **keywords)
    for episode in [0, 1, 255, 256, 259]:
        observation, _ = env.reset(seed=5 + episode)
        for row in range(*demonstrations.starts[episode : episode + 2]):
            if keywords:
                assert are_identical(observation, demonstrations.observations[row])
            else:
                for key, column in demonstrations.observations.items():
                    assert np.array_equal(observation[key], column[row])
            observation, reward, terminated, _, info = env.step(demonstrations.actions[row])
            assert (reward, terminated) == (
                demonstrations.rewards[row],
                demonstrations.terminated[row],
            )
        assert info["is_success"]


def test_demonstrate_uses_only_solvable_problems_of_pool():
    demonstrations = demonstrate(2, problems=[FETCH, Problem(CORRIDOR, UNSOLVABLE_TASK)])
    assert demonstrations.actions.tolist() == FETCH_PLAN * 2
    assert demonstrations.starts.tolist() == [0, 5, 10]


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="expected an Atlas environment"):
        Expert(gym.make("CartPole-v1"))
    with pytest.raises(gym.error.ResetNeeded):
        Expert(gym.make(ENV_ID)).act()
    with pytest.raises(ValueError, match="episodes must be"):
        demonstrate(0)
    with pytest.raises(ValueError, match="solvable_only=False"):
        demonstrate(1, solvable_only=False)
    with pytest.raises(ValueError, match="autoreset_mode='disabled'"):
        demonstrate(5, autoreset_mode="disabled")


def test_expert_uses_step_limit_when_problems_is_dict_view():
    env = gym.make(ENV_ID, problems={"fetch": FETCH}.values(), max_episode_steps=1)
    env.reset()
    expert = Expert(env)
    expert.act()
    assert expert.status[0] == UNSOLVABLE
