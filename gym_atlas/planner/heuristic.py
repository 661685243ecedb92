"""Search heuristic: a map of the estimated steps from each cell to the relaxation's next subgoal.

The heuristic only orders the search, so it need not be admissible. The target cells get an initial
cost, which is then propagated over the level.
"""

from typing import NamedTuple

from gym_atlas.engine.physics import get_cell_offset
from gym_atlas.engine.state import EngineConfig
from gym_atlas.levels.tiles import (
    CLOSED_DOOR,
    DOORS,
    FLOOR,
    GOAL,
    LOCKED_DOORS,
    MOVABLES,
    NUM_DIRECTIONS,
    SAFE,
    WALKABLE,
    make_tile_mask,
)
from gym_atlas.planner.geometry import (
    OBJECTS,
    count_viewpoints,
    get_adjacent_tiles,
    get_item,
    get_neighbours,
    get_viewpoint,
    list_objects,
)
from gym_atlas.planner.preconditions import AnalysedTask
from gym_atlas.planner.relaxation import (
    CELLS_PER_WORK_UNIT,
    Relaxation,
    get_door_key,
    get_forbidden_neighbours,
    get_unlocked_tiles,
)
from gym_atlas.tasks.packed import DEAD_DISTANCE, TARGET
from gym_atlas.tasks.propositions import FIRST_TILES, SECOND_TILES
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, Record, device

_INFINITE_COST = 2**15 - 1
_DEFAULT_COST = 30  # the cost of every cell when no target is reachable
_MAX_PARTNERS = 32  # keeps the time linear in the number of objects
_INTERACTIONS_PER_PAIR = 4

_CLOSED_DOORS = make_tile_mask([CLOSED_DOOR])
_PASSABLE = SAFE | _CLOSED_DOORS | MOVABLES


class HeuristicContext(NamedTuple):
    """The inputs and the output array of one heuristic computation."""

    grid: Array
    objects: Array
    reached: Array
    costs: Array  # the output: the estimated steps to go when facing each cell
    carried_tile: int
    interaction_cost: int  # the estimated steps for picking up, dropping or toggling
    rules: EngineConfig


@device
def compute_heuristic(
    costs: Array,
    node: Record,
    grid: Array,
    task: AnalysedTask,
    relaxation: Relaxation,
    rules: EngineConfig,
    strategy: Record,
) -> int:
    """Fill `costs` for a search node. Return the work done."""
    costs[:] = _INFINITE_COST
    objects = relaxation.objects[: list_objects(grid, relaxation.objects)]
    reached, remaining = relaxation.reached[node.unlocked], relaxation.remaining[node.unlocked]
    context = HeuristicContext(
        grid, objects, reached, costs, int(node.pocket), int(strategy.interaction_cost), rules
    )
    best_remaining, relevant = remaining[node.state] - 1, task.relevant_tiles[node.state]

    for edge in range(relevant.start, relevant.stop):
        target = task.edges[edge, TARGET]
        if (
            relaxation.can_fire[node.unlocked, edge]
            and target != node.state
            and remaining[target] != DEAD_DISTANCE
        ):
            precondition, detour = task.preconditions[edge], remaining[target] - best_remaining
            _target_edge(
                precondition,
                task.pairs[edge, : precondition.num_pairs],
                detour * strategy.subgoal_cost,
                context,
            )
    for cell in objects:
        if not has_bit(LOCKED_DOORS, get_item(grid, cell)):
            continue
        if relaxation.lock_bits[cell] & relaxation.unlockable[node.unlocked]:
            remaining_after_unlock = relaxation.remaining[
                node.unlocked | relaxation.lock_bits[cell], node.state
            ]
            if remaining_after_unlock == best_remaining:
                _target_lock(int(cell), 0, context)
        elif reached[cell]:  # an untracked lock: the relaxation has no estimate of its benefit
            _target_lock(int(cell), _DEFAULT_COST, context)

    visit_count = _propagate_costs(context, relaxation.stack)
    if costs[node.position] == _INFINITE_COST:
        costs[:] = _DEFAULT_COST
    return len(objects) + int(relevant.stop - relevant.start) + visit_count // CELLS_PER_WORK_UNIT


@device
def _add_target(cell: int, cost: int, context: HeuristicContext) -> None:
    context.costs[cell] = min(context.costs[cell], cost)


@device
def _target_lock(door: int, cost: int, context: HeuristicContext) -> None:
    key = get_door_key(get_item(context.grid, door))
    if context.carried_tile == key:
        _add_target(door, cost + 1, context)
    else:
        _target_objects_to_fetch(1 << key, door, cost + 1, context)


@device
def _target_objects_to_fetch(
    tiles: int, destination: int, cost: int, context: HeuristicContext
) -> None:
    """Target the objects in the mask `tiles`, each to be carried to the cell `destination`."""
    cost += (
        context.interaction_cost if context.carried_tile == FLOOR else 2 * context.interaction_cost
    )
    row, column = divmod(destination, context.rules.stride)
    for cell in context.objects:
        if (
            has_bit(tiles & MOVABLES, get_item(context.grid, cell))
            and context.reached[cell]
            and cell != destination
        ):
            y, x = divmod(cell, context.rules.stride)
            _add_target(int(cell), cost + abs(y - row) + abs(x - column), context)


@device
def _target_edge(precondition: Record, pairs: Array, cost: int, context: HeuristicContext) -> None:
    """Target an edge's first unmet precondition: pairs, then carried tile, then pose."""
    missing_count = 0
    for literal in pairs:
        missing_count += literal > 0 and not _target_existing_pairs(
            int(literal), pairs, _INFINITE_COST, context
        )
    if missing_count:
        cost += (missing_count - 1) * _INTERACTIONS_PER_PAIR * context.interaction_cost
        cost += (
            0
            if has_bit(precondition.pockets, FLOOR)
            else _INTERACTIONS_PER_PAIR * context.interaction_cost
        )
        for literal in pairs:
            if literal > 0 and not _target_existing_pairs(
                int(literal), pairs, _INFINITE_COST, context
            ):
                first_tiles, second_tiles = FIRST_TILES[literal], SECOND_TILES[literal]
                _target_new_pairs(first_tiles, second_tiles, pairs, cost, context)
                _target_new_pairs(second_tiles, first_tiles, pairs, cost, context)
        return

    if not has_bit(precondition.pockets, context.carried_tile):
        if not has_bit(precondition.pockets, FLOOR):
            cost += context.interaction_cost if context.carried_tile != FLOOR else 0
            cost += (
                context.interaction_cost
                if precondition.needs_pair or not has_bit(precondition.fronts, FLOOR)
                else 0
            )
            _target_tiles(precondition.pockets & MOVABLES, cost + 1, context)
            return
        cost += context.interaction_cost
    if not has_bit(precondition.grounds, FLOOR):
        for cell in range(len(context.grid)):
            if get_item(context.grid, cell) == GOAL:
                _add_target(cell, cost + 1, context)
    elif not has_bit(precondition.fronts, FLOOR):
        _target_tiles(precondition.fronts, cost, context)
    elif precondition.needs_pair:
        for literal in pairs:
            if literal > 0:
                _target_existing_pairs(int(literal), pairs, cost + 1, context)
    else:  # only negations are left, which a step in any direction may make true
        for cell in range(len(context.grid)):
            if context.reached[cell]:
                _add_target(cell, cost + 1, context)


@device
def _target_tiles(tiles: int, cost: int, context: HeuristicContext) -> None:
    """Target the objects in the mask `tiles`, and the doors that a toggle would put in it."""
    for cell in context.objects:
        tile = get_item(context.grid, cell)
        if has_bit(tiles, tile):
            _add_target(int(cell), cost, context)
        elif _can_toggle_into(tiles, tile):
            _add_target(int(cell), cost + 1, context)
    if has_bit(tiles & MOVABLES, context.carried_tile):  # it is in front as soon as it is dropped
        for cell in range(len(context.grid)):
            if context.reached[cell] and get_item(context.grid, cell) == FLOOR:
                _add_target(cell, cost + 1, context)


@device
def _can_toggle_into(tiles: int, tile: int) -> bool:
    return has_bit(DOORS & ~LOCKED_DOORS, tile) and get_unlocked_tiles(tile) & tiles != 0


@device
def _target_existing_pairs(
    proposition: int, pairs: Array, cost: int, context: HeuristicContext
) -> bool:
    """Target the cells from which a `next` already holds. Return whether there is one."""
    grid, rules = context.grid, context.rules
    found_count = 0
    for object_index in range(len(context.objects)):
        cell = get_item(context.objects, object_index)
        if (
            not has_bit(FIRST_TILES[proposition], get_item(grid, cell))
            or found_count >= _MAX_PARTNERS
        ):
            continue
        second_tiles = SECOND_TILES[proposition] & ~get_forbidden_neighbours(
            get_item(grid, cell), pairs
        )
        for side in range(NUM_DIRECTIONS):
            if has_bit(second_tiles, get_item(grid, cell + get_cell_offset(side, rules.stride))):
                found_count += _target_viewpoints(cell, side, cost, context)
    return found_count > 0


@device
def _target_viewpoints(cell: int, side: int, cost: int, context: HeuristicContext) -> bool:
    is_visible = False
    for viewpoint_index in range(count_viewpoints(context.rules)):
        position = get_viewpoint(viewpoint_index, cell, side, context.rules)
        if context.reached[position]:
            if cost == _INFINITE_COST:
                return True
            is_visible = True
            clearing_cost = (
                context.interaction_cost
                if has_bit(MOVABLES, get_item(context.grid, position))
                else 0
            )
            _add_target(position, cost + clearing_cost, context)
    return is_visible


@device
def _target_new_pairs(
    carried_tiles: int, partner_tiles: int, pairs: Array, cost: int, context: HeuristicContext
) -> None:
    """Target moving an object in `carried_tiles` next to a stationary one in `partner_tiles`."""
    grid, stride = context.grid, context.rules.stride
    found_count = 0
    for object_index in range(len(context.objects)):
        cell = get_item(context.objects, object_index)
        tile = get_item(grid, cell)
        is_ready = has_bit(partner_tiles, tile)
        if not (is_ready or _can_toggle_into(partner_tiles, tile)) or found_count >= _MAX_PARTNERS:
            continue
        tiles = (
            carried_tiles & MOVABLES & ~(get_forbidden_neighbours(tile, pairs) if is_ready else 0)
        )
        if not tiles or not _has_reachable_neighbour(cell, context):
            continue
        found_count += 1
        if is_ready and has_bit(tiles, context.carried_tile):
            for neighbour in get_neighbours(cell, stride):
                if get_item(grid, neighbour) == FLOOR:
                    _add_target(neighbour, cost + 1, context)
                elif has_bit(MOVABLES, get_item(grid, neighbour)):
                    _add_target(
                        neighbour, cost + _INTERACTIONS_PER_PAIR * context.interaction_cost, context
                    )
        elif not is_ready and tiles & (
            1 << context.carried_tile | get_adjacent_tiles(cell, grid, stride)
        ):
            _add_target(cell, cost + context.interaction_cost, context)
        else:
            _target_objects_to_fetch(
                tiles, cell, cost + (1 if is_ready else context.interaction_cost), context
            )


@device
def _has_reachable_neighbour(cell: int, context: HeuristicContext) -> bool:
    has_neighbour = False
    for neighbour in get_neighbours(cell, context.rules.stride):
        has_neighbour |= context.reached[neighbour] and not has_bit(
            DOORS, get_item(context.grid, neighbour)
        )
    return has_neighbour


@device
def _propagate_costs(context: HeuristicContext, queue: Array) -> int:
    """Propagate the costs outward, using a circular queue. Return the number of cells visited."""
    grid, costs = context.grid, context.costs
    clearing_cost = (
        context.interaction_cost if context.carried_tile == FLOOR else 2 * context.interaction_cost
    )
    head = tail = visit_count = 0
    for cell in range(len(grid)):
        queue[tail] = cell
        tail += costs[cell] != _INFINITE_COST
    while head != tail:
        current_cell = get_item(queue, head)
        head, visit_count = _get_next_slot(head, len(queue)), visit_count + 1
        next_cost = costs[current_cell] + 1
        for cell in get_neighbours(current_cell, context.rules.stride):
            tile = get_item(grid, cell)
            if costs[cell] <= next_cost or not has_bit(_PASSABLE, tile):
                continue
            cost = next_cost
            if has_bit(OBJECTS & ~WALKABLE, tile):
                cost += clearing_cost if has_bit(MOVABLES, tile) else 1
            if cost < costs[cell] and _get_next_slot(tail, len(queue)) != head:
                costs[cell], queue[tail] = cost, cell
                tail = _get_next_slot(tail, len(queue))
    return visit_count


@device
def _get_next_slot(slot: int, size: int) -> int:
    return 0 if slot + 1 == size else slot + 1
