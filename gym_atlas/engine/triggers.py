"""Triggers: bit masks of tiles that let most steps skip evaluating the reward machine.

They are a conservative filter: if a trigger matches, the edges' literals decide what fires.
"""

from gym_atlas.engine.physics import get_cell_offset
from gym_atlas.engine.state import EngineConfig
from gym_atlas.engine.visibility import get_visible_tiles
from gym_atlas.levels.tiles import GOAL, LAVA
from gym_atlas.tasks.packed import NO_LITERAL
from gym_atlas.tasks.propositions import CARRYING, FIRST_TILES, FORM, FRONT, NEXT, SECOND_TILES
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, Record, device, force_inline

_ALL_TILES = -1
_TRIGGERING_GROUND = 1 << GOAL | 1 << LAVA


@force_inline
def is_triggered(env_state: Record, grid: Array, rules: EngineConfig) -> bool:
    """Return whether an edge may fire in this step."""
    front_tile = grid[env_state.position + get_cell_offset(env_state.direction, rules.stride)]
    visible_tiles = get_visible_tiles(env_state, grid, rules) if env_state.may_have_pair else 0
    sees_both = (visible_tiles & env_state.first_triggers != 0) & (
        visible_tiles & env_state.second_triggers != 0
    )
    has_trigger = has_bit(env_state.front_triggers, front_tile) | has_bit(
        env_state.pocket_triggers, env_state.pocket
    )
    return bool(has_trigger | sees_both | has_bit(_TRIGGERING_GROUND, grid[env_state.position]))


@force_inline
def clear_triggers(env_state: Record) -> None:
    env_state.front_triggers = env_state.pocket_triggers = 0
    env_state.first_triggers = env_state.second_triggers = 0
    env_state.may_have_pair = False


@device
def add_trigger(env_state: Record, literals: Array) -> None:
    """Add a trigger for one proposition that is necessary for the edge with `literals` to fire."""
    if literals[0] == NO_LITERAL:
        return
    required_literal = NO_LITERAL
    for slot in range(len(literals)):
        if required_literal == NO_LITERAL and literals[slot] > 0:
            required_literal = literals[slot]
    if required_literal == NO_LITERAL:  # only negations: any step may fire it
        env_state.front_triggers = _ALL_TILES
    elif FORM[required_literal] == FRONT:
        env_state.front_triggers |= FIRST_TILES[required_literal]
    elif FORM[required_literal] == CARRYING:
        env_state.pocket_triggers |= FIRST_TILES[required_literal]
    elif (
        FORM[required_literal] == NEXT
    ):  # `at` needs no trigger: _TRIGGERING_GROUND includes the goal
        env_state.first_triggers |= FIRST_TILES[required_literal]
        env_state.second_triggers |= SECOND_TILES[required_literal]
        env_state.may_have_pair = True


@device
def initialise_pair_flag(env_state: Record, grid: Array, stride: int) -> None:
    """Clear `may_have_pair` if no first trigger is adjacent to a second anywhere in the grid."""
    if not env_state.may_have_pair:
        return
    first_tiles = env_state.first_triggers
    for cell, tile in enumerate(grid):
        if has_bit(first_tiles, tile) and _is_in_pair(env_state, grid, cell, stride):
            return
    env_state.may_have_pair = False


@force_inline
def update_pair_flag(env_state: Record, grid: Array, stride: int) -> None:
    """Set `may_have_pair` if the front cell has become part of a pair of triggers."""
    front_cell = env_state.position + get_cell_offset(env_state.direction, stride)
    env_state.may_have_pair |= _is_in_pair(env_state, grid, front_cell, stride)


@force_inline
def _is_in_pair(env_state: Record, grid: Array, cell: int, stride: int) -> bool:
    first_tiles, second_tiles, adjacent_tiles = (
        env_state.first_triggers,
        env_state.second_triggers,
        0,
    )
    for neighbour in (cell + 1, cell + stride, cell - 1, cell - stride):
        adjacent_tiles |= 1 << grid[neighbour]
    is_first = has_bit(first_tiles, grid[cell]) & (adjacent_tiles & second_tiles != 0)
    return bool(is_first | has_bit(second_tiles, grid[cell]) & (adjacent_tiles & first_tiles != 0))
