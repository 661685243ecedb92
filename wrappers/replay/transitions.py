"""Replays episodes from their actions to produce actual or counterfactual transitions."""

from typing import NamedTuple

import numpy as np

from gym_atlas.engine.engine import Engine
from gym_atlas.engine.episode import compute_shaping_reward, enter_state, is_terminal, step_machine
from gym_atlas.engine.sources import PoolSource
from gym_atlas.engine.state import EngineConfig, EnvStates, StepOutputs
from gym_atlas.envs.features import FeatureScratch, compute_features, count_features
from gym_atlas.problems.batch import Limits, ProblemBatch, ProblemList
from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.tasks.packed import DEAD_DISTANCE
from gym_atlas.utils.jit import Array, kernel


class Transitions(NamedTuple):
    """A batch of `n` transitions, ordered by episode and then by time.

    Attributes:
        observations, next_observations: In the environment's format, with a leading axis of `n`.
        actions, rewards, terminated, truncated: Of shape `(n,)`.
        episodes: The index into `problems` of each transition, of shape `(n,)`.
        problems: The problem of each episode.
    """

    observations: dict[str, Array] | Array
    actions: Array
    rewards: Array
    next_observations: dict[str, Array] | Array
    terminated: Array
    truncated: Array
    episodes: Array
    problems: ProblemList


def replay_episodes(
    problems: ProblemBatch,
    actions: Array,
    lengths: Array,
    limits: Limits,
    engine_config: EngineConfig,
    counterfactual: bool = False,
    as_features: bool = False,
) -> Transitions:
    """Run each problem with its row of valid actions, for its length or until it terminates.

    With `counterfactual`, return each step's transition in every other reward machine state from
    which acceptance is reachable.
    """
    engine = Engine(problems.size, limits, engine_config, PoolSource(problems))
    before = StepOutputs.create_empty(engine.size, limits, engine_config.view_size)
    engine.reset_to_problems(engine.env_indices, problems, before)
    counterfactual_outcomes = np.zeros((engine.size, limits.max_states), _OUTCOME_DTYPE)
    is_live = (engine.env_states.distances != DEAD_DISTANCE) & (
        np.arange(limits.max_states) != ACCEPT
    )
    is_running, steps = lengths > 0, []
    for step_index in range(max(lengths.max(initial=0), 1)):
        after = StepOutputs.create_empty(engine.size, limits, engine_config.view_size)
        step_actions = np.zeros(engine.size, np.int64)
        step_actions[is_running] = actions[is_running, step_index : step_index + 1].ravel()
        engine.step(step_actions, after)

        (env_indices,) = is_running.nonzero()
        if counterfactual:
            is_other = np.arange(limits.max_states) != before.rm_state[:, None]
            env_indices, states = (is_running[:, None] & is_live & is_other).nonzero()
        previous, current = (
            StepOutputs(*(field[env_indices] for field in outputs)) for outputs in (before, after)
        )
        if counterfactual:
            _compute_counterfactual_outcomes(
                engine.env_states, engine_config, counterfactual_outcomes
            )
            outcomes = counterfactual_outcomes[env_indices, states]
            previous = previous._replace(rm_state=states)
            current = current._replace(
                **{name: outcomes[name] for name in outcomes.dtype.names or ()}
            )
        steps.append((env_indices, step_actions[env_indices], *previous, *current))
        is_running &= ~after.terminated & (lengths > step_index + 1)
        before = after

    columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    episodes, step_actions, *fields = (column[order] for column in columns)
    previous, current = StepOutputs(*fields[: len(before)]), StepOutputs(*fields[len(before) :])
    observations, next_observations = (
        _compute_feature_observations(outputs, limits, engine_config)
        if as_features
        else outputs.get_observations()
        for outputs in (previous, current)
    )
    done_flags = current.terminated, current.truncated
    return Transitions(
        observations,
        step_actions,
        current.reward,
        next_observations,
        *done_flags,
        episodes,
        ProblemList(problems),
    )


def _compute_feature_observations(
    outputs: StepOutputs, limits: Limits, engine_config: EngineConfig
) -> Array:
    features = np.empty((len(outputs.image), count_features(engine_config.view_size)), np.float32)
    return compute_features(
        outputs, FeatureScratch.create_empty(engine_config.view_size, limits.max_states), features
    )


_OUTCOME_DTYPE = np.dtype(
    [("rm_state", np.int64), ("reward", np.float64), ("terminated", np.bool_)]
)


@kernel
def _compute_counterfactual_outcomes(
    env_states: EnvStates, engine_config: EngineConfig, outcomes: Array
) -> None:
    """Step each reward machine from every state on the current grid, then restore its state."""
    for env_index in range(len(outcomes)):
        status = env_states.status[env_index]
        actual_state = status.state
        status.steps -= 1  # undo the step count, since the reward may decay with time
        for state in range(outcomes.shape[1]):
            outcome = outcomes[env_index, state]
            enter_state(state, env_states, env_index)
            distance, reward = status.distance, step_machine(env_states, env_index, engine_config)
            outcome.reward = reward + compute_shaping_reward(
                distance, status.distance, engine_config
            )
            outcome.rm_state, outcome.terminated = status.state, is_terminal(status, engine_config)
        enter_state(actual_state, env_states, env_index)
        status.steps += 1
