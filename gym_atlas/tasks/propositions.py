"""The propositions: their names, their numbers, and the tiles that each one refers to.

A proposition has a form and one or two object patterns. A pattern is a set of tiles. Numbers
start at 1: the 889 that the ATLAS authors published, in their order, and then `at_goal`. A literal
is a number, negative when negated.
"""

from typing import NamedTuple

import numpy as np

from gym_atlas.levels.tiles import (
    COLOURS,
    DOOR_STATE_NAMES,
    GOAL,
    MOVABLE_NAMES,
    WORD_ALIASES,
    make_tile_mask,
)
from gym_atlas.utils.validation import format_suggestion

FRONT, CARRYING, NEXT, AT = range(4)
FORM_NAMES = ("front", "carrying", "next")
"""The names of the forms that refer to objects. `AT` refers to the ground."""


class Pattern(NamedTuple):
    """A description of an object. An attribute that is None matches anything."""

    type: str
    colour: str | None = None
    state: str | None = None

    @property
    def name(self) -> str:
        return "_".join(attribute for attribute in self if attribute)

    @property
    def tiles(self) -> int:
        """The mask of the tiles that match."""
        if self.type == "goal":
            return 1 << GOAL
        kinds = [kind for kind, name in MOVABLE_NAMES.items() if name == self.type] or [
            kind for kind, name in DOOR_STATE_NAMES.items() if self.state in (name, None)
        ]
        return make_tile_mask(
            kinds, [i for i, name in enumerate(COLOURS) if self.colour in (name, None)]
        )


class Proposition(NamedTuple):
    """A fact about what the agent sees. Only the `NEXT` form has two patterns."""

    form: int
    patterns: tuple[Pattern, ...]

    @property
    def name(self) -> str:
        form = "at" if self.form == AT else FORM_NAMES[self.form]
        return "_".join([form, *(pattern.name for pattern in self.patterns)])


_ANY_COLOUR = (*COLOURS, None)
_ANY_STATE = (*DOOR_STATE_NAMES.values(), None)
_MOVABLES = [Pattern(name, colour) for name in MOVABLE_NAMES.values() for colour in _ANY_COLOUR]
_DOORS_BY_STATE = [Pattern("door", colour, state) for state in _ANY_STATE for colour in _ANY_COLOUR]
_DOORS_BY_COLOUR = [
    Pattern("door", colour, state) for colour in _ANY_COLOUR for state in _ANY_STATE
]

PATTERNS = (*_MOVABLES, *_DOORS_BY_COLOUR)
NUM_PATTERNS = len(PATTERNS)

_PUBLISHED = (
    *(Proposition(FRONT, (pattern,)) for pattern in _MOVABLES + _DOORS_BY_STATE),
    *(Proposition(CARRYING, (pattern,)) for pattern in _MOVABLES),
    *(
        Proposition(NEXT, (first, second))
        for start, first in enumerate(_MOVABLES)
        for second in PATTERNS[start:]
    ),
)
PROPOSITIONS = (*_PUBLISHED, Proposition(AT, (Pattern("goal"),)))
"""Proposition number `n` is `PROPOSITIONS[n - 1]`."""

NUM_PUBLISHED, NUM_PROPOSITIONS = len(_PUBLISHED), len(PROPOSITIONS)
AT_GOAL = NUM_PUBLISHED + 1
NAMES = tuple(proposition.name for proposition in PROPOSITIONS)

_NUMBERS = {
    Proposition(form, ordered).name: number
    for number, (form, patterns) in enumerate(PROPOSITIONS, start=1)
    for ordered in (patterns, patterns[::-1])
}


def encode_literal(literal: str) -> int:
    """Return the signed number of `literal`. `next` may name its objects in either order.

    >>> encode_literal("front_ball_red"), encode_literal("-front_ball_red")
    (1, -1)
    """
    if not isinstance(literal, str):
        raise ValueError(
            f"a literal is a name such as 'front_ball' or '-front_ball', got {literal!r}"
        )
    name = literal.strip().lower()
    sign = -1 if name.startswith("-") else 1
    name = "_".join(WORD_ALIASES.get(word, word) for word in name.removeprefix("-").split("_"))
    if name not in _NUMBERS:
        raise ValueError(f"unknown proposition {literal!r}{format_suggestion(name, _NUMBERS)}")
    return sign * _NUMBERS[name]


def decode_literal(literal: int) -> str:
    """Return the name of a literal's number, with `-` in front when it is negated."""
    if not 0 < abs(literal) <= NUM_PROPOSITIONS:
        raise ValueError(f"literals are numbered 1 to {NUM_PROPOSITIONS}, got {literal!r}")
    return ("-" if literal < 0 else "") + NAMES[abs(literal) - 1]


# The same tables as arrays, for kernels. Row 0 represents padding and matches nothing.
PATTERN_TILES = np.array([pattern.tiles for pattern in PATTERNS], np.int64)
_TILES_BY_PATTERN = {pattern: pattern.tiles for pattern in (*PATTERNS, Pattern("goal"))}
_INDEX_BY_PATTERN = {pattern: index for index, pattern in enumerate(PATTERNS)}

FORM = np.array([FRONT, *(form for form, _ in PROPOSITIONS)], np.uint8)
FIRST_TILES = np.array([0, *(_TILES_BY_PATTERN[p.patterns[0]] for p in PROPOSITIONS)], np.int64)
SECOND_TILES = np.array(
    [0, *(_TILES_BY_PATTERN[p.patterns[1]] if p.form == NEXT else 0 for p in PROPOSITIONS)],
    np.int64,
)

PROPOSITION_NUMBERS = np.zeros((len(FORM_NAMES), NUM_PATTERNS, NUM_PATTERNS), np.int16)
"""`[form, first pattern, last pattern]` → number, or 0. A lone pattern is both first and last."""

for _number, (_form, _patterns) in enumerate(_PUBLISHED, start=1):
    _first, _last = _INDEX_BY_PATTERN[_patterns[0]], _INDEX_BY_PATTERN[_patterns[-1]]
    PROPOSITION_NUMBERS[_form, _first, _last] = PROPOSITION_NUMBERS[_form, _last, _first] = _number
