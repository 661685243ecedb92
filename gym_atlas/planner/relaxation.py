"""A relaxed problem. If it is unsolvable, so is the real one; otherwise it guides the search.

In it the agent walks through movable objects, can put any that it reaches anywhere that it
reaches, and fires an edge whenever its literals could be made to hold. The only remaining level
state is the set of unlocked doors, which only grows. Those sets are bit masks, named `unlocked`.
"""

from typing import NamedTuple

import numpy as np

from gym_atlas.engine.physics import get_cell_offset
from gym_atlas.engine.state import EngineConfig
from gym_atlas.levels.packed import Inventory, add_door_states, add_to_inventory
from gym_atlas.levels.tiles import (
    CLOSED_DOOR,
    DOORS,
    FLOOR,
    GOAL,
    IMPASSABLE,
    KEY,
    KEYS,
    LOCKED_DOOR,
    LOCKED_DOORS,
    MOVABLES,
    NUM_DIRECTIONS,
    NUM_TILES,
    OPEN_DOOR,
    get_colour_mask,
    get_tile_colour,
    make_kind_mask,
    make_tile,
)
from gym_atlas.planner.geometry import (
    OBJECTS,
    count_viewpoints,
    get_item,
    get_neighbours,
    get_viewpoint,
    list_objects,
)
from gym_atlas.planner.preconditions import AnalysedTask
from gym_atlas.problems.batch import Limits
from gym_atlas.tasks.edges import ACCEPT
from gym_atlas.tasks.packed import DEAD_DISTANCE, SOURCE, TARGET
from gym_atlas.tasks.proposition_sampler import is_satisfiable
from gym_atlas.tasks.propositions import FIRST_TILES, SECOND_TILES
from gym_atlas.utils.bits import find_lowest_bit, has_bit
from gym_atlas.utils.jit import Array, Record, device

MAX_TRACKED_LOCKS = 10
"""A locked door beyond this many counts as both locked and unlocked once its key is in reach."""

CELLS_PER_WORK_UNIT = 8
_MAX_WORK = 150_000  # in a large problem fewer locks are tracked, to keep within this

# The reasons why an edge cannot fire, from the furthest from firing to the nearest.
MISSING_OBJECT, CONTRADICTORY, UNREACHABLE, UNPAIRABLE, SINGLE_OBJECT, NO_OBSTACLE = range(6)


class Relaxation(NamedTuple):
    """Scratch space and results of `solve_relaxation`. Tables are indexed by `unlocked` first."""

    lock_bits: Array  # each cell's bit in `unlocked`, or 0
    is_visited: Array
    reached: Array  # by cell
    unlockable: Array  # the bits of the doors that could be unlocked next
    can_fire: Array  # by edge
    remaining: Array  # by state: the fewest edges and unlockings to acceptance, or DEAD_DISTANCE
    obstacles: Array  # for each edge, its obstacle nearest to firing over all `unlocked` sets
    inventories: Array  # one mask: the tiles that the level has or that toggling could give it
    adjacent_tiles: Array  # for each movable tile, the tiles that it could be seen next to
    objects: Array
    stack: Array

    @classmethod
    def create_empty(cls, limits: Limits, rules: EngineConfig) -> "Relaxation":
        num_sets, cell_count = 1 << MAX_TRACKED_LOCKS, rules.grid_cells
        return cls(
            lock_bits=np.zeros(cell_count, np.int16),
            is_visited=np.zeros(num_sets, np.bool_),
            reached=np.zeros((num_sets, cell_count), np.bool_),
            unlockable=np.zeros(num_sets, np.int16),
            can_fire=np.zeros((num_sets, limits.max_edges), np.bool_),
            remaining=np.zeros((num_sets, limits.max_states), np.int16),
            obstacles=np.zeros(limits.max_edges, np.int8),
            inventories=np.zeros(1, np.int64),
            adjacent_tiles=np.zeros(NUM_TILES, np.int64),
            objects=np.zeros(cell_count, np.int32),
            stack=np.zeros(cell_count, np.int32),
        )


@device
def has_required_objects(
    task: AnalysedTask, inventory: Inventory, state: int, relaxation: Relaxation
) -> bool:
    """Return whether the edges whose objects exist reach acceptance. Most random problems fail."""
    inventory = add_door_states(inventory, inventory.tiles)
    relaxation.inventories[0] = inventory.tiles
    can_fire, remaining = relaxation.can_fire[0], relaxation.remaining[0, : task.num_states]
    for edge in range(len(task.edges)):
        can_fire[edge] = True
        for slot in range(task.literals.shape[1]):
            literal = int(task.literals[edge, slot])
            can_fire[edge] &= literal <= 0 or is_satisfiable(literal, inventory)
        relaxation.obstacles[edge] = NO_OBSTACLE if can_fire[edge] else MISSING_OBJECT
    remaining[:] = DEAD_DISTANCE
    _relax_edges(task.edges, can_fire, remaining)
    return bool(remaining[state] != DEAD_DISTANCE)


@device
def solve_relaxation(
    task: AnalysedTask,
    inventory: Inventory,
    agent: Record,
    grid: Array,
    rules: EngineConfig,
    relaxation: Relaxation,
    budget: int,
) -> int:
    """Fill the tables, after `has_required_objects`.

    Return the work done. If it exceeds `budget`, the tables are incomplete.
    """
    objects = relaxation.objects[: list_objects(grid, relaxation.objects)]
    cost = 1 + len(objects) + len(task.edges)
    max_sets = _MAX_WORK // (cost + len(grid) // CELLS_PER_WORK_UNIT)
    num_sets = _track_locks(task, inventory, objects, grid, relaxation, max_sets)
    for edge in range(len(task.edges)):
        relaxation.obstacles[edge] = min(relaxation.obstacles[edge], CONTRADICTORY)

    work = 0
    relaxation.is_visited[:num_sets] = False
    relaxation.is_visited[0] = True
    for unlocked in range(num_sets):
        if not relaxation.is_visited[unlocked] or work > budget:
            continue
        reachable_objects, ground_tiles, cell_count = _mark_reachable_cells(
            unlocked, agent, grid, rules.stride, relaxation
        )
        front_tiles = _analyse_objects(
            unlocked, reachable_objects, objects, grid, rules, relaxation
        )
        for edge in range(len(task.edges)):
            obstacle = _find_obstacle(
                task,
                edge,
                front_tiles,
                ground_tiles,
                reachable_objects,
                inventory.repeated,
                relaxation.adjacent_tiles,
            )
            relaxation.can_fire[unlocked, edge] = obstacle == NO_OBSTACLE
            if relaxation.obstacles[edge] != MISSING_OBJECT:
                relaxation.obstacles[edge] = max(relaxation.obstacles[edge], obstacle)
        for door in range(MAX_TRACKED_LOCKS):
            if has_bit(relaxation.unlockable[unlocked], door):
                relaxation.is_visited[unlocked | 1 << door] = True
        work += cost + cell_count // CELLS_PER_WORK_UNIT

    for unlocked in range(num_sets - 1, -1, -1):
        if relaxation.is_visited[unlocked] and work <= budget:
            work += _compute_remaining(unlocked, task, relaxation)
    return work


@device
def get_door_key(door: int) -> int:
    """Return the tile of the key that has the colour of `door`."""
    return make_tile(KEY, get_tile_colour(door))


@device
def get_unlocked_tiles(door: int) -> int:
    """Return the mask of the open and closed door tiles that have the colour of `door`."""
    colour = 1 << get_tile_colour(door)
    return make_kind_mask(OPEN_DOOR, colour) | make_kind_mask(CLOSED_DOOR, colour)


@device
def _track_locks(
    task: AnalysedTask,
    inventory: Inventory,
    objects: Array,
    grid: Array,
    relaxation: Relaxation,
    max_sets: int,
) -> int:
    """Assign bits to the locked doors with a key, referenced ones first. Return `2**bit_count`."""
    unlockable_tiles = make_kind_mask(LOCKED_DOOR, get_colour_mask(inventory.tiles, KEY))
    referenced_tiles = task.relevant_tiles[-1].named
    relaxation.lock_bits[:] = 0
    num_sets = 1
    for doors in (unlockable_tiles & referenced_tiles, unlockable_tiles & ~referenced_tiles):
        for cell in objects:
            if has_bit(doors, get_item(grid, cell)) and 2 * num_sets <= min(
                max_sets, 1 << MAX_TRACKED_LOCKS
            ):
                relaxation.lock_bits[cell] = num_sets
                num_sets *= 2
    return num_sets


@device
def _mark_reachable_cells(
    unlocked: int, agent: Record, grid: Array, stride: int, relaxation: Relaxation
) -> tuple[Inventory, int, int]:
    """Mark the reachable cells. Return their objects, their ground tiles and the visit count."""
    reached, stack = relaxation.reached[unlocked], relaxation.stack
    keys = visit_count = 0
    while True:
        reached[:] = False
        reached[agent.position] = True
        stack[0], stack_size = agent.position, 1
        inventory = add_to_inventory(
            add_to_inventory(Inventory(0, 0), int(agent.pocket)), get_item(grid, agent.position)
        )
        missing_keys = 0
        while stack_size:
            stack_size, visit_count = stack_size - 1, visit_count + 1
            for cell in get_neighbours(get_item(stack, stack_size), stride):
                tile = get_item(grid, cell)
                if reached[cell] or has_bit(IMPASSABLE, tile):
                    continue
                if has_bit(LOCKED_DOORS, tile) and not relaxation.lock_bits[cell] & unlocked:
                    if relaxation.lock_bits[cell]:
                        continue
                    if not has_bit(keys, get_door_key(tile)):
                        missing_keys |= 1 << get_door_key(tile)
                        continue
                reached[cell] = True
                stack[stack_size] = cell
                stack_size += 1
                inventory = add_to_inventory(inventory, tile)
        if not missing_keys & inventory.tiles:
            ground_tiles = inventory.tiles | ~(1 << GOAL)
            return (
                Inventory(inventory.tiles & MOVABLES, inventory.repeated),
                ground_tiles,
                visit_count,
            )
        keys = inventory.tiles & KEYS


@device
def _analyse_objects(
    unlocked: int,
    reachable_objects: Inventory,
    objects: Array,
    grid: Array,
    rules: EngineConfig,
    relaxation: Relaxation,
) -> int:
    """Fill `adjacent_tiles` and `unlockable`. Return the tiles that could be in front."""
    reached, adjacent_tiles = relaxation.reached[unlocked], relaxation.adjacent_tiles
    adjacent_tiles[:] = 0
    front_tiles = reachable_objects.tiles | ~OBJECTS
    doors_next_to_floor = unlockable = 0
    for object_index in range(len(objects)):
        cell = get_item(objects, object_index)
        tile = get_item(grid, cell)
        if has_bit(DOORS, tile):
            door_tiles = 0 if relaxation.lock_bits[cell] & unlocked else 1 << tile
            door_tiles |= get_unlocked_tiles(tile) if reached[cell] else 0
            for neighbour in get_neighbours(cell, rules.stride):
                if reached[neighbour]:
                    front_tiles |= door_tiles
                    doors_next_to_floor |= (
                        0 if has_bit(DOORS, get_item(grid, neighbour)) else door_tiles
                    )
                    unlockable |= (
                        relaxation.lock_bits[cell]
                        if has_bit(reachable_objects.tiles, get_door_key(tile))
                        else 0
                    )
        elif not reached[cell]:
            adjacent_tiles[tile] |= _get_visible_neighbours(cell, grid, reached, rules)
    for tile in range(NUM_TILES):
        if has_bit(reachable_objects.tiles, tile):
            adjacent_tiles[tile] |= doors_next_to_floor | reachable_objects.tiles & ~(
                1 << tile & ~reachable_objects.repeated
            )
    relaxation.unlockable[unlocked] = unlockable & ~unlocked
    return front_tiles


@device
def _get_visible_neighbours(cell: int, grid: Array, reached: Array, rules: EngineConfig) -> int:
    """Return the objects that can be seen, through walls, next to the unreachable `cell`."""
    tiles = 0
    for side in range(NUM_DIRECTIONS):
        neighbour_tile = get_item(grid, cell + get_cell_offset(side, rules.stride))
        if has_bit(OBJECTS, neighbour_tile):
            for viewpoint_index in range(count_viewpoints(rules)):
                if reached[get_viewpoint(viewpoint_index, cell, side, rules)]:
                    tiles |= 1 << neighbour_tile
                    break
    return tiles


@device
def _find_obstacle(
    task: AnalysedTask,
    edge: int,
    front_tiles: int,
    ground_tiles: int,
    reachable_objects: Inventory,
    repeated: int,
    adjacent_tiles: Array,
) -> int:
    """Return the reason why `edge` cannot fire with `reachable_objects`, or NO_OBSTACLE."""
    precondition = task.preconditions[edge]
    pairs = task.pairs[edge, : precondition.num_pairs]
    if not (
        precondition.fronts and precondition.pockets and precondition.grounds
    ) or _are_contradictory(pairs, adjacent_tiles):
        return CONTRADICTORY
    front_tiles &= precondition.fronts
    carried_tiles = (reachable_objects.tiles | 1 << FLOOR) & precondition.pockets
    if not front_tiles or not carried_tiles or not ground_tiles & precondition.grounds:
        return UNREACHABLE
    if not _can_satisfy_pairs(pairs, adjacent_tiles, 0):
        return UNPAIRABLE
    while carried_tiles:
        excluded_tiles = (
            carried_tiles & -carried_tiles & MOVABLES & ~repeated
        )  # what is carried is not on the floor
        if not excluded_tiles or (
            front_tiles & ~excluded_tiles
            and _can_satisfy_pairs(pairs, adjacent_tiles, excluded_tiles)
        ):
            return NO_OBSTACLE
        carried_tiles &= carried_tiles - 1
    return SINGLE_OBJECT


@device
def _are_contradictory(pairs: Array, adjacent_tiles: Array) -> bool:
    for literal in pairs:
        if literal > 0 and not _can_satisfy_pair(int(literal), pairs, adjacent_tiles[:0], 0):
            return True
    return False


@device
def _can_satisfy_pairs(pairs: Array, adjacent_tiles: Array, excluded_tiles: int) -> bool:
    for literal in pairs:
        if literal > 0 and not _can_satisfy_pair(
            int(literal), pairs, adjacent_tiles, excluded_tiles
        ):
            return False
    return True


@device
def _can_satisfy_pair(
    proposition: int, pairs: Array, adjacent_tiles: Array, excluded_tiles: int
) -> bool:
    """Return whether two tiles can satisfy `proposition` and no negated literal in `pairs`.

    An empty `adjacent_tiles` allows any two objects to be adjacent.
    """
    first_tiles = FIRST_TILES[proposition] & ~excluded_tiles
    while first_tiles:
        tile = find_lowest_bit(first_tiles)
        first_tiles &= first_tiles - 1
        second_tiles = (
            SECOND_TILES[proposition]
            & ~excluded_tiles
            & (adjacent_tiles[tile] if len(adjacent_tiles) else OBJECTS)
        )
        if second_tiles & ~get_forbidden_neighbours(tile, pairs):
            return True
    return False


@device
def get_forbidden_neighbours(tile: int, pairs: Array) -> int:
    """Return the tiles that the negated literals among `pairs` do not allow next to a tile."""
    tiles = 0
    for literal in pairs:
        if literal < 0:
            tiles |= SECOND_TILES[-literal] if has_bit(FIRST_TILES[-literal], tile) else 0
            tiles |= FIRST_TILES[-literal] if has_bit(SECOND_TILES[-literal], tile) else 0
    return tiles


@device
def _compute_remaining(unlocked: int, task: AnalysedTask, relaxation: Relaxation) -> int:
    """Fill a row of `remaining` from the rows of its supersets. Return the work done."""
    remaining = relaxation.remaining[unlocked, : task.num_states]
    remaining[:] = DEAD_DISTANCE
    for door in range(MAX_TRACKED_LOCKS):
        if has_bit(relaxation.unlockable[unlocked], door):
            remaining_after_unlock = relaxation.remaining[unlocked | 1 << door]
            for state in range(len(remaining)):
                remaining[state] = min(remaining[state], remaining_after_unlock[state] + 1)
    return _relax_edges(task.edges, relaxation.can_fire[unlocked], remaining) // CELLS_PER_WORK_UNIT


@device
def _relax_edges(edges: Array, can_fire: Array, remaining: Array) -> int:
    """Run Bellman-Ford on `remaining` over the edges that can fire. Return the edge visit count."""
    remaining[ACCEPT] = 0
    visit_count, improved = 0, True
    while improved:
        visit_count, improved = visit_count + len(edges), False
        for edge in range(len(edges) - 1, -1, -1):
            through_edge = remaining[edges[edge, TARGET]] + 1
            if can_fire[edge] and through_edge < remaining[edges[edge, SOURCE]]:
                remaining[edges[edge, SOURCE]] = through_edge
                improved = True
    return visit_count
