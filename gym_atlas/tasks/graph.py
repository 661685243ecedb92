"""Reachability between the states of a reward machine."""

from collections import defaultdict
from collections.abc import Iterable

from gym_atlas.tasks.edges import ACCEPT, Edge


def find_reachable_states(origin: int, arcs: Iterable[tuple[int, int]]) -> list[int]:
    """Return `origin` and the states reachable from it by `arcs`, in breadth-first order."""
    successors = defaultdict(list)
    for source, target in arcs:
        successors[source].append(target)
    reachable, seen = [origin], {origin}
    for state in reachable:
        for target in successors[state]:
            if target not in seen:
                seen.add(target)
                reachable.append(target)
    return reachable


def find_live_states(edges: Iterable[Edge]) -> set[int]:
    """Return the states with a path to the accepting state. The others are dead states."""
    return set(find_reachable_states(ACCEPT, ((edge.target, edge.source) for edge in edges)))
