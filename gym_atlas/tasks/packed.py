"""Kernel functions on packed reward machines: the padded edge arrays of the observation."""

from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.utils.jit import Array, device

NO_EDGE = -1
NO_LITERAL = 0
SOURCE, TARGET = 0, 1
DEAD_DISTANCE = 2**15 - 1
"""The distance of a state that cannot reach the accepting state."""


@device
def count_edges(edges: Array) -> int:
    """Return the number of edges before the padding."""
    edge_count = 0
    while edge_count < len(edges) and edges[edge_count, SOURCE] != NO_EDGE:
        edge_count += 1
    return edge_count


@device
def count_states(edges: Array) -> int:
    """Return the number of states, including the start state and the accepting state."""
    max_state = ACCEPT
    for edge in range(len(edges)):
        max_state = max(max_state, edges[edge, SOURCE], edges[edge, TARGET])
    return max_state + 1


@device
def find_outgoing_edges(edges: Array, state: int) -> tuple[int, int]:
    """Return the (start, stop) index range of the edges that leave `state`."""
    start = 0
    while start < len(edges) and NO_EDGE < edges[start, SOURCE] < state:
        start += 1
    stop = start
    while stop < len(edges) and edges[stop, SOURCE] == state:
        stop += 1
    return start, stop


@device
def measure_distances(edges: Array, goal: int, distances: Array) -> None:
    """Write to `distances` the number of edges on the shortest path from each state to `goal`."""
    distances[:] = DEAD_DISTANCE
    distances[goal] = 0
    num_edges = count_edges(edges)
    improved = True
    while improved:
        improved = False
        for edge in range(num_edges - 1, -1, -1):
            candidate_distance = distances[edges[edge, TARGET]] + 1
            if candidate_distance < distances[edges[edge, SOURCE]]:
                distances[edges[edge, SOURCE]] = candidate_distance
                improved = True
