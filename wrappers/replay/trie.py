"""A sorted index of slots by distinct 63-bit keys: a crit-bit tree that counts its leaves.

Every operation walks one path, and the tree's shape depends on the keys alone. Node 0 only holds
the root. A child is a node's number or, if negative, `~slot`.
"""

from typing import NamedTuple

import numpy as np

from gym_atlas.utils.jit import Array, device

ABSENT = -1
_NODE_DTYPE = np.dtype([("children", np.int32, 2), ("lower", np.int32), ("bit", np.int32)])
_HEADER_NODE = 0


class Trie(NamedTuple):
    """The nodes of the tree, and the key of each slot."""

    nodes: Array  # `lower` counts the leaves under the first child
    keys: Array

    @classmethod
    def create_empty(cls, capacity: int) -> "Trie":
        return cls(np.zeros(capacity, _NODE_DTYPE), np.zeros(capacity, np.int64))


@device
def find_slot(trie: Trie, key: int) -> int:
    """Return the slot with `key`, or ABSENT. The trie must not be empty."""
    slot = _find_nearest_slot(trie, key)
    return slot if trie.keys[slot] == key else ABSENT


@device
def select_slot(trie: Trie, rank: int) -> int:
    """Return the slot with the `rank`-th smallest key, counting from 0."""
    child = trie.nodes[_HEADER_NODE].children[0]
    while child >= 0:
        node = trie.nodes[child]
        side = int(rank >= node.lower)
        rank -= side * node.lower
        child = node.children[side]
    return int(~child)


@device
def insert_slot(trie: Trie, slot: int, key: int, free_node: int, size: int) -> None:
    """Insert into a trie of `size` slots. `free_node` is from `remove_slot`, or else is `size`."""
    nodes = trie.nodes
    if size == 0:
        nodes[_HEADER_NODE].children[0], trie.keys[slot] = ~slot, key
        return
    difference, bit = key ^ trie.keys[_find_nearest_slot(trie, key)], 0
    while difference >> bit > 1:
        bit += 1

    parent, side, child = _HEADER_NODE, 0, nodes[_HEADER_NODE].children[0]
    while child >= 0 and nodes[child].bit > bit:
        node = nodes[child]
        parent, side = child, key >> node.bit & 1
        size = size - node.lower if side else node.lower
        node.lower += 1 - side
        child = node.children[side]
    new_node, key_side = nodes[free_node], key >> bit & 1
    new_node.children[key_side], new_node.children[1 - key_side] = ~slot, child
    new_node.bit, new_node.lower = bit, size if key_side else 1
    nodes[parent].children[side], trie.keys[slot] = free_node, key


@device
def remove_slot(trie: Trie, slot: int) -> int:
    """Remove `slot`, and return the node that this frees."""
    nodes, key = trie.nodes, trie.keys[slot]
    parent, side, child = _HEADER_NODE, 0, nodes[_HEADER_NODE].children[0]
    while child >= 0:
        node = nodes[child]
        next_side = key >> node.bit & 1
        if node.children[next_side] == ~slot:
            nodes[parent].children[side] = node.children[1 - next_side]
            return int(child)
        node.lower -= 1 - next_side
        parent, side, child = child, next_side, node.children[next_side]
    return _HEADER_NODE


@device
def _find_nearest_slot(trie: Trie, key: int) -> int:
    child = trie.nodes[_HEADER_NODE].children[0]
    while child >= 0:
        node = trie.nodes[child]
        child = node.children[key >> node.bit & 1]
    return int(~child)
