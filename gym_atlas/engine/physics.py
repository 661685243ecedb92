"""Grid dynamics: the effect of each action.

An `agent` is any record with the fields `position`, `direction` and `pocket` (the carried tile).
"""

import numpy as np

from gym_atlas.engine.state import EngineConfig
from gym_atlas.levels.tiles import (
    CLOSED_DOOR,
    DOORS,
    FLOOR,
    KEY,
    LOCKED_DOOR,
    MOVABLES,
    NUM_DIRECTIONS,
    OPEN_DOOR,
    WALKABLE,
    get_tile_colour,
    get_tile_kind,
    make_tile,
)
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, Record, device, force_inline

ACTION_NAMES = ("left", "right", "forward", "pickup", "drop", "toggle")
NUM_ACTIONS = len(ACTION_NAMES)
TURN_LEFT, TURN_RIGHT, FORWARD, PICK_UP, DROP, TOGGLE = range(NUM_ACTIONS)

_STEP_X = np.array([1, 0, -1, 0])
_STEP_Y = np.array([0, 1, 0, -1])


@force_inline
def get_cell_offset(direction: int, stride: int) -> int:
    """Return the index offset of one cell in `direction`, in a flat grid."""
    direction &= NUM_DIRECTIONS - 1
    return _STEP_X[direction] + _STEP_Y[direction] * stride  # type: ignore[no-any-return]


@force_inline
def apply_action(agent: Record, grid: Array, stride: int, action: int) -> bool:
    """Apply an action. Return whether the cell in front may have changed."""
    # Turning and moving are branchless: the processor cannot predict a branch on the action.
    direction = agent.direction + (action == TURN_RIGHT) - (action == TURN_LEFT)
    agent.direction = direction & (NUM_DIRECTIONS - 1)
    forward_offset = get_cell_offset(direction, stride)
    front_cell = agent.position + forward_offset
    front_tile = grid[front_cell]
    agent.position += forward_offset * ((action == FORWARD) & has_bit(WALKABLE, front_tile))

    faces_object = has_bit(MOVABLES | DOORS, front_tile)
    interacts = ((action >= PICK_UP) & faces_object) | ((action == DROP) & (agent.pocket != FLOOR))
    if interacts:
        grid[front_cell], agent.pocket = apply_interaction(action, front_tile, agent.pocket)
    return bool(interacts)


@device
def apply_interaction(action: int, front_tile: int, carried_tile: int) -> tuple[int, int]:
    """Return the front tile and the carried tile after picking up, dropping or toggling."""
    if action == PICK_UP and carried_tile == FLOOR and has_bit(MOVABLES, front_tile):
        return FLOOR, front_tile
    if action == DROP and front_tile == FLOOR:
        return carried_tile, FLOOR
    if action == TOGGLE:
        kind, colour = get_tile_kind(front_tile), get_tile_colour(front_tile)
        if kind == OPEN_DOOR:
            return make_tile(CLOSED_DOOR, colour), carried_tile
        if kind == CLOSED_DOOR or (kind == LOCKED_DOOR and carried_tile == make_tile(KEY, colour)):
            return make_tile(OPEN_DOOR, colour), carried_tile
    return front_tile, carried_tile


@force_inline
def get_cell_index(x: int, y: int, rules: EngineConfig) -> int:
    """Return the index of a level's cell `(x, y)` in the flat grid."""
    return (y + rules.margin) * rules.stride + x + rules.margin


@device
def load_level(
    agent: Record, grid: Array, tiles: Array, header: Record, rules: EngineConfig
) -> None:
    """Copy a packed level (`tiles` and `header`) into a flat `grid` and `agent`."""
    for y in range(len(tiles)):
        source_row, row = tiles[y], grid[get_cell_index(0, y, rules) :]
        for x in range(len(source_row)):
            row[x] = source_row[x]
    agent.position = get_cell_index(header.x, header.y, rules)
    agent.direction = header.direction
    agent.pocket = header.pocket


@device
def store_level(
    agent: Record, grid: Array, tiles: Array, header: Record, rules: EngineConfig
) -> None:
    """Copy a flat `grid` and `agent` back into the packed level that they were loaded from."""
    for y in range(header.height):
        for x in range(header.width):
            tiles[y, x] = grid[get_cell_index(x, y, rules)]
    header.y, header.x = divmod(agent.position - get_cell_index(0, 0, rules), rules.stride)
    header.direction = agent.direction
    header.pocket = agent.pocket
