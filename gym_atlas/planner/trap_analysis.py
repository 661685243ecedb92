"""An unsolvability proof for tasks in which edges unavoidably fire on the agent's path.

The relaxation lets the agent choose when an edge fires. Here it has no choice: to pick up a key it
must face it first, which may fire an edge. The proof is an abstract interpretation. For each reward
machine state and pose it collects the possible front and carried tiles, and for each cell the tiles
that it could ever hold. These sets grow to a fixpoint that over-approximates every episode, so if
the fixpoint excludes acceptance, no episode succeeds.
"""

from typing import NamedTuple

import numpy as np

from gym_atlas.engine.physics import get_cell_offset
from gym_atlas.engine.state import EngineConfig
from gym_atlas.levels.tiles import (
    CLOSED_DOOR,
    FLOOR,
    KEY,
    LOCKED_DOOR,
    MOVABLES,
    NUM_DIRECTIONS,
    OPEN_DOOR,
    SAFE,
    get_colour_mask,
    make_kind_mask,
)
from gym_atlas.planner.geometry import get_item, to_int64
from gym_atlas.planner.preconditions import AnalysedTask
from gym_atlas.planner.relaxation import NO_OBSTACLE, Relaxation
from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.tasks.packed import DEAD_DISTANCE, NO_LITERAL, TARGET
from gym_atlas.tasks.propositions import AT, CARRYING, FIRST_TILES, FORM, FRONT, SECOND_TILES
from gym_atlas.utils.jit import Array, Record, device

ABSTRACT_STATE_DTYPE = np.dtype(
    [
        ("fronts", np.int64),  # mask of the possible front tiles
        ("pockets", np.int64),  # mask of the possible carried tiles
        ("is_queued", np.bool_),
    ],
    align=True,
)
"""The abstract state of one pose in one reward machine state."""

FIXPOINT_DTYPE = np.dtype(
    [
        ("queued", np.int64),  # worklist size
        ("world_grew", np.bool_),  # tiles changed: a mask in `TrapScratch.tiles` gained a bit
        ("accepts", np.bool_),  # whether the accepting state was reached
    ],
    True,
)

_MAX_ABSTRACT_STATES = 2**17  # larger problems skip this proof
_FLOOR_MASK = 1 << FLOOR


class TrapScratch(NamedTuple):
    """Scratch space for `is_trapped`."""

    tiles: Array  # for each cell, the mask of the tiles that it could hold
    abstract_states: Array  # by reward machine state, cell and direction
    stack: Array  # the worklist
    fixpoint: Array  # one FIXPOINT_DTYPE record

    @classmethod
    def create_empty(cls, rules: EngineConfig) -> "TrapScratch":
        return cls(
            np.zeros(rules.grid_cells, np.int64),
            np.zeros(_MAX_ABSTRACT_STATES, ABSTRACT_STATE_DTYPE),
            np.zeros(_MAX_ABSTRACT_STATES, np.int32),
            np.zeros(1, FIXPOINT_DTYPE),
        )


class SearchPose(NamedTuple):
    """A reward machine state and an agent pose, which identify an abstract state."""

    state: int
    cell: int
    direction: int


@device
def is_trapped(
    task: AnalysedTask,
    agent: Record,
    grid: Array,
    rules: EngineConfig,
    relaxation: Relaxation,
    scratch: TrapScratch,
    counters: Record,
    work_limit: int,
) -> bool:
    """Return True if acceptance is impossible; False is inconclusive. Needs `solve_relaxation`."""
    num_abstract_states = task.num_states * len(grid) * NUM_DIRECTIONS
    if num_abstract_states > len(scratch.abstract_states):
        return False
    abstract_states, fixpoint = scratch.abstract_states[:num_abstract_states], scratch.fixpoint[0]
    for abstract_state in abstract_states:
        abstract_state.fronts, abstract_state.pockets, abstract_state.is_queued = 0, 0, False
    for cell in range(len(grid)):
        scratch.tiles[cell] = 1 << get_item(grid, cell)
    fixpoint.queued, fixpoint.world_grew, fixpoint.accepts = 0, True, False
    start = SearchPose(to_int64(agent.state), to_int64(agent.position), to_int64(agent.direction))
    _merge_abstract_state(
        start, scratch.tiles[_get_front_cell(start, rules)], 1 << agent.pocket, scratch
    )

    while fixpoint.world_grew:  # any abstract state may then be out of date
        fixpoint.world_grew = False
        for index in range(num_abstract_states):
            if abstract_states[index].fronts:
                _enqueue_state(index, scratch)
        while fixpoint.queued:
            if fixpoint.accepts or counters.work >= work_limit:
                return False
            fixpoint.queued -= 1
            counters.work += 1
            _apply_actions(
                get_item(scratch.stack, fixpoint.queued), task, rules, relaxation, scratch
            )
    return not fixpoint.accepts


@device
def _apply_actions(
    index: int,
    task: AnalysedTask,
    rules: EngineConfig,
    relaxation: Relaxation,
    scratch: TrapScratch,
) -> None:
    """Apply every action to the abstract state at `index`."""
    abstract_state, tiles = scratch.abstract_states[index], scratch.tiles
    abstract_state.is_queued = False
    front_tiles, carried_tiles = abstract_state.fronts, abstract_state.pockets
    state, pose_index = divmod(index, len(tiles) * NUM_DIRECTIONS)
    cell, direction = divmod(pose_index, NUM_DIRECTIONS)
    current_pose = SearchPose(state, cell, direction)
    front_cell = _get_front_cell(current_pose, rules)

    for new_front_tiles, new_carried_tiles in (
        (front_tiles, carried_tiles),  # an action without effect
        (_FLOOR_MASK if carried_tiles & _FLOOR_MASK else 0, front_tiles & MOVABLES),  # picking up
        (carried_tiles & MOVABLES, front_tiles & _FLOOR_MASK),  # dropping
        (_toggle_doors(front_tiles, carried_tiles), carried_tiles),
    ):
        if new_front_tiles and new_carried_tiles:
            scratch.fixpoint[0].world_grew |= new_front_tiles & ~tiles[front_cell] != 0
            tiles[front_cell] |= new_front_tiles
            _step_machine(
                current_pose, new_front_tiles, new_carried_tiles, task, rules, relaxation, scratch
            )
    for next_pose in (
        SearchPose(state, cell, (direction - 1) % NUM_DIRECTIONS),
        SearchPose(state, cell, (direction + 1) % NUM_DIRECTIONS),
        SearchPose(state, front_cell, direction),
    ):
        if next_pose.cell == cell or front_tiles & SAFE:
            _step_machine(
                next_pose,
                tiles[_get_front_cell(next_pose, rules)],
                carried_tiles,
                task,
                rules,
                relaxation,
                scratch,
            )


@device
def _get_front_cell(pose: SearchPose, rules: EngineConfig) -> int:
    return pose.cell + get_cell_offset(pose.direction, rules.stride)


@device
def _toggle_doors(front_tiles: int, carried_tiles: int) -> int:
    unlockable_colours = get_colour_mask(front_tiles, LOCKED_DOOR) & get_colour_mask(
        carried_tiles, KEY
    )
    opened = make_kind_mask(
        OPEN_DOOR, get_colour_mask(front_tiles, CLOSED_DOOR) | unlockable_colours
    )
    return opened | make_kind_mask(CLOSED_DOOR, get_colour_mask(front_tiles, OPEN_DOOR))


@device
def _step_machine(
    pose: SearchPose,
    front_tiles: int,
    carried_tiles: int,
    task: AnalysedTask,
    rules: EngineConfig,
    relaxation: Relaxation,
    scratch: TrapScratch,
) -> None:
    """Take each edge that may fire. Tiles that must fire an edge are excluded from later ones."""
    relevant = task.relevant_tiles[pose.state]
    for edge in range(relevant.start, relevant.stop):
        firing_front_tiles, firing_carried_tiles, must_fire = _evaluate_edge(
            task.literals[edge], front_tiles, carried_tiles, pose, rules, scratch.tiles
        )
        if not firing_front_tiles or not firing_carried_tiles:
            continue
        target = to_int64(task.edges[edge, TARGET])
        if (
            relaxation.obstacles[edge] == NO_OBSTACLE
            and relaxation.remaining[0, target] != DEAD_DISTANCE
        ):
            _merge_abstract_state(
                SearchPose(target, pose.cell, pose.direction),
                firing_front_tiles,
                firing_carried_tiles,
                scratch,
            )
        if must_fire and firing_carried_tiles == carried_tiles:
            front_tiles &= ~firing_front_tiles
        elif must_fire and firing_front_tiles == front_tiles:
            carried_tiles &= ~firing_carried_tiles
    if front_tiles and carried_tiles:
        _merge_abstract_state(pose, front_tiles, carried_tiles, scratch)


@device
def _evaluate_edge(
    literals: Array,
    front_tiles: int,
    carried_tiles: int,
    pose: SearchPose,
    rules: EngineConfig,
    tiles: Array,
) -> tuple[int, int, bool]:
    """Return the front and carried tiles with which an edge may fire, and whether it then must."""
    must_fire = True
    if literals[0] == NO_LITERAL:
        front_tiles = 0
    for literal in literals:
        if literal == NO_LITERAL or not front_tiles or not carried_tiles:
            break
        proposition = abs(literal)
        first_tiles, second_tiles = FIRST_TILES[proposition], SECOND_TILES[proposition]
        if FORM[proposition] == FRONT:
            front_tiles &= first_tiles if literal > 0 else ~first_tiles
        elif FORM[proposition] == CARRYING:
            carried_tiles &= first_tiles if literal > 0 else ~first_tiles
        elif FORM[proposition] == AT:  # no action makes or removes a goal
            if (get_item(tiles, pose.cell) & first_tiles != 0) != (literal > 0):
                front_tiles = 0
        else:
            may_hold, must_hold = _sees_pair(first_tiles, second_tiles, pose, rules, tiles)
            must_fire &= must_hold if literal > 0 else not may_hold
            if not may_hold if literal > 0 else must_hold:
                front_tiles = 0
    return front_tiles, carried_tiles, must_fire


@device
def _sees_pair(
    first_tiles: int, second_tiles: int, pose: SearchPose, rules: EngineConfig, tiles: Array
) -> tuple[bool, bool]:
    """Return whether a `next` may hold, and whether it must."""
    forward = get_cell_offset(pose.direction, rules.stride)
    right = get_cell_offset(pose.direction + 1, rules.stride)
    half, may_hold = rules.view_size // 2, False
    for row in range(rules.view_size):
        for column in range(-half, half + 1):
            cell = pose.cell + row * forward + column * right
            if not get_item(tiles, cell) & first_tiles or cell == pose.cell:
                continue
            for neighbour, is_in_view in (
                (cell + forward, row + 1 < rules.view_size),
                (cell - forward, row > 0),
                (cell + right, column < half),
                (cell - right, column > -half),
            ):
                if (
                    is_in_view
                    and neighbour != pose.cell
                    and get_item(tiles, neighbour) & second_tiles
                ):
                    if not (
                        get_item(tiles, cell) & ~first_tiles
                        or get_item(tiles, neighbour) & ~second_tiles
                    ):
                        return True, True
                    may_hold = True
    return may_hold, False


@device
def _merge_abstract_state(
    pose: SearchPose, front_tiles: int, carried_tiles: int, scratch: TrapScratch
) -> None:
    index = (pose.state * len(scratch.tiles) + pose.cell) * NUM_DIRECTIONS + pose.direction
    abstract_state = scratch.abstract_states[index]
    scratch.fixpoint[0].accepts |= pose.state == ACCEPT
    if front_tiles & ~abstract_state.fronts or carried_tiles & ~abstract_state.pockets:
        abstract_state.fronts |= front_tiles
        abstract_state.pockets |= carried_tiles
        _enqueue_state(index, scratch)


@device
def _enqueue_state(index: int, scratch: TrapScratch) -> None:
    abstract_state, fixpoint = scratch.abstract_states[index], scratch.fixpoint[0]
    if not abstract_state.is_queued:
        abstract_state.is_queued = True
        scratch.stack[fixpoint.queued] = index
        fixpoint.queued += 1
