"""Tests of hindsight transitions and problems, by replaying them in the environment."""

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas import Edge, Level, Problem, RewardMachine, solve
from gym_atlas.wrappers import AtlasSpace, HindsightRelabel

ENV_ID = "Atlas-MultiRoom-v0"


def create_env_with_random_episodes(**keywords):
    envs = HindsightRelabel(gym.make_vec(ENV_ID, 32, max_episode_steps=80, **keywords), warm_up=32)
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(6, size=(500, 32)):
        envs.step(actions)
    return envs


def get_observation_row(observations, index):
    if isinstance(observations, dict):
        return {key: array[index].tolist() for key, array in observations.items()}
    return observations[index].tolist()


def convert_to_lists(observation):
    if isinstance(observation, dict):
        return {key: np.asarray(array).tolist() for key, array in observation.items()}
    return observation.tolist()


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"task_kind": "dag", "reward": "edge"},
        {"sampler": "independent", "reward": "potential", "observation": "features"},
    ],
)
def test_relabeled_transitions_match_the_environment(keywords):
    transitions = create_env_with_random_episodes(**keywords).relabeled(60, seed=0)
    env = gym.make(ENV_ID, max_episode_steps=80, **keywords)
    assert len(transitions.problems) > 30
    for episode, problem in enumerate(transitions.problems):
        observation, _ = env.reset(options={"problem": problem})
        for index in np.flatnonzero(transitions.episodes == episode):
            assert convert_to_lists(observation) == get_observation_row(
                transitions.observations, index
            )
            observation, reward, terminated, truncated, info = env.step(transitions.actions[index])
            assert convert_to_lists(observation) == get_observation_row(
                transitions.next_observations, index
            )
            assert reward == transitions.rewards[index]
            assert (terminated, truncated) == (
                transitions.terminated[index],
                transitions.truncated[index],
            )
        assert info["is_success"]


def compute_expected_transition(task, state, labels):
    for edge in task.edges:
        is_satisfied = all(
            (name.lstrip("-") in labels) != name.startswith("-") for name in edge.literals
        )
        if edge.source == state and is_satisfied:
            return edge.target, edge.reward
    return state, 0


def test_counterfactual_transitions_follow_the_reward_machine():
    transitions = create_env_with_random_episodes(
        task_kind="dag", task_length=(2, 4)
    ).counterfactual(12, seed=0)
    env, state_change_count = gym.make(ENV_ID, task_kind="dag"), 0
    for episode, problem in enumerate(transitions.problems):
        live_states = {edge.source for edge in problem.task.edges}
        if len(live_states) == 1:
            assert episode not in transitions.episodes
            continue
        actual = env.reset(options={"problem": problem})[0]["rm_state"]
        for rows in np.flatnonzero(transitions.episodes == episode).reshape(
            -1, len(live_states) - 1
        ):
            assert set(transitions.observations["rm_state"][rows]) == live_states - {actual}
            observation, *_ = env.step(transitions.actions[rows[0]])
            actual, labels = observation["rm_state"], env.unwrapped.labels()
            for index in rows:
                state = transitions.observations["rm_state"][index]
                target, reward = compute_expected_transition(problem.task, state, labels)
                assert (
                    transitions.next_observations["rm_state"][index],
                    transitions.rewards[index],
                ) == (
                    target,
                    reward,
                )
                assert transitions.terminated[index] == (target == 1)
                assert (transitions.next_observations["image"][index] == observation["image"]).all()
                state_change_count += target != state
    assert state_change_count > 10


def test_failure_splits_into_completed_and_remaining_tasks():
    space, rng = AtlasSpace(rooms=(1, 2), task_length=3), np.random.default_rng(0)
    env, checked_count = gym.make(ENV_ID), 0
    for problem in space.unpack(space.sample(30, rng)):
        plan, (observation, _) = solve(problem).actions, env.reset(options={"problem": problem})
        if not plan or observation["rm_state"] != 0:
            continue
        first_transition_step = next(
            n for n, action in enumerate(plan, 1) if env.step(action)[0]["rm_state"] != 0
        )
        rollout = (
            space.pack([problem]),
            np.array([plan[:first_transition_step]]),
            np.array([first_transition_step]),
        )
        (preceding,), (succeeding,) = (
            space.unpack(space.relabel_rollouts(*rollout, [name], rng)[0])
            for name in ("preceding", "succeeding")
        )
        first, *rest = sorted(problem.task.edges, key=lambda edge: edge.source)
        assert preceding == Problem(problem.level, RewardMachine([Edge(0, 1, first.literals, 1.0)]))
        assert succeeding.level == env.unwrapped.level
        assert Level.from_yaml(succeeding.level.to_yaml()) == succeeding.level
        assert [edge.literals for edge in succeeding.task.edges] == [edge.literals for edge in rest]
        checked_count += 1
    assert checked_count > 15


def test_relabeled_problems_enter_the_buffer_with_parent_ids():
    envs = HindsightRelabel(
        gym.make_vec(ENV_ID, 64, max_episode_steps=80), hindsight=1, replay=0.2, warm_up=64
    )
    envs.reset(seed=0)
    for actions in np.random.default_rng(0).integers(6, size=(1000, 64)):
        envs.step(actions)
    stats, metadata = envs.stats(), envs.curriculum.buffer.entries.tickets
    assert min(stats[f"edits/{name}"] for name in ("preceding", "succeeding", "achieved")) > 0
    assert set(metadata["parent"]) - {-1} <= set(metadata["id"])


def test_transitions_are_empty_before_the_first_episode_ends():
    env = HindsightRelabel(gym.make(ENV_ID))
    assert len(env.relabeled().actions) == len(env.counterfactual().actions) == 0
