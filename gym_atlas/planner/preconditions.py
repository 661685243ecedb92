"""Task analysis: edge preconditions as bit masks of tiles, as used by the proofs and searches."""

from typing import NamedTuple

import numpy as np

from gym_atlas.levels.tiles import CLOSED_DOOR, OPEN_DOOR, get_colour_mask
from gym_atlas.problems.batch import Limits
from gym_atlas.tasks.packed import NO_LITERAL, SOURCE
from gym_atlas.tasks.propositions import AT, CARRYING, FIRST_TILES, FORM, FRONT, NEXT, SECOND_TILES
from gym_atlas.utils.jit import Array, Record, device

ANY_TILE = -1
_MAX_EARLIER_EDGES = 16  # the number of higher-priority edges that an edge is compared with

PRECONDITION_DTYPE = np.dtype(
    [
        ("fronts", np.int64),  # mask of the allowed front tiles
        ("pockets", np.int64),  # mask of the allowed carried tiles
        ("grounds", np.int64),  # mask of the allowed tiles under the agent
        ("num_pairs", np.int32),  # the number of `next` literals, of either sign
        ("needs_pair", np.bool_),  # whether any of them is positive
    ],
    align=True,
)
"""The necessary conditions for an edge to fire."""

RELEVANT_TILES_DTYPE = np.dtype(
    [
        ("named", np.int64),  # mask of the tiles that any literal references
        ("firsts", np.int64),  # masks of the first and second operands of the `next` literals
        ("seconds", np.int64),
        ("switches", np.int64),  # mask of the door colours for which open or closed matters
        ("start", np.int32),  # the index range of the state's outgoing edges
        ("stop", np.int32),
    ],
    align=True,
)
"""The tiles that the edges out of a state reference."""


class AnalysedTask(NamedTuple):
    """A packed reward machine, with the tables that `analyse_task` fills."""

    num_states: int
    edges: Array
    literals: Array
    preconditions: Array  # for each edge
    pairs: Array  # each edge's `next` literals
    relevant_tiles: Array  # for each state, and in the last row for all of them


class TaskScratch(NamedTuple):
    """Scratch space for the fields of an `AnalysedTask` that are not in a batch."""

    preconditions: Array
    pairs: Array
    relevant_tiles: Array

    @classmethod
    def create_empty(cls, limits: Limits) -> "TaskScratch":
        return cls(
            np.zeros(limits.max_edges, PRECONDITION_DTYPE),
            np.zeros((limits.max_edges, limits.max_literals + _MAX_EARLIER_EDGES), np.int16),
            np.zeros(limits.max_states + 1, RELEVANT_TILES_DTYPE),
        )


@device
def analyse_task(task: AnalysedTask) -> None:
    """Fill `task.preconditions`, `task.pairs` and `task.relevant_tiles`."""
    for relevant in task.relevant_tiles:
        relevant.named = relevant.firsts = relevant.seconds = relevant.switches = 0
        relevant.start = relevant.stop = 0
    for edge in range(len(task.edges)):
        relevant, precondition = (
            task.relevant_tiles[task.edges[edge, SOURCE]],
            task.preconditions[edge],
        )
        if relevant.stop == 0:
            relevant.start = edge
        relevant.stop = edge + 1

        precondition.fronts = ANY_TILE if task.literals[edge, 0] != NO_LITERAL else 0
        precondition.pockets = precondition.grounds = ANY_TILE
        precondition.num_pairs, precondition.needs_pair = 0, False
        for slot in range(task.literals.shape[1]):
            literal = int(task.literals[edge, slot])
            if literal != NO_LITERAL:
                _require_literal(literal, precondition, task.pairs[edge])
                _add_relevant_tiles(abs(literal), relevant)
                _add_relevant_tiles(abs(literal), task.relevant_tiles[-1])
        for earlier_edge in range(max(relevant.start, edge - _MAX_EARLIER_EDGES), edge):
            _exclude_earlier_edge(task.literals[earlier_edge], precondition, task.pairs[edge])


@device
def _require_literal(literal: int, precondition: Record, pairs: Array) -> None:
    tiles = FIRST_TILES[literal] if literal > 0 else ~FIRST_TILES[-literal]
    if FORM[abs(literal)] == FRONT:
        precondition.fronts &= tiles
    elif FORM[abs(literal)] == CARRYING:
        precondition.pockets &= tiles
    elif FORM[abs(literal)] == AT:
        precondition.grounds &= tiles
    else:
        pairs[precondition.num_pairs] = literal
        precondition.num_pairs += 1
        precondition.needs_pair |= literal > 0


@device
def _exclude_earlier_edge(earlier_literals: Array, precondition: Record, pairs: Array) -> None:
    """Add to `precondition` what follows from an earlier edge not firing."""
    unimplied_count, negated_literal = 0, 0
    for slot in range(len(earlier_literals)):
        literal = int(earlier_literals[slot])
        if literal != NO_LITERAL and not _implies_literal(precondition, pairs, literal):
            unimplied_count, negated_literal = unimplied_count + 1, -literal
    if unimplied_count == 1:
        _require_literal(negated_literal, precondition, pairs)
    elif unimplied_count == 0 and earlier_literals[0] != NO_LITERAL:
        precondition.fronts = 0


@device
def _implies_literal(precondition: Record, pairs: Array, literal: int) -> bool:
    if FORM[abs(literal)] == NEXT:
        is_listed = False
        for slot in range(precondition.num_pairs):
            is_listed |= pairs[slot] == literal
        return is_listed
    form = FORM[abs(literal)]
    allowed_tiles = (
        precondition.fronts
        if form == FRONT
        else precondition.grounds
        if form == AT
        else precondition.pockets
    )
    violating_tiles = ~FIRST_TILES[literal] if literal > 0 else FIRST_TILES[-literal]
    return bool(allowed_tiles & violating_tiles == 0)


@device
def _add_relevant_tiles(proposition: int, relevant: Record) -> None:
    first_tiles, second_tiles = FIRST_TILES[proposition], SECOND_TILES[proposition]
    relevant.named |= first_tiles | second_tiles
    relevant.switches |= get_colour_mask(first_tiles | second_tiles, OPEN_DOOR) ^ get_colour_mask(
        first_tiles | second_tiles, CLOSED_DOOR
    )
    if FORM[proposition] == NEXT:
        relevant.firsts |= first_tiles
        relevant.seconds |= second_tiles
