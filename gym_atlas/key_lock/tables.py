"""A layout's complete MDP as arrays, so that a learner's step is a table lookup."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gym_atlas.key_lock.layout import MAX_ITEMS, MAX_SIDE, Layout
from gym_atlas.key_lock.rules import (
    NUM_SENSORS,
    RUNNING,
    STATE,
    PackedLayout,
    count_actions,
    read_sensors,
    step_states,
)
from gym_atlas.utils.jit import Array

TABLE_CACHE_SIZE = 32
MAX_STATES = MAX_SIDE**2 * 2**MAX_ITEMS
"""Only a layout with a rope can exceed this: the rope multiplies the states by the pit count."""


class TransitionTable(NamedTuple):
    """The transitions of every reachable non-terminal state. Row 0 is the initial state.

    Attributes:
        states, sensors: One row per state.
        next_states, rewards, outcomes: Shape `(states, actions)`. An action that terminates the
            episode leads to the initial state.
    """

    states: Array
    sensors: Array
    next_states: Array
    rewards: Array
    outcomes: Array


@lru_cache(maxsize=TABLE_CACHE_SIZE)
def build_transition_table(layout: Layout, rope: bool) -> TransitionTable:
    """Enumerate all transitions breadth-first. The result is cached and shared between callers."""
    packed_layout, actions = PackedLayout.from_layout(layout), np.arange(count_actions(rope))
    initial_state = packed_layout.create_initial_state().view(np.int64).item()
    state_indices, layers, expanded_count = {initial_state: 0}, [], 0
    while expanded_count < len(state_indices):
        frontier, expanded_count = (
            np.array(list(state_indices)[expanded_count:]),
            len(state_indices),
        )
        successors = frontier.repeat(len(actions))
        rewards, outcomes = np.empty(len(successors)), np.empty(len(successors), np.uint8)
        step_states(
            packed_layout,
            successors.view(STATE),
            np.tile(actions, len(frontier)),
            rewards,
            outcomes,
        )
        successors[outcomes != RUNNING] = initial_state
        next_indices = [
            state_indices.setdefault(state, len(state_indices)) for state in successors.tolist()
        ]
        layers.append((next_indices, rewards, outcomes))
        if len(state_indices) > MAX_STATES:
            raise ValueError(
                f"with a rope, this layout has more than {MAX_STATES:,} states, too many for a "
                "table: give it fewer pits, keys or locks"
            )

    states = np.array(list(state_indices)).view(STATE)
    sensors = np.empty((len(states), NUM_SENSORS), np.float32)
    read_sensors(packed_layout, states, sensors)
    columns = (
        np.concatenate(chunks).reshape(len(states), -1) for chunks in zip(*layers, strict=True)
    )
    return TransitionTable(states, sensors, *columns)
