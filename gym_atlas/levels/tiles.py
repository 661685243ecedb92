"""Tiles: the contents of a cell, encoded in one byte as `8 * kind + colour`.

There are fewer than 64 tiles, so any set of them is a bit mask. The terrain kind has no colour,
and uses its eight codes for the types of ground.
"""

from collections.abc import Iterable

import numpy as np

from gym_atlas.utils.jit import device

TERRAIN, BALL, SQUARE, KEY, OPEN_DOOR, CLOSED_DOOR, LOCKED_DOOR = range(7)
UNSEEN, FLOOR, WALL, GOAL, LAVA, MOSS = range(6)
WORD_ALIASES = {"gray": "grey", "box": "square"}
RIGHT, DOWN, LEFT, UP = range(4)

COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
MOVABLE_NAMES = {BALL: "ball", SQUARE: "square", KEY: "key"}
DOOR_STATE_NAMES = {CLOSED_DOOR: "closed", LOCKED_DOOR: "locked", OPEN_DOOR: "open"}

NUM_COLOURS = len(COLOURS)
NUM_DIRECTIONS = 4
TILES_PER_KIND = 8
NUM_TILES = 64


def make_tile_mask(kinds: Iterable[int], colours: Iterable[int] = range(NUM_COLOURS)) -> int:
    """Return the mask of the tiles that have one of these kinds and one of these colours."""
    colour_mask = sum(1 << colour for colour in colours)
    return sum(colour_mask << TILES_PER_KIND * kind for kind in kinds)


def list_tiles(tiles: int) -> list[int]:
    """List the tiles in the bit mask `tiles`."""
    return [tile for tile in range(NUM_TILES) if tiles >> tile & 1]


MOVABLES = make_tile_mask(MOVABLE_NAMES)
KEYS = make_tile_mask([KEY])
DOORS = make_tile_mask(DOOR_STATE_NAMES)
LOCKED_DOORS = make_tile_mask([LOCKED_DOOR])
CAVE_TILES = 1 << GOAL | 1 << LAVA | 1 << MOSS
WALKABLE = 1 << FLOOR | CAVE_TILES | make_tile_mask([OPEN_DOOR])
SAFE = WALKABLE & ~(1 << LAVA)
IMPASSABLE = 1 << WALL | 1 << LAVA
PROPOSITION_TILES = MOVABLES | DOORS | 1 << GOAL
"""The tiles that a proposition can refer to."""
LEVEL_TILES = 1 << FLOOR | 1 << WALL | CAVE_TILES | MOVABLES | DOORS


@device
def make_tile(kind: int, colour: int) -> int:
    return TILES_PER_KIND * kind + colour


@device
def get_tile_kind(tile: int) -> int:
    return tile // TILES_PER_KIND


@device
def get_tile_colour(tile: int) -> int:
    return tile % TILES_PER_KIND


@device
def get_colour_mask(tiles: int, kind: int) -> int:
    """Return the bit mask of the colours of the tiles of `kind` in the tile mask `tiles`."""
    return (tiles >> TILES_PER_KIND * kind) & ((1 << NUM_COLOURS) - 1)


@device
def make_kind_mask(kind: int, colours: int) -> int:
    """Return the mask of the tiles of `kind` whose colour is in the bit mask `colours`."""
    return colours << TILES_PER_KIND * kind


def get_tile_name(tile: int) -> str:
    """Return the English name of `tile`.

    >>> get_tile_name(FLOOR), get_tile_name(TILES_PER_KIND * LOCKED_DOOR + COLOURS.index("red"))
    ('floor', 'locked red door')
    """
    kind, colour = divmod(int(tile), TILES_PER_KIND)
    if kind == TERRAIN:
        return ("unseen", "floor", "wall", "goal", "lava", "moss")[colour]
    if kind in MOVABLE_NAMES:
        return f"{COLOURS[colour]} {MOVABLE_NAMES[kind]}"
    return f"{DOOR_STATE_NAMES[kind]} {COLOURS[colour]} door"


def _build_minigrid_encodings() -> dict[int, tuple[int, int, int]]:
    # Hard-coded because importing minigrid loads pygame. A test compares them with MiniGrid's.
    type_and_state = {
        BALL: (6, 0),
        SQUARE: (7, 0),
        KEY: (5, 0),
        OPEN_DOOR: (4, 0),
        CLOSED_DOOR: (4, 1),
        LOCKED_DOOR: (4, 2),
    }
    terrain = {
        UNSEEN: (0, 0, 0),
        FLOOR: (1, 0, 0),
        WALL: (2, COLOURS.index("grey"), 0),
        GOAL: (8, COLOURS.index("green"), 0),
        LAVA: (9, COLOURS.index("red"), 0),
        MOSS: (3, COLOURS.index("green"), 0),  # MiniGrid's coloured floor
    }
    return terrain | {
        TILES_PER_KIND * kind + colour: (object_type, colour, state)
        for kind, (object_type, state) in type_and_state.items()
        for colour in range(NUM_COLOURS)
    }


MAX_ENCODING = (10, 5, 2)
"""MiniGrid's largest type, colour and state."""

ENCODING = np.zeros((NUM_TILES, 3), np.uint8)
"""Tile → MiniGrid's (type, colour, state)."""

DECODING = np.full([maximum + 1 for maximum in MAX_ENCODING], UNSEEN, np.uint8)
"""MiniGrid's (type, colour, state) → tile."""

for _tile, _encoding in _build_minigrid_encodings().items():
    ENCODING[_tile] = _encoding
    DECODING[_encoding] = _tile
