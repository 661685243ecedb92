"""Sampling of the propositions that label a reward machine's edges."""

import numpy as np

from gym_atlas.levels.packed import Inventory
from gym_atlas.levels.tiles import DOORS, MOVABLES, NUM_TILES, list_tiles
from gym_atlas.tasks.packed import NO_LITERAL
from gym_atlas.tasks.propositions import (
    CARRYING,
    FIRST_TILES,
    FORM,
    FRONT,
    NEXT,
    NUM_PATTERNS,
    NUM_PUBLISHED,
    PATTERN_TILES,
    PATTERNS,
    PROPOSITION_NUMBERS,
    SECOND_TILES,
)
from gym_atlas.utils.bits import count_bits
from gym_atlas.utils.jit import Record, device
from gym_atlas.utils.rng import sample_below, sample_between, sample_set_bit, sample_uniform

# The probabilities of each form, and of specifying a colour or a door state in a pattern.
_FRONT_PROBABILITY, _CARRYING_PROBABILITY = 0.4, 0.25
_COLOUR_PROBABILITY, _STATE_PROBABILITY = 0.75, 0.6

# Indexed by [tile, names_colour, names_state].
_PATTERN_INDICES = np.zeros((NUM_TILES, 2, 2), np.uint8)
for _index, _pattern in enumerate(PATTERNS):
    _names_state = int(_pattern.state is not None) if _pattern.type == "door" else slice(None)
    _PATTERN_INDICES[list_tiles(_pattern.tiles), int(_pattern.colour is not None), _names_state] = (
        _index
    )


@device
def sample_any_proposition(rng: Record) -> int:
    """Sample uniformly from the published propositions."""
    return sample_between(rng, 1, NUM_PUBLISHED)


@device
def is_satisfiable(proposition: int, inventory: Inventory) -> bool:
    """Return whether `inventory` has the objects that `proposition` refers to."""
    first = FIRST_TILES[proposition] & inventory.tiles
    if FORM[proposition] != NEXT:
        return bool(first != 0)
    second = SECOND_TILES[proposition] & inventory.tiles
    has_two_objects = count_bits(first | second) > 1 or first & inventory.repeated != 0
    return bool(first != 0 and second != 0 and has_two_objects)


@device
def refers_to_door(proposition: int) -> bool:
    """Return whether either pattern of `proposition` matches a door."""
    return bool((FIRST_TILES[proposition] | SECOND_TILES[proposition]) & DOORS != 0)


@device
def are_overlapping(proposition: int, other: int) -> bool:
    """Return whether one arrangement of the same objects could make both propositions true."""
    if FORM[proposition] != FORM[other]:
        return False
    first, second = FIRST_TILES[proposition], SECOND_TILES[proposition]
    if FORM[proposition] != NEXT:
        return bool(first & FIRST_TILES[other] != 0)
    in_order = first & FIRST_TILES[other] != 0 and second & SECOND_TILES[other] != 0
    swapped = first & SECOND_TILES[other] != 0 and second & FIRST_TILES[other] != 0
    return bool(in_order or swapped)


@device
def find_matching_patterns(inventory: Inventory) -> int:
    """Return the bit mask of the patterns that match some object in `inventory`."""
    patterns = 0
    for pattern in range(NUM_PATTERNS):
        patterns |= int(PATTERN_TILES[pattern] & inventory.tiles != 0) << pattern
    return patterns


@device
def sample_satisfiable_proposition(inventory: Inventory, patterns: int, rng: Record) -> int:
    """Sample a satisfiable proposition uniformly. `patterns` is from `find_matching_patterns`."""
    if not patterns:
        return NO_LITERAL
    while True:
        # Each proposition has one cell in a table of patterns by (patterns, FRONT, CARRYING).
        first = last = sample_set_bit(rng, patterns)
        form = min(sample_below(rng, count_bits(patterns) + NEXT), NEXT)
        if form == NEXT:
            last = sample_set_bit(rng, patterns)
        proposition = PROPOSITION_NUMBERS[form, first, last]
        if first <= last and proposition != NO_LITERAL and is_satisfiable(proposition, inventory):
            return int(proposition)


@device
def sample_object_proposition(inventory: Inventory, rng: Record) -> tuple[int, int]:
    """Sample a form, then its objects. Return the proposition and the objects' tile mask."""
    if not inventory.tiles:
        return NO_LITERAL, 0
    movables = inventory.tiles & MOVABLES
    form_sample = sample_uniform(rng)
    if not movables or form_sample < _FRONT_PROBABILITY:
        front_tile = sample_set_bit(rng, inventory.tiles)
        return sample_unary_proposition(FRONT, front_tile, rng), 1 << front_tile

    first = sample_set_bit(rng, movables)
    others = inventory.tiles & ~(1 << first & ~inventory.repeated)
    if not others or form_sample < _FRONT_PROBABILITY + _CARRYING_PROBABILITY:
        return sample_unary_proposition(CARRYING, first, rng), 1 << first
    second = sample_set_bit(rng, others)
    return sample_next_proposition(first, second, rng), 1 << first | 1 << second


@device
def sample_unary_proposition(form: int, tile: int, rng: Record) -> int:
    """Sample a proposition that is true when the agent faces or carries `tile`, as per `form`."""
    pattern = _sample_pattern(tile, rng)
    return int(PROPOSITION_NUMBERS[form, pattern, pattern])


@device
def sample_next_proposition(first: int, second: int, rng: Record) -> int:
    """Sample a proposition that is true when the tiles `first` and `second` are seen adjacent."""
    return int(PROPOSITION_NUMBERS[NEXT, _sample_pattern(first, rng), _sample_pattern(second, rng)])


@device
def sample_lock_proposition(lock: int, movables: int, rng: Record) -> int:
    """Sample a proposition that is true of the door tile `lock` only while it is locked."""
    locked = _PATTERN_INDICES[lock, int(sample_uniform(rng) < _COLOUR_PROBABILITY), 1]
    if sample_below(rng, 2):
        return int(PROPOSITION_NUMBERS[FRONT, locked, locked])
    return int(
        PROPOSITION_NUMBERS[NEXT, _sample_pattern(sample_set_bit(rng, movables), rng), locked]
    )


@device
def _sample_pattern(tile: int, rng: Record) -> int:
    """Sample a pattern that matches `tile`."""
    names_colour, names_state = (
        sample_uniform(rng) < _COLOUR_PROBABILITY,
        sample_uniform(rng) < _STATE_PROBABILITY,
    )
    return int(_PATTERN_INDICES[tile, int(names_colour), int(names_state)])
