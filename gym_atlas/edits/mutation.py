"""Mutation: a few random edits of a problem's level and task."""

from enum import IntEnum, auto
from typing import NamedTuple

from gym_atlas.cave.problems import is_cave
from gym_atlas.edits.levels import (
    add_door,
    add_object,
    add_rooms,
    add_wall,
    block_passage,
    change_terrain,
    lock_door,
    move_agent,
    move_goal,
    move_object,
    move_start,
    remove_object,
    remove_rooms,
    remove_wall,
    replace_tile,
)
from gym_atlas.edits.tasks import (
    EditableMachine,
    add_avoidance,
    add_branch,
    insert_state,
    normalise_machine,
    remove_state,
    switch_proposition,
)
from gym_atlas.engine.sources import SamplerScratch, accepts_at_reset
from gym_atlas.engine.state import EngineConfig
from gym_atlas.levels.packed import (
    FloodFillScratch,
    add_door_states,
    find_reachable_inventories,
    unlock_doors,
)
from gym_atlas.levels.tiles import (
    DOORS,
    KEY,
    LOCKED_DOOR,
    MOVABLES,
    get_colour_mask,
    make_kind_mask,
)
from gym_atlas.problems.batch import ProblemBatch, copy_problem
from gym_atlas.tasks.packed import NO_LITERAL
from gym_atlas.tasks.proposition_sampler import (
    sample_any_proposition,
    sample_lock_proposition,
    sample_object_proposition,
)
from gym_atlas.utils.bits import find_lowest_bit
from gym_atlas.utils.jit import Array, Record, device, kernel
from gym_atlas.utils.rng import sample_below, sample_between, sample_set_bit, sample_uniform

NO_EDIT = 0
_MAX_ATTEMPTS = 8


class Edit(IntEnum):
    """The edit operators. Saved curricula store these values, so their order must not change."""

    # From the ATLAS paper.
    ADD_OBJECT = auto()
    REMOVE_OBJECT = auto()
    MOVE_OBJECT = auto()
    REPLACE_OBJECT = auto()
    REPLACE_DOOR = auto()
    MOVE_AGENT = auto()
    ADD_ROOMS = auto()
    REMOVE_ROOMS = auto()
    SWITCH_PROPOSITION = auto()
    INSERT_STATE = auto()
    REMOVE_STATE = auto()
    # Beyond the sampler's distribution. Their propositions refer to the level's objects.
    ADD_WALL = auto()
    REMOVE_WALL = auto()
    ADD_DOOR = auto()
    BLOCK_PASSAGE = auto()
    LOCK_DOOR = auto()
    RETARGET = auto()
    ADD_STEP = auto()
    ADD_BRANCH = auto()
    ADD_AVOIDANCE = auto()
    # Hindsight edits, which need a rollout: see `gym_atlas.edits.hindsight`.
    PRECEDING = auto()
    SUCCEEDING = auto()
    ACHIEVED = auto()
    # Also beyond the sampler's distribution.
    KEEP_LOCKED = auto()
    # For caves.
    CHANGE_TERRAIN = auto()
    MOVE_GOAL = auto()
    MOVE_START = auto()


class MutationConfig(NamedTuple):
    """Mutation settings, in a form that a kernel can take."""

    edits: int  # bit mask of the allowed `Edit`s
    cave_edits: int  # the same, for caves
    min_edits: int
    max_edits: int
    max_rooms: int
    max_states: int
    weights: Array  # indexed by `Edit`; empty for uniform sampling


@kernel
def mutate_batch(
    children: ProblemBatch,
    parents: ProblemBatch,
    history: Array,
    config: MutationConfig,
    rules: EngineConfig,
    scratch: SamplerScratch,
    state_scratch: Array,
    streams: Array,
) -> None:
    """Mutate each parent into a child, and record the edits in its row of `history`.

    A child never accepts at reset. If no such child is found, it is an unedited copy.
    """
    rng = streams[0]
    for row in range(len(history)):
        grid, header = children.grids[row], children.headers[row]
        machine = get_editable_machine(children, row, state_scratch)
        edits = config.cave_edits if is_cave(parents, row) else config.edits
        for attempt in range(_MAX_ATTEMPTS + 1):
            copy_problem(children, row, parents, row)
            history[row] = NO_EDIT
            if attempt == _MAX_ATTEMPTS:
                break
            for slot in range(sample_between(rng, config.min_edits, config.max_edits)):
                history[row, slot] = _apply_random_edit(
                    edits, grid, header, machine, config, scratch.flood, rng
                )
            if not accepts_at_reset(children, row, rules, scratch):
                break


@kernel
def mark_accepting_at_reset(
    batch: ProblemBatch, rules: EngineConfig, scratch: SamplerScratch, is_accepting: Array
) -> None:
    """Set `is_accepting[row]` to whether that problem accepts at reset."""
    for row in range(len(is_accepting)):
        is_accepting[row] = accepts_at_reset(batch, row, rules, scratch)


@device
def sample_edit(rng: Record, edits: int, weights: Array) -> int:
    """Sample from the non-empty bit mask `edits`, by `weights`, or uniformly if that is empty."""
    if not len(weights):
        return sample_set_bit(rng, edits)
    total_weight = 0.0
    for edit in range(len(weights)):
        total_weight += weights[edit] * (edits >> edit & 1)
    remainder = sample_uniform(rng) * total_weight - weights[find_lowest_bit(edits)]
    while remainder >= 0 and edits & (edits - 1):
        edits &= edits - 1
        remainder -= weights[find_lowest_bit(edits)]
    return find_lowest_bit(edits)


@device
def get_editable_machine(batch: ProblemBatch, row: int, state_scratch: Array) -> EditableMachine:
    """Return a mutable view of the reward machine in `row` of `batch`."""
    edges, literals, rewards = batch.edges[row], batch.literals[row], batch.rewards[row]
    return EditableMachine(edges, literals, rewards, state_scratch[0], state_scratch[1])


@device
def _apply_random_edit(
    untried_edits: int,
    grid: Array,
    header: Record,
    machine: EditableMachine,
    config: MutationConfig,
    flood: FloodFillScratch,
    rng: Record,
) -> int:
    """Apply one applicable edit sampled from the mask `untried_edits`. Return it, or NO_EDIT."""
    while untried_edits:
        edit = sample_edit(rng, untried_edits, config.weights)
        if _edit_level(edit, grid, header, config, flood, rng):
            return edit
        if _edit_task(edit, grid, header, machine, config.max_states, flood, rng):
            normalise_machine(machine)
            return edit
        untried_edits &= ~(1 << edit)
    return NO_EDIT


@device
def _edit_level(
    edit: int,
    grid: Array,
    header: Record,
    config: MutationConfig,
    flood: FloodFillScratch,
    rng: Record,
) -> bool:
    match edit:
        case Edit.ADD_OBJECT:
            return add_object(grid, header, rng)
        case Edit.REMOVE_OBJECT:
            return remove_object(grid, header, rng)
        case Edit.MOVE_OBJECT:
            return move_object(grid, header, rng)
        case Edit.REPLACE_OBJECT | Edit.REPLACE_DOOR:
            tile_mask = DOORS if edit == Edit.REPLACE_DOOR else MOVABLES
            return replace_tile(grid, header, tile_mask, rng)
        case Edit.MOVE_AGENT:
            return move_agent(grid, header, rng)
        case Edit.ADD_ROOMS:
            return add_rooms(grid, header, config.max_rooms, rng)
        case Edit.REMOVE_ROOMS:
            return remove_rooms(grid, header, rng)
        case Edit.ADD_WALL:
            return add_wall(grid, header, rng)
        case Edit.REMOVE_WALL:
            return remove_wall(grid, header, rng)
        case Edit.ADD_DOOR:
            return add_door(grid, header, rng)
        case Edit.BLOCK_PASSAGE:
            return block_passage(grid, header, rng)
        case Edit.LOCK_DOOR:
            return lock_door(grid, header, flood, rng)
        case Edit.CHANGE_TERRAIN:
            return change_terrain(grid, header, rng)
        case Edit.MOVE_GOAL:
            return move_goal(grid, header, rng)
        case Edit.MOVE_START:
            return move_start(grid, header, rng)
    return False


@device
def _edit_task(
    edit: int,
    grid: Array,
    header: Record,
    machine: EditableMachine,
    max_states: int,
    flood: FloodFillScratch,
    rng: Record,
) -> bool:
    if edit == Edit.REMOVE_STATE:
        return remove_state(machine, rng)
    if edit == Edit.KEEP_LOCKED:
        return _insert_locked_door_step(grid, header, machine, max_states, flood, rng)
    first_proposition = second_proposition = NO_LITERAL
    if edit == Edit.SWITCH_PROPOSITION or edit == Edit.INSERT_STATE:
        first_proposition = sample_any_proposition(rng)
    elif Edit.RETARGET <= edit <= Edit.ADD_AVOIDANCE:
        near_inventory, far_inventory = find_reachable_inventories(grid, header, flood)
        inventory = (
            unlock_doors(far_inventory)
            if sample_below(rng, 3)
            else add_door_states(near_inventory, 0)
        )
        first_proposition, second_proposition = (
            sample_object_proposition(inventory, rng)[0],
            sample_object_proposition(inventory, rng)[0],
        )
    if first_proposition == NO_LITERAL:
        return False

    match edit:
        case Edit.SWITCH_PROPOSITION | Edit.RETARGET:
            return switch_proposition(machine, first_proposition, rng)
        case Edit.INSERT_STATE | Edit.ADD_STEP:
            return insert_state(machine, first_proposition, max_states, rng)
        case Edit.ADD_BRANCH:
            return add_branch(machine, first_proposition, second_proposition, max_states, rng)
    return add_avoidance(machine, first_proposition, max_states, rng)


@device
def _insert_locked_door_step(
    grid: Array,
    header: Record,
    machine: EditableMachine,
    max_states: int,
    flood: FloodFillScratch,
    rng: Record,
) -> bool:
    """Insert a step that needs a door to be locked, although its key is reachable.

    Unlocking is the only irreversible action, so the earlier steps require lookahead.
    """
    reachable_tiles = find_reachable_inventories(grid, header, flood)[1].tiles
    unlockable_doors = reachable_tiles & make_kind_mask(
        LOCKED_DOOR, get_colour_mask(reachable_tiles, KEY)
    )
    if not unlockable_doors:
        return False
    proposition = sample_lock_proposition(
        sample_set_bit(rng, unlockable_doors), reachable_tiles & MOVABLES, rng
    )
    return insert_state(machine, proposition, max_states, rng)
