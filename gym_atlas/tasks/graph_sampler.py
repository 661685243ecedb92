"""Sampling of a reward machine's graph: the states and edges of a chain or a DAG, without literals.

A walk through states 0 to `last_state` is stored as the bit mask of the states that it visits.
"""

from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.packed import NO_EDGE, SOURCE, TARGET
from gym_atlas.utils.bits import count_bits, find_lowest_bit, has_bit
from gym_atlas.utils.jit import Array, Record, device
from gym_atlas.utils.rng import sample_below, sample_between, sample_uniform

MAX_TASK_LENGTH = 24


def get_max_dag_edges(length: int) -> int:
    """Return the maximum number of edges in the union of two walks of up to `length` edges."""
    return length + length // 2


@device
def sample_chain(
    edges: Array, rewards: Array, min_length: int, max_length: int, rng: Record
) -> int:
    """Write a chain of random length to `edges` and `rewards`. Return the number of edges."""
    last_state = sample_between(rng, min_length, max_length)
    walk = (2 << last_state) - 1
    return _write_walks(edges, rewards, walk, walk, last_state)


@device
def sample_dag(edges: Array, rewards: Array, min_length: int, max_length: int, rng: Record) -> int:
    """Write one random walk or, with probability 0.5, the union of two. Return the edge count."""
    first_walk = _sample_walk(min_length, max_length, rng)
    second_walk = _sample_walk(min_length, max_length, rng) if sample_below(rng, 2) else first_walk
    while _measure_shortest_path(first_walk, second_walk) < min_length:
        second_walk = _sample_walk(min_length, max_length, rng)
    return _write_walks(edges, rewards, first_walk, second_walk, max_length)


@device
def _sample_walk(min_length: int, last_state: int, rng: Record) -> int:
    """Sample forward jumps with the paper's weights, keeping at least `min_length` edges."""
    centre = last_state - 1.5
    walk, state = 1, 0
    while state < last_state:
        furthest = last_state - max(min_length - count_bits(walk), 0)
        decay = ((state - centre) / centre) ** 2
        chosen, weight, total = state + 1, 1.0, 0.0
        for candidate in range(state + 1, furthest + 1):
            total += weight
            if sample_uniform(rng) * total < weight:
                chosen = candidate
            weight *= decay
        state = chosen
        walk |= 1 << state
    return walk


@device
def _measure_shortest_path(first_walk: int, second_walk: int) -> int:
    """Return the length of the shortest path, which may switch walks at their shared states."""
    shared_states, total = first_walk & second_walk, 0
    while count_bits(shared_states) > 1:
        start_bit = 1 << find_lowest_bit(shared_states)
        shared_states -= start_bit
        segment_mask = (1 << find_lowest_bit(shared_states)) - start_bit
        total += min(count_bits(first_walk & segment_mask), count_bits(second_walk & segment_mask))
    return total


@device
def _write_walks(
    edges: Array, rewards: Array, first_walk: int, second_walk: int, last_state: int
) -> int:
    edges.reshape(-1)[:] = NO_EDGE
    rewards[:] = 0.0
    visited = first_walk | second_walk
    num_edges = 0
    for state in range(last_state):
        targets = _get_successor_mask(first_walk, state) | _get_successor_mask(second_walk, state)
        while targets:
            target = find_lowest_bit(targets)
            targets &= targets - 1
            edges[num_edges, SOURCE] = _get_state_number(visited, state, last_state)
            edges[num_edges, TARGET] = _get_state_number(visited, target, last_state)
            rewards[num_edges] = 1.0 if target == last_state else 0.0
            num_edges += 1
    return num_edges


@device
def _get_successor_mask(walk: int, state: int) -> int:
    """Return the bit of the state that follows `state` in `walk`, or 0 if there is none."""
    later_states = walk & ~((2 << state) - 1)
    return later_states & -later_states if has_bit(walk, state) else 0


@device
def _get_state_number(visited: int, state: int, last_state: int) -> int:
    if state == 0:
        return START
    if state == last_state:
        return ACCEPT
    return ACCEPT + count_bits(visited & ((1 << state) - 1))
