"""The agent's partial view, and the evaluation of propositions and edges on it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gym_atlas.engine.physics import get_cell_offset
from gym_atlas.engine.state import EngineConfig
from gym_atlas.levels.defaults import DEFAULT_VIEW_SIZE
from gym_atlas.levels.tiles import ENCODING
from gym_atlas.tasks.packed import NO_LITERAL
from gym_atlas.tasks.propositions import AT, CARRYING, FIRST_TILES, FORM, FRONT, SECOND_TILES
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, Record, device, force_inline

MAX_VIEW_SIZE = 31
NUM_CHANNELS = 3
NO_FIRING_EDGE = -1

# A signed index needs a wraparound check, which is most of the cost of reading a cell.
_unsigned = np.uint64
_PADDED_ENCODING = np.pad(ENCODING, ((0, 0), (0, 1)))


@force_inline
def get_view_frame(agent: Record, stride: int, view_size: int) -> tuple[int, int, int]:
    """Return the view's far left cell, and the offsets to the next column and the next row."""
    forward, right = (
        get_cell_offset(agent.direction, stride),
        get_cell_offset(agent.direction + 1, stride),
    )
    return agent.position + (view_size - 1) * forward - view_size // 2 * right, right, -forward


@force_inline
def write_view(agent: Record, grid: Array, rules: EngineConfig, image: Array) -> None:
    """Write the view into a flat image in MiniGrid's encoding."""
    if rules.view_size == DEFAULT_VIEW_SIZE:  # as a constant, it lets the loops unroll
        _write_view_cells(agent, grid, rules.stride, DEFAULT_VIEW_SIZE, image)
    else:
        _write_view_cells(agent, grid, rules.stride, rules.view_size, image)


@force_inline
def _write_view_cells(
    agent: Record, grid: Array, stride: int, view_size: int, image: Array
) -> None:
    corner, column_offset, row_offset = get_view_frame(agent, stride, view_size)
    for x in range(view_size):
        for y in range(view_size):
            tile, cell = (
                grid[_unsigned(corner + x * column_offset + y * row_offset)],
                x * view_size + y,
            )
            _encode_tile(tile, image, cell, cell < view_size * view_size - 1)
    _encode_tile(agent.pocket, image, view_size // 2 * view_size + view_size - 1, False)


@force_inline
def _encode_tile(tile: int, image: Array, cell: int, may_overrun: bool) -> None:
    """Write a cell. Overrunning into the next cell by a byte merges three stores into one."""
    code, start = _PADDED_ENCODING[tile], NUM_CHANNELS * cell
    kind, colour, state, padding = code[0], code[1], code[2], code[3]
    image[_unsigned(start)] = kind
    image[_unsigned(start + 1)] = colour
    image[_unsigned(start + 2)] = state
    if may_overrun:
        image[_unsigned(start + NUM_CHANNELS)] = padding


@force_inline
def get_visible_tiles(agent: Record, grid: Array, rules: EngineConfig) -> int:
    """Return the bit mask of the tiles in the view."""
    if rules.view_size == DEFAULT_VIEW_SIZE:
        return _collect_visible_tiles(agent, grid, rules.stride, DEFAULT_VIEW_SIZE)
    return _collect_visible_tiles(agent, grid, rules.stride, rules.view_size)


@force_inline
def _collect_visible_tiles(agent: Record, grid: Array, stride: int, view_size: int) -> int:
    corner, column_offset, row_offset = get_view_frame(agent, stride, view_size)
    visible_tiles = 0
    for x in range(view_size):
        for y in range(view_size):
            visible_tiles |= 1 << grid[_unsigned(corner + x * column_offset + y * row_offset)]
    return visible_tiles


@device
def evaluate_proposition(proposition: int, agent: Record, grid: Array, rules: EngineConfig) -> bool:
    """Return whether `proposition` is true for `agent`."""
    tiles = FIRST_TILES[proposition]
    if FORM[proposition] == FRONT:
        return has_bit(tiles, grid[agent.position + get_cell_offset(agent.direction, rules.stride)])
    if FORM[proposition] == CARRYING:
        return has_bit(tiles, agent.pocket)
    if FORM[proposition] == AT:
        return has_bit(tiles, grid[agent.position])
    return _sees_pair(tiles, SECOND_TILES[proposition], agent, grid, rules)


@device
def _sees_pair(
    first_tiles: int, second_tiles: int, agent: Record, grid: Array, rules: EngineConfig
) -> bool:
    """Return whether two adjacent cells of the view hold one tile of each bit mask."""
    corner, column_offset, row_offset = get_view_frame(agent, rules.stride, rules.view_size)
    pairs = previous_first_columns = previous_second_columns = 0
    for y in range(rules.view_size):
        first_columns = second_columns = 0  # the columns of this row that match
        for x in range(rules.view_size):
            cell = corner + x * column_offset + y * row_offset
            tile, is_included = grid[_unsigned(cell)], cell != agent.position
            first_columns |= (has_bit(first_tiles, tile) & is_included) << x
            second_columns |= (has_bit(second_tiles, tile) & is_included) << x
        pairs |= (
            first_columns & (second_columns << 1 | second_columns >> 1 | previous_second_columns)
            | second_columns & previous_first_columns
        )
        previous_first_columns, previous_second_columns = first_columns, second_columns
    return pairs != 0


def make_edge_finder(
    is_true: Callable[[int, Any, Array, EngineConfig], bool],
) -> Callable[..., int]:
    """Create a `find_firing_edge` that evaluates propositions with `is_true`.

    The `observer` is passed on to `is_true`: it is one agent, or the agents of a team.
    """

    @device
    def find_edge(
        literals: Array, start: int, stop: int, observer: Any, grid: Array, rules: EngineConfig
    ) -> int:
        """Return the first edge in `range(start, stop)` whose literals hold, or NO_FIRING_EDGE."""
        for edge in range(start, stop):
            is_satisfied = literals[edge, 0] != NO_LITERAL
            for slot in range(literals.shape[1]):
                literal = literals[edge, slot]
                if literal == NO_LITERAL or not is_satisfied:
                    break
                is_satisfied = is_true(abs(literal), observer, grid, rules) == (literal > 0)
            if is_satisfied:
                return edge
        return NO_FIRING_EDGE

    return find_edge


find_firing_edge = make_edge_finder(evaluate_proposition)
