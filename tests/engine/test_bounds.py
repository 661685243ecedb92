"""Checks that bounds checking is active. `make suite` runs this file with the other tests.

Each truncated array is a view of a full one, so unchecked code neither corrupts memory nor raises.
"""

import gymnasium as gym
import numpy as np
import pytest
from cases import ENV_ID

from gym_atlas.engine import cpu
from gym_atlas.engine.state import StepOutputs
from gym_atlas.tasks.propositions import NUM_PROPOSITIONS

raises_out_of_bounds = pytest.raises(
    IndexError, match=r"^index is out of bounds$"
)  # Numba's message


@pytest.fixture
def engine():
    envs = gym.make_vec(ENV_ID, 2)
    envs.reset(seed=0)
    return envs.unwrapped.engine


def create_outputs(engine):
    return StepOutputs.create_empty(engine.size, engine.limits, engine.rules.view_size)


def test_out_of_bounds_write_in_kernel_raises(engine):
    truth_values = np.empty((2, NUM_PROPOSITIONS), np.bool_)
    with raises_out_of_bounds:
        cpu.evaluate_labels(engine.env_states, engine.env_indices, engine.rules, truth_values[:1])


def test_out_of_bounds_write_in_device_function_raises(engine):
    engine.env_states = engine.env_states._replace(
        shaped_rewards=engine.env_states.shaped_rewards[:1]
    )
    with raises_out_of_bounds:
        engine.reset_from_source(engine.env_indices, create_outputs(engine))


def test_out_of_bounds_read_in_inlined_function_raises(engine):
    engine.env_states = engine.env_states._replace(grids=engine.env_states.grids[:1])
    with raises_out_of_bounds:
        engine.step(np.zeros(2, np.int64), create_outputs(engine))
