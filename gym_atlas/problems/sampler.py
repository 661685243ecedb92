"""Kernels that sample a level and a task together, with one of four samplers."""

from typing import NamedTuple

from gym_atlas.levels.packed import (
    FloodFillScratch,
    Inventory,
    add_door_states,
    add_to_inventory,
    collect_inventory,
    find_reachable_inventories,
    unlock_doors,
)
from gym_atlas.levels.rooms import (
    DOOR_COUNTS,
    MAX_MOVABLES,
    MAX_OBJECTS_PER_ROOM,
    MIN_MOVABLES,
    ROOM_COLUMNS,
    ROOM_ROWS,
    build_rooms,
    get_door_position,
    sample_movable,
    spawn_object,
)
from gym_atlas.levels.tiles import DOORS
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.tasks.graph_sampler import sample_chain, sample_dag
from gym_atlas.tasks.packed import NO_LITERAL, SOURCE, TARGET
from gym_atlas.tasks.proposition_sampler import (
    are_overlapping,
    find_matching_patterns,
    is_satisfiable,
    refers_to_door,
    sample_any_proposition,
    sample_object_proposition,
    sample_satisfiable_proposition,
)
from gym_atlas.tasks.propositions import FIRST_TILES, SECOND_TILES
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, Record, device
from gym_atlas.utils.rng import sample_below, sample_between, sample_set_bit

SAMPLERS = ("reachable", "independent", "level", "task")
REACHABLE, INDEPENDENT, LEVEL_CONDITIONED, TASK_CONDITIONED = range(len(SAMPLERS))
TASK_KINDS = ("sequential", "dag", "mixed")
SEQUENTIAL, DAG, MIXED = range(len(TASK_KINDS))

PAPER_OBJECT_COUNT = -1
_MAX_ATTEMPTS_PER_EDGE = 64


class SamplerConfig(NamedTuple):
    """The sampler's settings, encoded as integers for kernels."""

    sampler_kind: int
    layout_mask: int  # a bit mask of indices into ROOM_COUNTS
    min_objects: int  # a number of movable objects, or PAPER_OBJECT_COUNT
    max_objects: int
    task_kind: int
    min_length: int
    max_length: int


@device
def try_sample_problem(
    batch: ProblemBatch, row: int, config: SamplerConfig, scratch: FloodFillScratch, rng: Record
) -> bool:
    """Sample a problem into `row` of `batch`. Return False if level and task are incompatible."""
    grid, header = batch.grids[row], batch.headers[row]
    edges, literals = batch.edges[row], batch.literals[row]
    literals.reshape(-1)[:] = NO_LITERAL
    is_dag = config.task_kind == DAG or (config.task_kind == MIXED and sample_below(rng, 2) == 1)
    if is_dag:
        num_edges = sample_dag(edges, batch.rewards[row], config.min_length, config.max_length, rng)
    else:
        num_edges = sample_chain(
            edges, batch.rewards[row], config.min_length, config.max_length, rng
        )
    edges, literals = edges[:num_edges], literals[:num_edges]

    if config.sampler_kind == TASK_CONDITIONED:
        _label_independent(edges, literals, is_dag, _get_max_door_count(config.layout_mask), rng)
        is_valid = _sample_level_for_task(grid, header, literals, config, rng)
    else:
        layout = sample_set_bit(rng, config.layout_mask)
        build_rooms(grid, header, layout, rng)
        _spawn_random_objects(grid, header, _sample_object_count(layout, config, rng), rng)
        if config.sampler_kind == INDEPENDENT:
            _label_independent(edges, literals, is_dag, num_edges, rng)
            is_valid = True
        elif config.sampler_kind == LEVEL_CONDITIONED:
            is_valid = _label_satisfiable(
                edges, literals, is_dag, collect_inventory(grid, header), rng
            )
        else:
            without_keys, with_keys = find_reachable_inventories(grid, header, scratch)
            is_valid = _label_reachable(edges, literals, without_keys, with_keys, rng)
    _negate_siblings(edges, literals)
    return is_valid


@device
def _label_independent(
    edges: Array, literals: Array, is_dag: bool, door_budget: int, rng: Record
) -> None:
    """Label edges with uniform propositions, of which at most `door_budget` refer to a door."""
    for edge in range(len(edges)):
        while True:
            literals[edge, 0] = sample_any_proposition(rng)
            is_within_budget = door_budget > 0 or not refers_to_door(literals[edge, 0])
            if is_within_budget and not (
                is_dag and _repeats_adjacent_edge(edges, literals, edge, False)
            ):
                break
        door_budget -= refers_to_door(literals[edge, 0])


@device
def _label_satisfiable(
    edges: Array, literals: Array, is_dag: bool, inventory: Inventory, rng: Record
) -> bool:
    """Label edges uniformly with propositions that the level's objects can satisfy."""
    inventory = add_door_states(inventory, inventory.tiles)
    patterns = find_matching_patterns(inventory)
    for edge in range(len(edges)):
        for _ in range(_MAX_ATTEMPTS_PER_EDGE):
            literals[edge, 0] = sample_satisfiable_proposition(inventory, patterns, rng)
            if not (is_dag and _repeats_adjacent_edge(edges, literals, edge, False)):
                break
        else:
            return False
    return patterns != 0


@device
def _label_reachable(
    edges: Array, literals: Array, without_keys: Inventory, with_keys: Inventory, rng: Record
) -> bool:
    """Label edges with propositions about objects that are reachable when the edge is active."""
    before_unlocking, after_unlocking = add_door_states(without_keys, 0), unlock_doors(with_keys)
    may_have_unlocked = False
    for edge in range(len(edges)):
        # Doors never relock, so call an unlockable door "locked" only while it cannot be open yet.
        inventory = (
            after_unlocking if may_have_unlocked or sample_below(rng, 4) else before_unlocking
        )
        for _ in range(_MAX_ATTEMPTS_PER_EDGE):
            proposition, tiles = sample_object_proposition(inventory, rng)
            literals[edge, 0] = proposition
            if proposition != NO_LITERAL and not _repeats_adjacent_edge(
                edges, literals, edge, True
            ):
                break
        else:
            return False
        needs_no_key = not tiles & ~before_unlocking.tiles and is_satisfiable(
            proposition, before_unlocking
        )
        may_have_unlocked |= not needs_no_key
    return True


@device
def _repeats_adjacent_edge(
    edges: Array, literals: Array, edge: int, include_overlaps: bool
) -> bool:
    """Return whether an earlier edge that shares a state with `edge` has the same proposition."""
    source, target = edges[edge, SOURCE], edges[edge, TARGET]
    for other in range(edge):
        endpoints = edges[other, SOURCE], edges[other, TARGET]
        if source in endpoints or target in endpoints:
            proposition, other_proposition = literals[edge, 0], literals[other, 0]
            if proposition == other_proposition or (
                include_overlaps and are_overlapping(proposition, other_proposition)
            ):
                return True
    return False


@device
def _negate_siblings(edges: Array, literals: Array) -> None:
    for edge in range(1, len(edges)):
        if edges[edge, SOURCE] == edges[edge - 1, SOURCE]:
            literals[edge, 1], literals[edge - 1, 1] = -literals[edge - 1, 0], -literals[edge, 0]


@device
def _sample_level_for_task(
    grid: Array, header: Record, literals: Array, config: SamplerConfig, rng: Record
) -> bool:
    """Sample a level with every object that `literals` refer to. Return False on overflow."""
    required_doors = 0
    for edge in range(len(literals)):
        required_doors += refers_to_door(literals[edge, 0])
    layout_mask = 0
    for layout in range(len(DOOR_COUNTS)):
        layout_mask |= int(DOOR_COUNTS[layout] >= required_doors) << layout
    layout = sample_set_bit(rng, layout_mask & config.layout_mask)
    build_rooms(grid, header, layout, rng)

    inventory, object_count = Inventory(0, 0), 0
    free_doors = (1 << DOOR_COUNTS[layout]) - 1
    for edge in range(len(literals)):
        proposition = literals[edge, 0]
        first, second = FIRST_TILES[proposition], SECOND_TILES[proposition]
        while not is_satisfiable(proposition, inventory):
            tile = sample_set_bit(rng, second if first & inventory.tiles else first)
            inventory = add_to_inventory(inventory, tile)
            if has_bit(DOORS, tile):
                door = sample_set_bit(rng, free_doors)
                free_doors &= ~(1 << door)
                x, y = get_door_position(layout, door)
                grid[y, x] = tile
            elif object_count == MAX_OBJECTS_PER_ROOM * ROOM_ROWS[layout] * ROOM_COLUMNS[layout]:
                return False
            else:
                spawn_object(grid, header, tile, rng)
                object_count += 1
    _spawn_random_objects(
        grid, header, _sample_object_count(layout, config, rng) - object_count, rng
    )
    return True


@device
def _get_max_door_count(layout_mask: int) -> int:
    max_door_count = 0
    for layout in range(len(DOOR_COUNTS)):
        if has_bit(layout_mask, layout):
            max_door_count = DOOR_COUNTS[layout]
    return max_door_count


@device
def _sample_object_count(layout: int, config: SamplerConfig, rng: Record) -> int:
    if config.max_objects == PAPER_OBJECT_COUNT:
        return sample_between(rng, MIN_MOVABLES[layout], MAX_MOVABLES[layout])
    return sample_between(rng, config.min_objects, config.max_objects)


@device
def _spawn_random_objects(grid: Array, header: Record, object_count: int, rng: Record) -> None:
    for _ in range(object_count):
        spawn_object(grid, header, sample_movable(rng), rng)
