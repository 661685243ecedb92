"""Teams against the single-agent environment: random actions, with resets.

One step moves every agent.
"""

import gymnasium as gym
import numpy as np
import pytest
from test_environments import ATLAS_ENV_ID, NUM_ACTIONS, create_single_workload

from gym_atlas import parallel_env
from gym_atlas.wrappers import Mutation

STEPS = 20_000
BASELINE_NAME = "the Gymnasium environment"


def create_team_workload(env, with_state=False):
    rows = np.random.default_rng(0).integers(NUM_ACTIONS, size=(STEPS, env.max_num_agents))
    actions = [dict(zip(env.possible_agents, row, strict=True)) for row in rows.tolist()]
    env.reset(seed=0)

    def run_steps():
        for joint_action in actions:
            env.step(joint_action)
            if with_state:
                env.state()
            if not env.agents:
                env.reset()

    return run_steps


def test_gymnasium(record_rate):
    record_rate(
        BASELINE_NAME,
        create_single_workload(gym.make(ATLAS_ENV_ID), STEPS),
        work=STEPS,
        unit="steps/s",
    )


@pytest.mark.parametrize("num_agents", [1, 2, 8])
@pytest.mark.parametrize("observation", ["dict", "features"])
def test_team(record_rate, observation, num_agents):
    run_steps = create_team_workload(parallel_env(num_agents, observation=observation))
    record_rate(
        f"a team of {num_agents}, {observation}",
        run_steps,
        work=STEPS,
        unit="steps/s",
        against=BASELINE_NAME,
    )


def test_team_with_state(record_rate):
    run_steps = create_team_workload(parallel_env(2), with_state=True)
    record_rate(
        "a team of 2, with state()", run_steps, work=STEPS, unit="steps/s", against=BASELINE_NAME
    )


def test_team_under_mutation(record_rate):
    run_steps = create_team_workload(Mutation(parallel_env(2), warm_up=16))
    record_rate(
        "a team of 2, under Mutation", run_steps, work=STEPS, unit="steps/s", against=BASELINE_NAME
    )
