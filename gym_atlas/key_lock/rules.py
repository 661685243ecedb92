"""KeyLock's transition and sensor kernels, shared by the environment and by `tables.py`."""

import math
from typing import NamedTuple

import numpy as np

from gym_atlas.key_lock.layout import AGENT, BEACON, FLOOR, KEY, LOCK, PIT, Layout
from gym_atlas.utils.jit import Array, Record, device, kernel

# North, east, south and west: the order of the move actions, and of the rope actions.
NUM_SIDES = 4
PICK_UP, UNLOCK, ROPE = 4, 5, 6
STEP_REWARD, KEY_REWARD, LOCK_REWARD, PIT_REWARD = -10.0, 500.0, 1000.0, -200.0
RUNNING, SUCCESS, FAILURE = range(3)
STEP_LIMIT = 200

SENSORS_PER_SIDE = 4
TO_KEY, TO_LOCK, TO_BEACON, IS_PIT = range(SENSORS_PER_SIDE)
HOLDS_KEY = NUM_SIDES * SENSORS_PER_SIDE
NUM_SENSORS = HOLDS_KEY + 1
ABSENT = -1.0
"""The distance reported when the grid has no object of that kind."""

STATE = np.dtype([(name, np.int16) for name in ("row", "column", "roped", "used")])
"""`roped` is the flat index of the bridged pit; `used` is a bitmask of consumed keys and locks."""

_OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1))
_OUT_OF_BOUNDS, _NO_PIT = 0, -1


class PackedLayout(NamedTuple):
    """A layout as arrays for the kernels. It is constant during an episode."""

    cells: Array
    items: Array  # for each key or lock cell, its bit in the `used` bitmask
    subgoals: Array  # rewards indexed `[holds_key, row, column]`; 0 where there is no sub-goal
    keys: int  # bitmask of all keys
    locks: int  # bitmask of all locks

    @classmethod
    def from_layout(cls, layout: Layout) -> "PackedLayout":
        cells = layout.cells
        items, is_item = np.zeros(cells.shape, np.int64), np.isin(cells, (KEY, LOCK))
        items[is_item] = 1 << np.arange(is_item.sum())
        subgoals = np.zeros((2, *cells.shape))
        for row, column, holds_key, reward in layout.subgoals:
            subgoals[int(holds_key), row, column] = reward
        keys, locks = (int(items[cells == kind].sum()) for kind in (KEY, LOCK))
        return cls(cells, items, subgoals, keys, locks)

    def create_initial_state(self) -> Array:
        """Return the initial state, as a `STATE` array of shape `(1,)`."""
        return np.array([(*np.argwhere(self.cells == AGENT)[0], _NO_PIT, 0)], STATE)


def count_actions(rope: bool) -> int:
    """Return the size of the action space."""
    return ROPE + NUM_SIDES * rope


@kernel
def step_states(
    layout: PackedLayout, states: Array, actions: Array, rewards: Array, outcomes: Array
) -> None:
    """Apply an action to each state, in place."""
    for index in range(len(states)):
        rewards[index], outcomes[index] = _step_state(layout, states[index], actions[index])


@kernel
def read_sensors(layout: PackedLayout, states: Array, sensors: Array) -> None:
    """Write the observation of each state to the corresponding row of `sensors`."""
    for index in range(len(states)):
        _write_sensors(layout, states[index], sensors[index])


@kernel
def write_cells(layout: PackedLayout, states: Array, cells: Array) -> None:
    """Write the grid's letter codes in `states[0]` to `cells`, without the agent."""
    for row, column in np.ndindex(cells.shape):
        cells[row, column] = _get_cell(layout, states[0], row, column)


@device
def _step_state(layout: PackedLayout, state: Record, action: int) -> tuple[float, int]:
    reward = STEP_REWARD
    if action < NUM_SIDES:
        row, column = _get_adjacent_position(state, action)
        cell = _get_cell(layout, state, row, column)
        if cell in (FLOOR, PIT):
            state.row, state.column = row, column
        if cell == PIT:
            return PIT_REWARD, FAILURE
    elif action >= ROPE:
        row, column = _get_adjacent_position(state, action - ROPE)
        if _get_cell(layout, state, row, column) == PIT:
            state.roped = row * layout.cells.shape[1] + column
    elif action == PICK_UP and _consume_adjacent(layout, state, KEY):
        reward = KEY_REWARD
    elif action == UNLOCK and _holds_key(layout, state) and _consume_adjacent(layout, state, LOCK):
        reward = LOCK_REWARD

    if state.used == layout.keys | layout.locks:
        return reward, SUCCESS
    subgoal_reward = layout.subgoals[int(_holds_key(layout, state)), state.row, state.column]
    return (subgoal_reward, SUCCESS) if subgoal_reward else (reward, RUNNING)


@device
def _consume_adjacent(layout: PackedLayout, state: Record, kind: int) -> bool:
    """Remove one adjacent key or lock from the grid. Return whether there was one."""
    for side in range(NUM_SIDES):
        row, column = _get_adjacent_position(state, side)
        if _get_cell(layout, state, row, column) == kind:
            state.used |= layout.items[row, column]
            return True
    return False


@device
def _write_sensors(layout: PackedLayout, state: Record, sensors: Array) -> None:
    """Write the sensor values of the four cells adjacent to the agent, and the key flag."""
    for side in range(NUM_SIDES):
        row, column = _get_adjacent_position(state, side)
        sensors[side * SENSORS_PER_SIDE + IS_PIT] = _get_cell(layout, state, row, column) == PIT
        sensors[side * SENSORS_PER_SIDE + TO_KEY] = _find_nearest_distance(
            layout, state, row, column, KEY
        )
        sensors[side * SENSORS_PER_SIDE + TO_LOCK] = _find_nearest_distance(
            layout, state, row, column, LOCK
        )
        sensors[side * SENSORS_PER_SIDE + TO_BEACON] = _find_nearest_distance(
            layout, state, row, column, BEACON
        )
    sensors[HOLDS_KEY] = _holds_key(layout, state)


@device
def _find_nearest_distance(
    layout: PackedLayout, state: Record, row: int, column: int, kind: int
) -> float:
    nearest = math.inf
    for y in range(layout.cells.shape[0]):
        for x in range(layout.cells.shape[1]):
            if layout.cells[y, x] == kind and not layout.items[y, x] & state.used:
                nearest = min(nearest, math.hypot(y - row, x - column))
    return nearest if nearest < math.inf else ABSENT


@device
def _get_cell(layout: PackedLayout, state: Record, row: int, column: int) -> int:
    height, width = layout.cells.shape
    if not (0 <= row < height and 0 <= column < width):
        return _OUT_OF_BOUNDS
    is_cleared = layout.items[row, column] & state.used or row * width + column == state.roped
    cell = int(layout.cells[row, column])
    return FLOOR if is_cleared or cell == AGENT else cell


@device
def _get_adjacent_position(state: Record, side: int) -> tuple[int, int]:
    row_offset, column_offset = _OFFSETS[side]
    return state.row + row_offset, state.column + column_offset


@device
def _holds_key(layout: PackedLayout, state: Record) -> bool:
    """Return whether the agent has every key, as a lock requires. True if the layout has none."""
    return bool(state.used & layout.keys == layout.keys)
