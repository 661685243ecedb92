"""The edges of a reward machine, their size limits and their normal form."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gym_atlas.tasks.propositions import decode_literal, encode_literal
from gym_atlas.utils import validation

START, ACCEPT = 0, 1

MAX_STATES = 1024
MAX_EDGES = 4096
MAX_LITERALS = 64
MAX_REWARD = 1e30  # observations show rewards as float32


class Edge(NamedTuple):
    """A transition that fires when all its literals hold. `-name` negates a proposition.

    A self-loop's reward is also given when no edge fires. Only a self-loop may have no literals:
    it then never fires, and only defines that reward.
    """

    source: int
    target: int
    literals: tuple[str, ...]
    reward: float = 0.0


def get_state_name(state: int) -> str:
    """Return the name that task files use for `state`.

    >>> [get_state_name(state) for state in range(4)]
    ['u0', 'uA', 'u1', 'u2']
    """
    return "uA" if state == ACCEPT else f"u{max(state - 1, 0)}"


def normalise_edges(edges: Iterable[Any]) -> tuple[Edge, ...]:
    """Validate `edges`, group them by source and renumber the states consecutively."""
    if isinstance(edges, str) or not isinstance(edges, Iterable):
        raise ValueError(f"edges must be a list of edges, got {edges!r}")
    validated_edges = [_validate_edge(edge) for edge in edges]
    rewards: dict[tuple[int, int], float] = {}
    for source, target, _, reward in validated_edges:
        if rewards.setdefault((source, target), reward) != reward:
            raise ValueError(
                f"a reward belongs to a pair of states, but the edges from {source} to {target} "
                f"have both {rewards[source, target]} and {reward}"
            )

    retained_edges = [edge for edge in validated_edges if edge.literals]
    pairs = {(edge.source, edge.target) for edge in retained_edges}
    retained_edges += [
        Edge(*pair, (), reward) for pair, reward in rewards.items() if reward and pair not in pairs
    ]
    states = sorted({START, ACCEPT}.union(*(edge[:2] for edge in retained_edges)))
    check_size(len(states), len(retained_edges))

    state_numbers = {state: number for number, state in enumerate(states)}
    renumbered = (
        Edge(state_numbers[edge.source], state_numbers[edge.target], edge.literals, edge.reward)
        for edge in retained_edges
    )
    return tuple(sorted(renumbered, key=lambda edge: edge.source))


def check_size(state_count: int, edge_count: int) -> None:
    """Raise ValueError if a count exceeds `MAX_STATES` or `MAX_EDGES`."""
    if state_count > MAX_STATES or edge_count > MAX_EDGES:
        raise ValueError(
            f"the machine is past the limit of {MAX_STATES} states and {MAX_EDGES} edges"
        )


def _validate_edge(edge: Any) -> Edge:
    if not isinstance(edge, tuple | list) or len(edge) not in (3, 4):
        raise ValueError(f"an edge is (source, target, literals, reward), got {edge!r}")
    source, target, literals, reward = Edge(*edge)
    source = validation.validate_integer("an edge's source", source, 0)
    target = validation.validate_integer("an edge's target", target, 0)
    if source == ACCEPT:
        raise ValueError(f"state {ACCEPT} accepts, so no edge may leave it, got {edge!r}")

    names = literals if isinstance(literals, tuple | list) else [literals]
    unique_literals = tuple(dict.fromkeys(decode_literal(encode_literal(name)) for name in names))
    if not unique_literals and source != target:
        raise ValueError(f"an edge without literals would never fire, got {edge!r}")
    if len(unique_literals) > MAX_LITERALS:
        raise ValueError(
            f"an edge has {len(unique_literals)} literals, past the limit of {MAX_LITERALS}"
        )
    return Edge(
        source,
        target,
        unique_literals,
        validation.validate_number("a reward", reward, -MAX_REWARD, MAX_REWARD),
    )
