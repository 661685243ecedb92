"""Episode outcomes for curricula, and saving and restoring an engine's state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gym_atlas.engine.engine import Engine
from gym_atlas.engine.episode import begin_episode, enter_state, is_terminal, mark_lava_failure
from gym_atlas.engine.state import (
    NO_HORIZON,
    NO_STEP_LIMIT,
    PER_EDGE,
    POTENTIAL,
    REWARD_MODES,
    EngineConfig,
    EnvStates,
)
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.problems.validation import validate_batch
from gym_atlas.storage.migrations import upgrade_engine_state
from gym_atlas.storage.states import StateTable, dump_fields, parse_fields, parse_scalar
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.packed import DEAD_DISTANCE
from gym_atlas.utils.jit import Array, force_inline, kernel

NUM_OUTCOMES = 4
_COUNTERS = ("state", "steps", "task_return")

_STORED_CONFIG: StateTable = {
    "view_size": ("view_size", parse_scalar),
    "margin": ("margin", parse_scalar),
    "stride": ("stride", parse_scalar),
    "max_steps": ("max_steps", parse_scalar),
    "end_on_dead_state": ("end_on_dead_state", parse_scalar),
    "shaping": ("reward_mode", parse_scalar),
    "edge_bonus": ("edge_bonus", parse_scalar),
    "discount": ("shaping_discount", parse_scalar),
    "reward_horizon": ("reward_horizon", parse_scalar),
}


def measure_outcomes(engine: Engine, env_indices: Array) -> Array:
    """Return a `(4, len(env_indices))` array: unshaped return, success, progress, terminated."""
    outcomes = np.empty((NUM_OUTCOMES, len(env_indices)))
    _write_outcomes(engine.env_states, env_indices, engine.rules, outcomes)
    return outcomes


def get_engine_state(engine: Engine) -> dict[str, Any]:
    """Return the state from which `restore_engine` resumes every episode."""
    return {
        "at_reset": engine.problems._asdict(),
        "now": engine.snapshot_problems(engine.env_indices)._asdict(),
        "streams": engine.streams,
        "rules": dump_fields(engine.rules, _STORED_CONFIG),
        "settings": engine.get_settings(),
        "is_burnt": engine.env_states.status["is_burnt"],
    } | {name: engine.env_states.status[name] for name in _COUNTERS}


def restore_engine(template: Engine, state: Mapping[str, Any]) -> Engine:
    """Return an engine configured like `template` that resumes from `state`.

    `state` is a result of `get_engine_state`. It is validated, as its file may be untrusted.
    """
    state = upgrade_engine_state(state)
    _check_settings(template, state)
    engine = Engine(
        template.size, template.limits, template.rules, template.source, template.threads
    )
    at_reset, current = (
        validate_batch(state[name]).resize_to(template.limits) for name in ("at_reset", "now")
    )
    if not at_reset.size == current.size == engine.size:
        raise ValueError(f"saved with {current.size} environments, not {engine.size}")
    machine_states = np.empty(engine.size, np.int64)
    np.copyto(machine_states, state["state"])
    if machine_states.min() < 0 or machine_states.max() >= template.limits.max_states:
        raise ValueError(
            f"the saved machine states must be from 0 to {template.limits.max_states - 1}, "
            f"got {machine_states.min()} to {machine_states.max()}"
        )

    engine.problems.put(engine.env_indices, at_reset)
    is_in_lava = np.zeros(engine.size, np.bool_)
    np.copyto(is_in_lava, state["is_burnt"])
    _resume_episodes(engine.env_states, current, machine_states, is_in_lava, engine.rules)
    for name in _COUNTERS:
        np.copyto(engine.env_states.status[name], state[name])
    np.copyto(engine.streams, state["streams"], "no")
    return engine


def _check_settings(engine: Engine, state: Mapping[str, Any]) -> None:
    """Raise ValueError that names the keywords in which `state` differs from `engine`."""
    rules = EngineConfig(**parse_fields(engine.rules, _STORED_CONFIG, state["rules"]))
    saved = {name: str(value) for name, value in state["settings"].items()}
    saved |= _get_config_keywords(rules)
    differences = [
        f"{name} was {saved[name]}, not {value}"
        for name, value in (engine.get_settings() | _get_config_keywords(engine.rules)).items()
        if saved.get(name, value) != value
    ]
    if differences:
        raise ValueError(f"saved with other settings: {'; '.join(differences)}")


def _get_config_keywords(rules: EngineConfig) -> dict[str, Any]:
    """Return the keywords that `rules` came from, without those that have no effect."""
    keywords: dict[str, Any] = {
        "view_size": rules.view_size,
        "max_size": rules.stride - rules.margin,
        "max_episode_steps": None if rules.max_steps == NO_STEP_LIMIT else rules.max_steps,
        "end_on_dead_state": rules.end_on_dead_state,
        "reward": dict(enumerate(REWARD_MODES)).get(rules.reward_mode),
        "reward_horizon": None if rules.reward_horizon == NO_HORIZON else rules.reward_horizon,
    }
    if rules.reward_mode == PER_EDGE:
        keywords["edge_bonus"] = rules.edge_bonus
    if rules.reward_mode == POTENTIAL:
        keywords["shaping_discount"] = rules.shaping_discount
    return keywords


@force_inline
def write_outcome(
    env_states: EnvStates, env_index: int, rules: EngineConfig, outcomes: Array, column: int
) -> None:
    """Write one column of the array that `measure_outcomes` returns."""
    env_state, start_distance = env_states.status[env_index], env_states.distances[env_index, START]
    progress = (
        0.0
        if env_state.distance == DEAD_DISTANCE
        else max(1 - env_state.distance / start_distance, 0.0)
    )
    outcomes[0, column], outcomes[1, column] = env_state.task_return, env_state.state == ACCEPT
    outcomes[2, column], outcomes[3, column] = progress, is_terminal(env_state, rules)


@kernel
def _write_outcomes(
    env_states: EnvStates, env_indices: Array, rules: EngineConfig, outcomes: Array
) -> None:
    for column, env_index in enumerate(env_indices):
        write_outcome(env_states, env_index, rules, outcomes, column)


@kernel
def _resume_episodes(
    env_states: EnvStates,
    levels: ProblemBatch,
    machine_states: Array,
    is_in_lava: Array,
    rules: EngineConfig,
) -> None:
    for env_index, state in enumerate(machine_states):
        begin_episode(env_states, levels, env_index, rules)
        enter_state(state, env_states, env_index)
        if is_in_lava[env_index]:
            mark_lava_failure(env_states.status[env_index])
