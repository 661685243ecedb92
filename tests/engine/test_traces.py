"""Replays every step recorded from the ATLAS authors' implementation."""

import gymnasium as gym
import pytest
from recorded_traces import format_rows, read_traces

from gym_atlas import Level, Problem, RewardMachine


@pytest.mark.parametrize("round_trip_yaml", [False, True])
def test_every_step_matches_recorded_trace(atlas_data, round_trip_yaml):
    for trace in read_traces(atlas_data):
        level, task = Level.from_yaml(trace["level"]), RewardMachine.from_yaml(trace["task"])
        if round_trip_yaml:
            level, task = Level.from_yaml(level.to_yaml()), RewardMachine.from_yaml(task.to_yaml())
        env = gym.make("Atlas-MultiRoom-v0", problems=[Problem(level, task)])
        observation, _ = env.reset(seed=0)
        reward = 0.0
        for step_index, expected in enumerate(trace["steps"]):
            location = f"{trace['name']}, step {step_index}"
            if step_index:
                observation, reward, terminated, _, info = env.step(
                    trace["actions"][step_index - 1]
                )
                assert terminated == info["is_success"] == expected["accepted"], location
            assert format_rows(observation["image"]) == expected["view"], location
            assert env.unwrapped.labels() == set(expected["labels"]), location
            assert reward == expected["reward"], location
            assert (observation["rm_state"] == 1) == expected["accepted"], location
