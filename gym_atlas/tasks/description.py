"""English descriptions of reward machines.

A sequence of steps, guarded steps, forks and any-order groups is described as an instruction. Any
other reward machine is described state by state. In both forms, no edge is described twice.
"""

import string
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import NamedTuple

from gym_atlas.tasks.edges import ACCEPT, START, Edge
from gym_atlas.tasks.graph import find_live_states, find_reachable_states
from gym_atlas.tasks.propositions import PROPOSITIONS, Pattern, encode_literal

CHARACTERS = string.ascii_letters + string.digits + " ,.:;()"

# The vocabulary of descriptions, except for numbers and object names.
WORDS = """
a after an and any applies at avoid be begin cannot carry carrying completed each either else face
facing fail finish first follow from go if in next no or order pick rule see seeing stage stay step
task that the then to until up whichever while you
""".split()  # noqa: SIM905
GOAL_WORDS = ("goal", "reach", "reaching")

# One verb for each form of proposition.
_COMMANDS = ("face", "pick up", "see", "reach")
_VERBS = ("face", "carry", "see", "reach")
_GERUNDS = ("facing", "carrying", "seeing", "reaching")

_FAIL = -1  # represents every dead state
type _Condition = tuple[tuple[str, ...], ...]  # any of these conjunctions


class _Exit(NamedTuple):
    target: int
    condition: _Condition


class _Segment(NamedTuple):
    """The description of a path, and the state in which the path ends."""

    text: str
    end_state: int


def describe_task(edges: Sequence[Edge]) -> str:
    """Describe in one sentence how to reach the accepting state. Rewards are omitted."""
    live_states = find_live_states(edges)
    if START not in live_states:
        return "The task cannot be completed."
    describer = _TaskDescriber(edges, live_states)
    sentence = describer.describe_as_instruction() or describer.describe_as_stages()
    return f"{sentence[0].upper()}{sentence[1:]}."


def get_max_description_length(max_edges: int, max_literals: int) -> int:
    """Return an upper bound on a description's length, even with its digits spelled out."""
    opening, per_edge, per_literal = 80, 100, 60
    return opening + max_edges * (per_edge + max_literals * per_literal)


class _TaskDescriber:
    def __init__(self, edges: Sequence[Edge], live_states: set[int]) -> None:
        edges_by_source = defaultdict(list)
        for source, target, literals, _ in edges:
            if literals and source in live_states:
                edges_by_source[source].append(
                    (target if target in live_states else _FAIL, literals)
                )

        self.exits: dict[int, list[_Exit]] = {ACCEPT: [], _FAIL: []}
        for source, outgoing in edges_by_source.items():
            exits = self.exits[source] = [
                _Exit(target, tuple(literals for _, literals in group))
                for target, group in groupby(outgoing, key=lambda edge: edge[0])
            ]
            if exits[-1].target == source:  # a self-loop matters only if it shadows a later edge
                exits.pop()
        arcs = (
            (source, transition.target)
            for source, transitions in self.exits.items()
            for transition in transitions
        )
        self.states = find_reachable_states(START, arcs)
        self.in_degrees = Counter(
            [
                START,
                *(transition.target for state in self.states for transition in self.exits[state]),
            ]
        )

    def describe_as_instruction(self) -> str | None:
        segments: dict[int, str] = {}
        state = START
        while state != ACCEPT:
            segment = (
                self._describe_step(state)
                or self._describe_group(state)
                or self._describe_fork(state)
            )
            if segment is None or state in segments:
                return None
            segments[state], state = segment
        return ", then ".join(segments.values())

    def describe_as_stages(self) -> str:
        stages = [state for state in self.states if state not in (ACCEPT, _FAIL)]
        names = {state: f"stage {number}" for number, state in enumerate(stages, start=1)}

        def describe_rule(state: int, transition: _Exit) -> str:
            ends = {ACCEPT: "finish", _FAIL: "fail", state: "stay"}
            action = ends.get(transition.target) or f"go to {names[transition.target]}"
            return f"{action} if you {_describe_condition(transition.condition, _VERBS)}"

        rules_text = "; ".join(
            f"in {names[state]}, "
            + ", else ".join(describe_rule(state, transition) for transition in self.exits[state])
            for state in stages
        )
        return f"from stage 1, follow the first rule that applies at each step: {rules_text}"

    def _describe_step(self, state: int) -> _Segment | None:
        """Describe a state with one forward transition and at most one failing transition."""
        exits = self.exits[state]
        forward = [transition for transition in exits if transition.target != _FAIL]
        if len(forward) != 1 or len(exits) > 2:
            return None
        target, condition = forward[0]
        if len(exits) == 1:
            return _Segment(_describe_condition(condition, _COMMANDS), target)
        fails_first = exits[0].target == _FAIL
        danger = _describe_condition(exits[0 if fails_first else 1].condition, _GERUNDS)
        until = "until after" if fails_first else "until"
        return _Segment(
            f"avoid {danger} {until} you {_describe_condition(condition, _VERBS)}", target
        )

    def _describe_group(self, state: int) -> _Segment | None:
        """Describe a state from which a fixed set of conditions must be met, in any order."""
        conditions = tuple(transition.condition for transition in self.exits[state])
        layer = {conditions: state}  # keyed by the remaining conditions
        for _ in conditions:
            next_layer: dict[tuple[_Condition, ...], int] = {}
            for remaining, source in layer.items():
                if tuple(transition.condition for transition in self.exits[source]) != remaining:
                    return None
                for index, (target, _) in enumerate(self.exits[source]):
                    if (
                        next_layer.setdefault(remaining[:index] + remaining[index + 1 :], target)
                        != target
                    ):
                        return None
            if len(set(next_layer.values())) < len(next_layer):
                return None
            layer = next_layer
        if len(conditions) < 2 or layer[()] == _FAIL:
            return None
        *others, last = (_describe_condition(condition, _COMMANDS) for condition in conditions)
        comma = "," if len(others) > 1 or " while " in others[0] or " or " in others[0] else ""
        return _Segment(f"{', '.join(others)}{comma} and {last} in any order", layer[()])

    def _describe_fork(self, state: int) -> _Segment | None:
        """Describe a state whose edges begin separate chains that end in the same state."""
        branches, ends = [], set()
        for target, condition in self.exits[state]:
            steps = [_describe_condition(condition, _COMMANDS)]
            while self.in_degrees[target] == 1 and (step := self._describe_step(target)):
                steps.append(step.text)
                target = step.end_state
            branches.append(" and then ".join(steps))
            ends.add(target)
        if len(ends) != 1:
            return None
        return _Segment(f"either {', or '.join(branches)} (whichever you begin first)", ends.pop())


def _describe_condition(condition: _Condition, verbs: Sequence[str]) -> str:
    options = []
    for conjunction in condition:
        main, *others = sorted(conjunction, key=lambda literal: literal.startswith("-"))
        concurrent = " and ".join(_describe_literal(literal, _GERUNDS) for literal in others)
        options.append(_describe_literal(main, verbs) + (f" while {concurrent}" if others else ""))
    return " or ".join(options)


@cache
def _describe_literal(literal: str, verbs: Sequence[str]) -> str:
    number = encode_literal(literal)
    form, patterns = PROPOSITIONS[abs(number) - 1]
    objects = " next to ".join(map(describe_pattern, patterns))
    if number > 0:
        return f"{verbs[form]} {objects}"
    # "Pick up no key" would allow one that is held already.
    return f"{(_VERBS if verbs == _COMMANDS else verbs)[form]} no {objects.split(' ', 1)[1]}"


def describe_pattern(pattern: Pattern) -> str:
    """Return a noun phrase for `pattern`, such as "an open red door"."""
    words = " ".join(word for word in reversed(pattern) if word)
    return f"{'an' if words[0] in 'aeiou' else 'a'} {words}"
