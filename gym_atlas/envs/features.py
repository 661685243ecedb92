"""`observation="features"`: per-cell flags for each visible tile's class and role in the task.

The features are computed only from the Dict observation, so they contain no hidden state.
"""

from typing import NamedTuple

import numpy as np

from gym_atlas.engine.state import StepOutputs
from gym_atlas.levels.tiles import (
    BALL,
    CLOSED_DOOR,
    DECODING,
    DOORS,
    KEY,
    KEYS,
    LAVA,
    LOCKED_DOOR,
    LOCKED_DOORS,
    MOSS,
    NUM_DIRECTIONS,
    OPEN_DOOR,
    SQUARE,
    UNSEEN,
    WALL,
    get_colour_mask,
    make_kind_mask,
    make_tile_mask,
)
from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.tasks.packed import (
    DEAD_DISTANCE,
    SOURCE,
    TARGET,
    find_outgoing_edges,
    measure_distances,
)
from gym_atlas.tasks.propositions import AT, FIRST_TILES, FORM, FRONT, NEXT, SECOND_TILES
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, device, kernel

CELL_FEATURES = (
    "wall",
    "ball or square",
    "key",
    "open door",
    "closed door",
    "locked door",
    "to face",
    "to carry",
    "first of a pair",
    "second of a pair",
    "door to toggle",
    "to avoid",
    "needed next",
    "key and lock",
)
TASK_FEATURES = ("face", "carry", "pair", "open door", "closed door", "locked door", "nearness")

_TILE_CLASSES = np.array(
    [
        1 << WALL | 1 << UNSEEN | 1 << LAVA,
        make_tile_mask([BALL, SQUARE]),
        KEYS,
        # Both are walkable, and no object can be dropped on either.
        make_tile_mask([OPEN_DOOR]) | 1 << MOSS,
        make_tile_mask([CLOSED_DOOR]),
        LOCKED_DOORS,
    ]
)
_NUM_CHANNELS = len(CELL_FEATURES)
_WALL, _DOOR_CLASSES = CELL_FEATURES.index("wall"), CELL_FEATURES.index("open door")
# The channels of target objects are in the order of the propositions' forms.
_FIRST_TARGET, _SECOND_TARGET, _TOGGLE, _AVOID, _NEEDED_NEXT, _KEY_AND_LOCK = (
    CELL_FEATURES.index(name) for name in ("to face", *CELL_FEATURES[-5:])
)


class FeatureScratch(NamedTuple):
    """Scratch arrays for `write_features`."""

    channels: Array  # for each cell feature, the bitmask of tiles that have it
    tiles: Array  # the decoded view
    to_accept: Array  # each reward machine state's distance to the accepting state
    to_here: Array  # each reward machine state's distance to the current state

    @classmethod
    def create_empty(cls, view_size: int, max_states: int) -> "FeatureScratch":
        distances = np.zeros((2, max_states), np.int16)
        return cls(np.zeros(_NUM_CHANNELS, np.int64), np.zeros(view_size**2, np.uint8), *distances)


def count_features(view_size: int) -> int:
    """Return the length of the feature vector."""
    return view_size**2 * _NUM_CHANNELS + NUM_DIRECTIONS + len(TASK_FEATURES)


def compute_features(out: StepOutputs, scratch: FeatureScratch, features: Array) -> Array:
    """Fill `features` from the engine's outputs, and return it."""
    write_features(
        out.direction, out.image, out.rm_edges, out.rm_literals, out.rm_state, scratch, features
    )
    return features


@kernel
def write_features(
    direction: Array,
    image: Array,
    rm_edges: Array,
    rm_literals: Array,
    rm_state: Array,
    scratch: FeatureScratch,
    features: Array,
) -> None:
    """Fill one row of `features` for each of a batch of valid observations."""
    channels, tiles = scratch.channels, scratch.tiles
    view_size = image.shape[1]
    for env in range(len(features)):
        visible_tiles = _decode_tiles(image[env].reshape(-1), tiles)
        carried_tile = tiles[view_size // 2 * view_size + view_size - 1]
        _compute_task_channels(rm_edges[env], rm_literals[env], rm_state[env], scratch)
        _compute_door_channels(visible_tiles, carried_tile, channels)

        row = features[env]
        _write_cell_features(tiles, channels, row)
        distance = scratch.to_accept[rm_state[env]]
        _write_global_features(
            direction[env], distance, channels, row[len(tiles) * _NUM_CHANNELS :]
        )


@device
def _decode_tiles(image: Array, tiles: Array) -> int:
    visible_tiles = 0
    for cell in range(len(tiles)):
        tiles[cell] = DECODING[image[3 * cell], image[3 * cell + 1], image[3 * cell + 2]]
        visible_tiles |= 1 << tiles[cell]
    return visible_tiles


@device
def _compute_task_channels(
    edges: Array, literals: Array, state: int, scratch: FeatureScratch
) -> None:
    channels, to_accept = scratch.channels, scratch.to_accept
    for channel in range(_NUM_CHANNELS):
        channels[channel] = _TILE_CLASSES[channel] if channel < len(_TILE_CLASSES) else 0
    channels[_AVOID] = 1 << LAVA
    measure_distances(edges, ACCEPT, to_accept)

    start, stop = find_outgoing_edges(edges, state)
    for edge in range(start, stop):
        target = edges[edge, TARGET]
        if target == state:  # the reward is the same whether or not a self-loop fires
            continue
        if _is_regressive_edge(edges, edge, scratch):
            channels[_AVOID] |= _get_literal_tiles(literals[edge], 1)
            continue
        channels[_AVOID] |= _get_literal_tiles(literals[edge], -1)
        for slot in range(literals.shape[1]):
            proposition = max(literals[edge, slot], 0)  # 0 matches nothing
            form = FRONT if FORM[proposition] == AT else FORM[proposition]
            channels[_FIRST_TARGET + form] |= FIRST_TILES[proposition]
            channels[_SECOND_TARGET] |= SECOND_TILES[proposition]
        next_start, next_stop = find_outgoing_edges(edges, target)
        for next_edge in range(next_start, next_stop):
            if to_accept[edges[next_edge, TARGET]] < to_accept[target]:
                channels[_NEEDED_NEXT] |= _get_literal_tiles(literals[next_edge], 1)


@device
def _is_regressive_edge(edges: Array, edge: int, scratch: FeatureScratch) -> bool:
    """Return whether `edge` enters a dead state or goes backward. A forward detour is neither."""
    source, target = edges[edge, SOURCE], edges[edge, TARGET]
    if scratch.to_accept[target] <= scratch.to_accept[source]:
        return bool(scratch.to_accept[target] == DEAD_DISTANCE)
    measure_distances(edges, source, scratch.to_here)
    return bool(
        scratch.to_accept[target] == DEAD_DISTANCE or scratch.to_here[target] != DEAD_DISTANCE
    )


@device
def _get_literal_tiles(literals: Array, sign: int) -> int:
    """Return the bitmask of tiles that the literals with the given `sign` refer to."""
    tiles = 0
    for slot in range(len(literals)):
        proposition = max(sign * literals[slot], 0)
        tiles |= FIRST_TILES[proposition] | SECOND_TILES[proposition]
    return tiles


@device
def _compute_door_channels(visible_tiles: int, carried_tile: int, channels: Array) -> None:
    target_doors = (channels[_FIRST_TARGET] | channels[_SECOND_TARGET]) & DOORS
    colours = get_colour_mask(target_doors, OPEN_DOOR) | get_colour_mask(target_doors, CLOSED_DOOR)
    same_colour = make_kind_mask(OPEN_DOOR, colours) | make_kind_mask(CLOSED_DOOR, colours)
    channels[_TOGGLE] = (same_colour | make_kind_mask(LOCKED_DOOR, colours)) & ~target_doors

    unlockable_doors = make_kind_mask(LOCKED_DOOR, get_colour_mask(1 << carried_tile & KEYS, KEY))
    keys_to_visible_doors = make_kind_mask(
        KEY, get_colour_mask(visible_tiles & LOCKED_DOORS, LOCKED_DOOR)
    )
    channels[_KEY_AND_LOCK] = unlockable_doors | keys_to_visible_doors


@device
def _write_cell_features(tiles: Array, channels: Array, features: Array) -> None:
    non_wall_mask = 0
    for channel in range(_WALL + 1, _NUM_CHANNELS):
        non_wall_mask |= channels[channel]
    for feature in range(len(features)):
        features[feature] = 0
    for cell in range(len(tiles)):
        tile, cell_features = tiles[cell], features[cell * _NUM_CHANNELS :]
        cell_features[_WALL] = has_bit(channels[_WALL], tile)
        if has_bit(non_wall_mask, tile):  # most cells are plain floor or wall
            for channel in range(_NUM_CHANNELS):
                cell_features[channel] = has_bit(channels[channel], tile)


@device
def _write_global_features(direction: int, distance: int, channels: Array, features: Array) -> None:
    for heading in range(NUM_DIRECTIONS):
        features[heading] = direction == heading
    task_features = features[NUM_DIRECTIONS:]
    target_tiles = channels[_FIRST_TARGET] | channels[_SECOND_TARGET]
    for form in range(NEXT + 1):
        task_features[form] = channels[_FIRST_TARGET + form] != 0
    for state in range(LOCKED_DOOR - OPEN_DOOR + 1):
        task_features[NEXT + 1 + state] = target_tiles & _TILE_CLASSES[_DOOR_CLASSES + state] != 0
    task_features[-1] = 0.0 if distance == DEAD_DISTANCE else 1 / (1 + distance)
