"""The search's data structures: the nodes, a hash table of them by key, and a priority queue."""

from typing import NamedTuple

import numpy as np

from gym_atlas.utils.interrupts import check_signals
from gym_atlas.utils.jit import Array, Record, device, force_inline

NODE_DTYPE = np.dtype(
    [
        ("key", np.uint64),  # nodes with equal keys are duplicates
        ("grid_hash", np.uint64),
        ("abstract_hash", np.uint64),  # covers only the changes deemed relevant
        ("pairs", np.uint32),  # hash of the objects added to or removed from `next` pairs
        ("parent", np.int32),
        ("change", np.int32),  # index of the last node on the path here that changed the grid
        ("steps", np.int32),
        ("position", np.int32),
        ("state", np.int16),  # of the reward machine
        ("unlocked", np.int16),  # bit mask of the unlocked doors
        ("direction", np.uint8),
        ("pocket", np.uint8),  # carried tile
        ("action", np.uint8),
        ("delta", np.uint8),  # the front tile before the action XOR the one after
        ("may_have_pair", np.bool_),  # False if no `next` out of `state` can hold
        ("is_closed", np.bool_),  # expanded, or superseded by a shorter path
    ],
    align=True,
)
"""A search node. It serves as the engine's `agent` record, and stores no grid."""

COUNTERS_DTYPE = np.dtype(
    [
        ("work", np.int64),
        ("nodes", np.int64),  # node count
        ("heap_size", np.int64),
        ("slots", np.int64),  # current size of the hash table
        ("change", np.int64),  # index of the node whose changes the grid reflects
        ("was_truncated", np.bool_),  # the step limit pruned a node
    ],
    align=True,
)

ROOT = 0
EMPTY_SLOT = -1
SPARE_NODES = 16  # an expansion may exceed the budget before it is checked
_INITIAL_SLOTS = 2048  # a small table stays in the cache, and is quick to clear
_MIN_SLOTS_PER_NODE = 4  # applies until the table reaches its full size; also its growth factor
_NUM_NICHES = 2**18
_INDEX_BITS = 31
_INDEX_MASK = (1 << _INDEX_BITS) - 1
_MAX_PRIORITY = 2**31 - 1
_MAX_NICHE_COUNT = 255
_SLOTS_PER_SIGNAL_CHECK = 2**16  # rehashing the largest table takes seconds

_unsigned = np.uint64


class Frontier(NamedTuple):
    """Preallocated storage for one search."""

    nodes: Array
    table: Array
    heap: Array
    niche_counts: Array  # the number of nodes in each niche, by its hash
    counters: Array  # one COUNTERS_DTYPE record

    @classmethod
    def create_empty(cls, budget: int) -> "Frontier":
        size = budget + SPARE_NODES
        slots = max(_INITIAL_SLOTS, 1 << (2 * size).bit_length())
        return cls(
            np.zeros(size, NODE_DTYPE),
            np.zeros(slots, np.int32),
            np.zeros(size, np.int64),
            np.zeros(_NUM_NICHES, np.uint8),
            np.zeros(1, COUNTERS_DTYPE),
        )


@device
def clear_frontier(frontier: Frontier) -> None:
    """Remove all nodes. The `work` counter is not reset."""
    counters = frontier.counters[0]
    counters.nodes = counters.heap_size = counters.change = 0
    counters.slots, counters.was_truncated = _INITIAL_SLOTS, False
    frontier.table[:_INITIAL_SLOTS] = EMPTY_SLOT


@force_inline
def find_slot(key: int, nodes: Array, table: Array, counters: Record) -> int:
    """Return the table slot of the node with `key`, or the empty slot for it (linear probing)."""
    mask = _unsigned(counters.slots - 1)
    slot = _unsigned(key) & mask
    while table[slot] != EMPTY_SLOT and nodes[_unsigned(table[slot])].key != key:
        slot = (slot + _unsigned(1)) & mask
    return slot  # type: ignore[return-value]


@force_inline
def needs_resize(table: Array, counters: Record) -> bool:
    return bool(
        _MIN_SLOTS_PER_NODE * counters.nodes > counters.slots and counters.slots < len(table)
    )


@device
def grow_table(nodes: Array, table: Array, counters: Record) -> None:
    """Enlarge the hash table and rehash every node."""
    counters.slots = min(_MIN_SLOTS_PER_NODE * counters.slots, len(table))
    for start in range(0, counters.slots, _SLOTS_PER_SIGNAL_CHECK):
        check_signals()
        table[start : min(start + _SLOTS_PER_SIGNAL_CHECK, counters.slots)] = EMPTY_SLOT
    for index in range(counters.nodes):
        if index % _SLOTS_PER_SIGNAL_CHECK == 0:
            check_signals()
        table[find_slot(nodes[index].key, nodes, table, counters)] = index


@force_inline
def increment_niche_count(niche: int, niche_counts: Array) -> int:
    """Count a node in `niche`. Return the previous count, which saturates at 255."""
    slot = _unsigned(niche) % _unsigned(_NUM_NICHES)
    count = int(niche_counts[slot])
    niche_counts[slot] = min(count + 1, _MAX_NICHE_COUNT)
    return count


@force_inline
def push_node(index: int, priority: int, heap: Array, counters: Record) -> None:
    """Push a node onto the heap. The lowest priority pops first, and the newest breaks ties."""
    entry = min(priority, _MAX_PRIORITY) << _INDEX_BITS | (_INDEX_MASK - index)
    _sift_up(entry, counters.heap_size, heap)
    counters.heap_size += 1


@force_inline
def pop_node(heap: Array, counters: Record) -> int:
    """Remove the top of the heap, and return its node index."""
    top_entry = heap[0]
    counters.heap_size -= 1
    size, hole = counters.heap_size, 0
    while 2 * hole + 1 < size:
        child = 2 * hole + 1
        child += heap[_unsigned(child + 1)] < heap[_unsigned(child)]
        heap[_unsigned(hole)] = heap[_unsigned(child)]
        hole = child
    if hole < size:
        _sift_up(heap[size], hole, heap)
    return _INDEX_MASK - (top_entry & _INDEX_MASK)  # type: ignore[no-any-return]


@force_inline
def _sift_up(entry: int, hole: int, heap: Array) -> None:
    while hole and heap[_unsigned((hole - 1) >> 1)] > entry:
        heap[_unsigned(hole)] = heap[_unsigned((hole - 1) >> 1)]
        hole = (hole - 1) >> 1
    heap[_unsigned(hole)] = entry
