"""Best-first search over the engine's actions.

Every node is a real, reachable state. State abstraction keeps the search small: under a coarse
strategy, two states are duplicates if their pose, carried tile and reward machine state agree and
their grids differ only in what is deemed irrelevant, such as where an unneeded object was dropped.

The heuristic can lead into a dead end, where the search would keep rearranging objects. So a
strategy may also penalise crowded niches. A niche is the set of states with the same pose, carried
tile, reward machine state, unlocked doors and `next` pairs.
"""

from typing import NamedTuple

import numpy as np

from gym_atlas.engine.physics import (
    FORWARD,
    NUM_ACTIONS,
    PICK_UP,
    apply_action,
    apply_interaction,
    get_cell_offset,
)
from gym_atlas.engine.state import EngineConfig
from gym_atlas.engine.visibility import NO_FIRING_EDGE, find_firing_edge
from gym_atlas.levels.tiles import (
    DOORS,
    FLOOR,
    KEYS,
    LAVA,
    LOCKED_DOORS,
    MOVABLES,
    NUM_DIRECTIONS,
    NUM_TILES,
    WALKABLE,
    get_tile_colour,
)
from gym_atlas.planner.frontier import (
    EMPTY_SLOT,
    ROOT,
    Frontier,
    clear_frontier,
    find_slot,
    grow_table,
    increment_niche_count,
    needs_resize,
    pop_node,
    push_node,
)
from gym_atlas.planner.geometry import get_adjacent_tiles, get_item, is_bottleneck
from gym_atlas.planner.heuristic import compute_heuristic
from gym_atlas.planner.preconditions import AnalysedTask
from gym_atlas.planner.relaxation import Relaxation
from gym_atlas.tasks.edges import ACCEPT, MAX_STATES
from gym_atlas.tasks.packed import DEAD_DISTANCE, TARGET
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.interrupts import check_signals
from gym_atlas.utils.jit import Array, Record, device, force_inline

NARROW, WIDE, EXACT = range(3)
"""Abstraction levels: which differences between grids a search distinguishes.

NARROW distinguishes bottlenecks and the tiles that the current reward machine state references,
and does not move other objects. WIDE tries every action, and distinguishes the tiles that any
state references. EXACT distinguishes everything.
"""

STRATEGY_DTYPE = np.dtype(
    [
        ("abstraction", np.int64),  # NARROW, WIDE or EXACT
        ("heuristic_weight", np.int64),  # where a step taken weighs STEP_WEIGHT
        ("subgoal_cost", np.int64),  # the estimated steps per edge or unlocking
        ("interaction_cost", np.int64),  # steps per pickup, drop or toggle, with the walk
        ("niche_penalty", np.int64),  # for each earlier node in the same niche
        ("work", np.int64),  # work budget in the first round
    ]
)
STEP_WEIGHT = 2

EXHAUSTED, OUT_OF_BUDGET = -1, -2
_SEARCHING = -3
_HEURISTIC_CACHE_SIZE = 512
_ITERATIONS_PER_SIGNAL_CHECK = 64

_unsigned = np.uint64
_FIRST_MULTIPLIER = np.uint64(0xFF51AFD7ED558CCD)  # MurmurHash3's finaliser
_SECOND_MULTIPLIER = np.uint64(0xC4CEB9FE1A85EC53)
_EMPTY_KEY = np.uint64(0)


class HeuristicCache(NamedTuple):
    """A direct-mapped cache of cost maps. States that differ only in the agent's pose share one."""

    keys: Array
    costs: Array

    @classmethod
    def create_empty(cls, rules: EngineConfig) -> "HeuristicCache":
        return cls(
            np.zeros(_HEURISTIC_CACHE_SIZE, np.uint64),
            np.zeros((_HEURISTIC_CACHE_SIZE, rules.grid_cells), np.int16),
        )


class SearchContext(NamedTuple):
    """The inputs and scratch space of a search. `grid` is that of the node being expanded."""

    task: AnalysedTask
    grid: Array
    rules: EngineConfig
    relaxation: Relaxation
    frontier: Frontier
    heuristics: HeuristicCache


@device
def run_search(
    search: SearchContext, start: Record, strategy: Record, max_steps: int, work_limit: int
) -> int:
    """Return an accepting node's index, EXHAUSTED or OUT_OF_BUDGET. The grid is restored."""
    nodes, table, heap, _, counter_records = search.frontier
    counters = counter_records[0]
    _initialise_search(search, start)
    if strategy.niche_penalty:
        search.frontier.niche_counts[:] = 0
    result, iteration = _SEARCHING, 0
    while result == _SEARCHING:
        if iteration % _ITERATIONS_PER_SIGNAL_CHECK == 0:
            check_signals()
        iteration += 1
        if not counters.heap_size:
            result = EXHAUSTED
        elif counters.work >= work_limit:
            result = OUT_OF_BUDGET
        else:
            index = pop_node(heap, counters)
            if nodes[index].steps >= max_steps:
                counters.was_truncated = True
            elif not nodes[index].is_closed:
                result = _expand_node(search, index, strategy)
            if needs_resize(table, counters):
                grow_table(nodes, table, counters)
    _restore_grid(ROOT, search.grid, search.rules.stride, nodes, counters)
    return result


@device
def _initialise_search(search: SearchContext, start: Record) -> None:
    clear_frontier(search.frontier)
    search.heuristics.keys[:] = _EMPTY_KEY
    nodes, table, heap, _, counter_records = search.frontier
    root, counters = nodes[ROOT], counter_records[0]
    root.position, root.direction, root.pocket = start.position, start.direction, start.pocket
    root.state, root.unlocked, root.steps = start.state, 0, 0
    root.parent = root.change = ROOT
    root.grid_hash = root.abstract_hash = root.pairs = root.key = 0
    root.is_closed = False
    root.may_have_pair = _has_pair(
        search.task.relevant_tiles[root.state], search.grid, search.rules
    )
    table[find_slot(root.key, nodes, table, counters)] = ROOT
    counters.nodes = 1
    push_node(ROOT, 0, heap, counters)


@force_inline
def _expand_node(search: SearchContext, index: int, strategy: Record) -> int:
    """Try each action from a node. Return the index of an accepting child, or _SEARCHING."""
    grid, stride = search.grid, search.rules.stride
    nodes, counters = search.frontier.nodes, search.frontier.counters[0]
    node = nodes[index]
    node.is_closed = True
    if node.change != counters.change:
        _restore_grid(node.change, grid, stride, nodes, counters)
    front_cell = node.position + get_cell_offset(node.direction, stride)
    front_tile, carried_tile = get_item(grid, front_cell), int(node.pocket)
    # The reward machine takes one edge per step, so a no-op can be useful just after an edge.
    may_wait = index == ROOT or node.state != nodes[node.parent].state

    for action in range(NUM_ACTIONS):
        if action == FORWARD and front_tile == LAVA:
            continue
        if not _has_effect(action, front_tile, carried_tile):
            if not may_wait:
                continue
            may_wait = False
        nodes[counters.nodes] = node
        child = nodes[counters.nodes]
        child.parent, child.action, child.is_closed = index, action, False
        child.steps += 1
        apply_action(child, grid, stride, action)
        child.delta = front_tile ^ get_item(grid, front_cell)
        is_relevant = child.delta == 0 or _record_grid_change(search, child, front_cell, strategy)
        _step_machine(search, child)
        if child.state != ACCEPT and (is_relevant or child.state != node.state):
            _insert_child(search, child, node, strategy)
        grid[front_cell] = front_tile
        if child.state == ACCEPT:
            return counters.nodes  # type: ignore[no-any-return]
    return _SEARCHING


@force_inline
def _has_effect(action: int, front_tile: int, carried_tile: int) -> bool:
    if action < PICK_UP:
        return action != FORWARD or has_bit(WALKABLE, front_tile)
    return apply_interaction(action, front_tile, carried_tile)[0] != front_tile


@force_inline
def _record_grid_change(search: SearchContext, child: Record, cell: int, strategy: Record) -> bool:
    """Update `child` for a changed front tile. Return whether `strategy` deems it relevant."""
    grid, stride = search.grid, search.rules.stride
    new_tile = get_item(grid, cell)
    old_tile = new_tile ^ child.delta
    difference = _hash_tile(cell, old_tile) ^ _hash_tile(cell, new_tile)
    child.change = search.frontier.counters[0].nodes
    child.grid_hash ^= difference
    if has_bit(LOCKED_DOORS, old_tile):
        child.unlocked |= search.relaxation.lock_bits[cell]

    adjacent_tiles, state_relevant = (
        get_adjacent_tiles(cell, grid, stride),
        search.task.relevant_tiles[child.state],
    )
    child.may_have_pair |= _is_paired(new_tile, adjacent_tiles, state_relevant)
    is_narrow = strategy.abstraction == NARROW
    relevant = state_relevant if is_narrow else search.task.relevant_tiles[-1]
    if has_bit(DOORS, old_tile):
        if has_bit(LOCKED_DOORS, old_tile) or has_bit(relevant.switches, get_tile_colour(old_tile)):
            child.abstract_hash ^= difference
        return True

    moved_tile = old_tile if new_tile == FLOOR else new_tile
    is_paired, is_blocking = (
        _is_paired(moved_tile, adjacent_tiles, relevant),
        is_bottleneck(cell, grid, stride),
    )
    if is_paired or is_blocking:
        child.abstract_hash ^= difference
    if is_paired:
        child.pairs ^= _hash_integer(moved_tile)
    if strategy.abstraction != NARROW or is_paired:
        return True
    return (
        is_blocking or has_bit(relevant.named | KEYS, moved_tile)
        if new_tile == FLOOR
        else not is_blocking
    )


@force_inline
def _is_paired(tile: int, adjacent_tiles: int, relevant: Record) -> bool:
    as_first = has_bit(relevant.firsts, tile) and adjacent_tiles & relevant.seconds != 0
    return bool(
        as_first or (has_bit(relevant.seconds, tile) and adjacent_tiles & relevant.firsts != 0)
    )


@device
def _has_pair(relevant: Record, grid: Array, rules: EngineConfig) -> bool:
    if relevant.firsts:
        for cell in range(len(grid)):
            if has_bit(relevant.firsts & MOVABLES, get_item(grid, cell)) and (
                get_adjacent_tiles(cell, grid, rules.stride) & relevant.seconds
            ):
                return True
    return False


@force_inline
def _step_machine(search: SearchContext, child: Record) -> None:
    task, grid, rules = search.task, search.grid, search.rules
    relevant = task.relevant_tiles[child.state]
    front_tile = get_item(grid, child.position + get_cell_offset(child.direction, rules.stride))
    ground_tile, may_fire = get_item(grid, child.position), False
    for edge in range(relevant.start, relevant.stop):
        precondition = task.preconditions[_unsigned(edge)]
        matches = has_bit(precondition.fronts, front_tile) & has_bit(
            precondition.pockets, child.pocket
        )
        may_fire |= (
            matches
            & has_bit(precondition.grounds, ground_tile)
            & (child.may_have_pair | (not precondition.needs_pair))
        )
    if may_fire:
        edge = find_firing_edge(task.literals, relevant.start, relevant.stop, child, grid, rules)
        if edge != NO_FIRING_EDGE and task.edges[edge, TARGET] != child.state:
            child.state = task.edges[edge, TARGET]
            child.may_have_pair = _has_pair(task.relevant_tiles[child.state], grid, rules)


@force_inline
def _insert_child(search: SearchContext, child: Record, parent: Record, strategy: Record) -> None:
    """Queue `child`, unless it is a dead end or has a duplicate that is closed or no deeper."""
    nodes, table, heap, _, counter_records = search.frontier
    counters = counter_records[0]
    remaining = search.relaxation.remaining[child.unlocked, child.state]
    if remaining == DEAD_DISTANCE:
        return
    if child.state != parent.state and (
        remaining < search.relaxation.remaining[parent.unlocked, parent.state]
    ):
        child.abstract_hash = child.grid_hash  # separate distinct grids when the task progresses

    front_cell = child.position + get_cell_offset(child.direction, search.rules.stride)
    front_tile = get_item(search.grid, front_cell)
    agent_hash = _hash_agent(child, has_bit(DOORS & WALKABLE, front_tile))
    is_exact = strategy.abstraction == EXACT
    child.key = agent_hash ^ (child.grid_hash if is_exact else child.abstract_hash)
    slot = find_slot(child.key, nodes, table, counters)
    if table[slot] != EMPTY_SLOT:
        duplicate = nodes[_unsigned(table[slot])]
        if duplicate.is_closed or duplicate.steps <= child.steps:
            return
        duplicate.is_closed = True

    priority = STEP_WEIGHT * child.steps
    if strategy.heuristic_weight:
        steps_to_go = _estimate_steps_to_go(search, child, front_cell, strategy)
        priority += strategy.heuristic_weight * (steps_to_go + strategy.subgoal_cost * remaining)
    if strategy.niche_penalty:
        niche = agent_hash ^ child.pairs ^ _hash_integer(-child.unlocked)
        earlier_count = increment_niche_count(niche, search.frontier.niche_counts)
        priority += strategy.niche_penalty * earlier_count
    table[slot] = counters.nodes
    push_node(counters.nodes, priority, heap, counters)
    counters.nodes += 1
    counters.work += 1


@force_inline
def _estimate_steps_to_go(
    search: SearchContext, node: Record, front_cell: int, strategy: Record
) -> int:
    key = node.abstract_hash ^ _hash_integer(-1 - (node.state * NUM_TILES + node.pocket))
    slot = key % _unsigned(_HEURISTIC_CACHE_SIZE)
    costs = search.heuristics.costs[slot]
    if search.heuristics.keys[slot] != key:
        search.heuristics.keys[slot] = key
        task, grid, rules, relaxation = search.task, search.grid, search.rules, search.relaxation
        search.frontier.counters[0].work += compute_heuristic(
            costs, node, grid, task, relaxation, rules, strategy
        )
    return min(get_item(costs, front_cell), get_item(costs, node.position))


@device
def _restore_grid(change: int, grid: Array, stride: int, nodes: Array, counters: Record) -> None:
    """Set `grid` to that of node `change`, by applying the deltas that only one path has."""
    current_change, target_change = int(counters.change), int(change)
    counters.change = change
    while current_change != target_change:
        node = nodes[max(current_change, target_change)]
        grid[node.position + get_cell_offset(node.direction, stride)] ^= node.delta
        current_change, target_change = (
            min(current_change, target_change),
            int(nodes[node.parent].change),
        )


@force_inline
def _hash_tile(cell: int, tile: int) -> int:
    return _hash_integer(cell * NUM_TILES + tile)


@force_inline
def _hash_agent(node: Record, faces_doorway: bool) -> int:
    pose = (node.position * NUM_DIRECTIONS + node.direction) * 2 + faces_doorway
    return _hash_integer(-((pose * MAX_STATES + node.state) * NUM_TILES + node.pocket))


@force_inline
def _hash_integer(value: int) -> int:
    bits = _unsigned(value)
    bits = (bits ^ (bits >> _unsigned(33))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> _unsigned(33))) * _SECOND_MULTIPLIER
    return bits ^ (bits >> _unsigned(33))  # type: ignore[return-value]
