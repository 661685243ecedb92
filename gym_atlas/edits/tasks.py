"""Edits of a packed reward machine of any topology. Each returns whether it applied.

An edit may leave edges unsorted, erased or unreachable: `normalise_machine` restores the normal
form.
"""

from typing import NamedTuple

from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.packed import (
    DEAD_DISTANCE,
    NO_EDGE,
    NO_LITERAL,
    SOURCE,
    TARGET,
    count_edges,
    count_states,
    measure_distances,
)
from gym_atlas.utils.jit import Array, Record, device
from gym_atlas.utils.rng import sample_below

_NOT_FOUND = -1


class EditableMachine(NamedTuple):
    """A view of one reward machine in a batch, and two scratch arrays indexed by state."""

    edges: Array
    literals: Array
    rewards: Array
    state_scratch: Array
    second_state_scratch: Array


@device
def switch_proposition(machine: EditableMachine, proposition: int, rng: Record) -> bool:
    """Replace a random edge's proposition, also in its sibling edges, which may negate it."""
    edges, literals = machine.edges, machine.literals
    chosen_edge = sample_below(rng, count_edges(edges))
    source, old_proposition = edges[chosen_edge, SOURCE], abs(literals[chosen_edge, 0])
    if old_proposition == NO_LITERAL or _uses_proposition(machine, source, proposition):
        return False
    for edge in range(len(edges)):
        for slot in range(literals.shape[1]):
            if edges[edge, SOURCE] == source and abs(literals[edge, slot]) == old_proposition:
                literals[edge, slot] = proposition if literals[edge, slot] > 0 else -proposition
    return True


@device
def insert_state(machine: EditableMachine, proposition: int, max_states: int, rng: Record) -> bool:
    """Insert a state: before the start state, or after an edge that leads towards acceptance."""
    edges, rewards = machine.edges, machine.rewards
    new_state = count_states(edges)
    if new_state >= max_states or count_edges(edges) == len(edges):
        return False
    edge = _sample_progress_edge(machine, rng)
    if edge == _NOT_FOUND or sample_below(rng, count_edges(edges) + 1) == 0:
        if _uses_proposition(machine, START, proposition):
            return False
        _rename_state(edges, START, new_state)
        _append_edge(machine, START, new_state, proposition, 0.0)
        return True
    source, target = edges[edge, SOURCE], edges[edge, TARGET]
    if _uses_proposition(machine, source, proposition) or _uses_proposition(
        machine, target, proposition
    ):
        return False
    _append_edge(machine, new_state, target, proposition, rewards[edge])
    edges[edge, TARGET], rewards[edge] = new_state, 0.0
    return True


@device
def remove_state(machine: EditableMachine, rng: Record) -> bool:
    """Remove a state and redirect its incoming edges to a successor, or erase a dead-end edge."""
    edges, rewards, distances = machine.edges, machine.rewards, machine.state_scratch
    measure_distances(edges, ACCEPT, distances)
    skipped_edge = sample_below(rng, count_edges(edges))
    state, next_state, reward = (
        edges[skipped_edge, SOURCE],
        edges[skipped_edge, TARGET],
        rewards[skipped_edge],
    )
    if state == NO_EDGE or distances[state] == DEAD_DISTANCE:
        return False
    if distances[next_state] == DEAD_DISTANCE:
        _erase_edge(machine, skipped_edge)
        return True
    if distances[next_state] >= distances[state] or (state == START and next_state == ACCEPT):
        return False
    for edge in range(len(edges)):
        is_back_edge = edges[edge, SOURCE] == next_state and edges[edge, TARGET] == state
        if edges[edge, SOURCE] == state or is_back_edge:
            _erase_edge(machine, edge)
        elif edges[edge, TARGET] == state:
            edges[edge, TARGET], rewards[edge] = next_state, reward
    if state == START:
        _rename_state(edges, next_state, START)
    return True


@device
def add_branch(
    machine: EditableMachine,
    first_proposition: int,
    second_proposition: int,
    max_states: int,
    rng: Record,
) -> bool:
    """Add a path of one or two edges parallel to an edge, mutually exclusive if literals fit."""
    edges, literals = machine.edges, machine.literals
    edge, free_edge_count = _sample_progress_edge(machine, rng), len(edges) - count_edges(edges)
    if (
        edge == _NOT_FOUND
        or free_edge_count == 0
        or _uses_proposition(machine, edges[edge, SOURCE], first_proposition)
    ):
        return False
    source, target, reward = edges[edge, SOURCE], edges[edge, TARGET], machine.rewards[edge]
    new_state = count_states(edges)
    if (
        free_edge_count > 1
        and new_state < max_states
        and second_proposition != first_proposition
        and sample_below(rng, 3)
    ):
        _append_edge(machine, new_state, target, second_proposition, reward)
        target, reward = new_state, 0.0
    branch = _append_edge(machine, source, target, first_proposition, reward)
    if literals[edge, 0] > 0 and _add_literal(literals[edge], -first_proposition):
        _add_literal(literals[branch], -literals[edge, 0])
    return True


@device
def add_avoidance(machine: EditableMachine, proposition: int, max_states: int, rng: Record) -> bool:
    """Forbid `proposition` in one state: it blocks an edge, restarts the task, or fails it."""
    edges = machine.edges
    edge = _sample_progress_edge(machine, rng)
    if edge == _NOT_FOUND or _uses_proposition(machine, edges[edge, SOURCE], proposition):
        return False
    source, penalty_type = edges[edge, SOURCE], sample_below(rng, 4)
    if penalty_type == 0:
        return _add_literal(machine.literals[edge], -proposition)
    target = START if penalty_type == 1 and source != START else _find_dead_state(machine)
    if target >= max_states or count_edges(edges) == len(edges):
        return False
    penalty_edge = _append_edge(machine, source, target, proposition, 0.0)
    for edge_index in range(
        penalty_edge, 0, -1
    ):  # to the front, so that it fires before its siblings
        _swap_edges(machine, edge_index, edge_index - 1)
    return True


@device
def set_accepting_state(machine: EditableMachine, state: int) -> None:
    """Make `state` accepting, with reward 1. Keep the paths to it and their dead ends."""
    edges, distances_to_accept, distances_to_state = (
        machine.edges,
        machine.state_scratch,
        machine.second_state_scratch,
    )
    measure_distances(edges, ACCEPT, distances_to_accept)
    measure_distances(edges, state, distances_to_state)
    for edge in range(count_edges(edges)):
        target = edges[edge, TARGET]
        if edges[edge, SOURCE] == state or (
            distances_to_state[target] == DEAD_DISTANCE
            and distances_to_accept[target] != DEAD_DISTANCE
        ):
            _erase_edge(machine, edge)
        elif target == state:
            edges[edge, TARGET], machine.rewards[edge] = ACCEPT, 1.0


@device
def set_start_state(machine: EditableMachine, state: int) -> None:
    """Make `state` the start state, which keeps the remainder of the task."""
    temporary_state = count_states(machine.edges)
    _rename_state(machine.edges, START, temporary_state)
    _rename_state(machine.edges, state, START)
    _rename_state(machine.edges, temporary_state, state)


@device
def normalise_machine(machine: EditableMachine) -> None:
    """Remove unreachable states, renumber the rest without gaps, and sort the edges by source."""
    edges, rewards, new_indices = machine.edges, machine.rewards, machine.state_scratch
    _mark_reachable(edges, new_indices)
    state_count = 0
    for state in range(len(new_indices)):
        new_indices[state], state_count = (
            (state_count, state_count + 1) if new_indices[state] else (_NOT_FOUND, state_count)
        )
    for edge in range(len(edges)):
        if edges[edge, SOURCE] == NO_EDGE or new_indices[edges[edge, SOURCE]] == _NOT_FOUND:
            _erase_edge(machine, edge)
            continue
        source, target = new_indices[edges[edge, SOURCE]], new_indices[edges[edge, TARGET]]
        edges[edge, SOURCE], edges[edge, TARGET] = source, target
        while edge and not NO_EDGE < edges[edge - 1, SOURCE] <= source:
            _swap_edges(machine, edge, edge - 1)
            edge -= 1
        for earlier_edge in range(edge):  # a reward belongs to a pair of states
            if edges[earlier_edge, SOURCE] == source and edges[earlier_edge, TARGET] == target:
                rewards[edge] = rewards[earlier_edge]


@device
def _mark_reachable(edges: Array, is_reachable: Array) -> None:
    is_reachable[:] = False
    is_reachable[START] = is_reachable[ACCEPT] = has_changed = True
    while has_changed:
        has_changed = False
        for edge in range(len(edges)):
            source, target = edges[edge, SOURCE], edges[edge, TARGET]
            if source != NO_EDGE and is_reachable[source] and not is_reachable[target]:
                is_reachable[target] = has_changed = True


@device
def _sample_progress_edge(machine: EditableMachine, rng: Record) -> int:
    """Sample an edge that reduces the distance to acceptance, or return _NOT_FOUND."""
    edges, distances = machine.edges, machine.state_scratch
    measure_distances(edges, ACCEPT, distances)
    chosen_edge, candidate_count = _NOT_FOUND, 0
    for edge in range(count_edges(edges)):
        if distances[edges[edge, TARGET]] < distances[edges[edge, SOURCE]]:
            candidate_count += 1
            chosen_edge = edge if sample_below(rng, candidate_count) == 0 else chosen_edge
    return chosen_edge


@device
def _find_dead_state(machine: EditableMachine) -> int:
    """Return an existing state that cannot reach acceptance, or else the next unused index."""
    measure_distances(machine.edges, ACCEPT, machine.state_scratch)
    state, num_states = ACCEPT, count_states(machine.edges)
    while state < num_states and machine.state_scratch[state] != DEAD_DISTANCE:
        state += 1
    return state


@device
def _uses_proposition(machine: EditableMachine, state: int, proposition: int) -> bool:
    """Return whether an edge out of `state` has `proposition` or its negation."""
    for edge in range(len(machine.edges)):
        for slot in range(machine.literals.shape[1]):
            is_same = abs(machine.literals[edge, slot]) == proposition
            if is_same and machine.edges[edge, SOURCE] == state:
                return True
    return False


@device
def _add_literal(literals: Array, literal: int) -> bool:
    for slot in range(len(literals)):
        if literals[slot] == NO_LITERAL:
            literals[slot] = literal
            return True
    return False


@device
def _append_edge(
    machine: EditableMachine, source: int, target: int, proposition: int, reward: float
) -> int:
    edge = count_edges(machine.edges)
    machine.edges[edge, SOURCE], machine.edges[edge, TARGET] = source, target
    machine.literals[edge, 0], machine.rewards[edge] = proposition, reward
    return edge


@device
def _erase_edge(machine: EditableMachine, edge: int) -> None:
    machine.edges[edge] = NO_EDGE
    machine.literals[edge] = NO_LITERAL
    machine.rewards[edge] = 0.0


@device
def _rename_state(edges: Array, old_state: int, new_state: int) -> None:
    endpoints = edges.reshape(-1)
    for index in range(len(endpoints)):
        if endpoints[index] == old_state:
            endpoints[index] = new_state


@device
def _swap_edges(machine: EditableMachine, first_edge: int, second_edge: int) -> None:
    edges, literals, rewards = machine.edges, machine.literals, machine.rewards
    for column in (SOURCE, TARGET):
        edges[first_edge, column], edges[second_edge, column] = (
            edges[second_edge, column],
            edges[first_edge, column],
        )
    for slot in range(literals.shape[1]):
        literals[first_edge, slot], literals[second_edge, slot] = (
            literals[second_edge, slot],
            literals[first_edge, slot],
        )
    rewards[first_edge], rewards[second_edge] = rewards[second_edge], rewards[first_edge]
