"""Overlapping wave function collapse: generates layouts whose windows all occur in a template.

This is MiniGrid's algorithm with pattern sets as bit masks: periodic boundaries, the most
constrained cell first, no backtracking, and a restart after a contradiction.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gym_atlas.utils.bits import count_bits, find_lowest_bit
from gym_atlas.utils.interrupts import check_signals
from gym_atlas.utils.jit import Array, Record, device, kernel
from gym_atlas.utils.rng import create_streams, sample_below

NEIGHBOUR_OFFSETS = ((0, 1), (1, 0), (0, -1), (-1, 0))
"""The `(row, column)` offset of each neighbour."""

_BITS_PER_WORD = 62  # so that an int64 word stays positive
_MAX_ATTEMPTS = 1000
_ALL_DECIDED = -1


class Patterns(NamedTuple):
    """The distinct windows of a periodic template, in its eight symmetries.

    Attributes:
        windows: `(patterns, width, width)`, True for wall.
        weights: The number of occurrences of each pattern.
        neighbours: `(4, patterns, words)`: the bit set of the patterns compatible with each
            pattern, at each of NEIGHBOUR_OFFSETS.
    """

    windows: Array
    weights: Array
    neighbours: Array

    @classmethod
    def from_template(cls, template: Array, width: int) -> "Patterns":
        """Extract the `width` by `width` patterns of `template`, a bool array (True for wall)."""
        raw_windows = sliding_window_view(np.pad(template, (0, width - 1), "wrap"), (width, width))
        raw_windows = raw_windows.reshape(-1, width, width)
        variants = [
            np.rot90(flipped, n, (1, 2))
            for flipped in (raw_windows, raw_windows[:, ::-1])
            for n in range(4)
        ]
        windows, weights = np.unique(np.concatenate(variants), axis=0, return_counts=True)
        right = (windows[:, None, :, 1:] == windows[None, :, :, :-1]).all((2, 3))
        down = (windows[:, None, 1:] == windows[None, :, :-1]).all((2, 3))
        return cls(windows, weights, _pack_bits(np.array([right, down, right.T, down.T])))


class _Wave(NamedTuple):
    choices: Array  # for each cell, the bit set of the patterns that may still start there
    counts: Array
    is_pending: Array
    pending: Array  # a stack of the cells whose neighbours are out of date
    allowed: Array


def generate_layout(patterns: Patterns, side: int, seed: int) -> Array:
    """Return a periodic `(side, side)` layout, True for wall. Raise ValueError if none is found."""
    cell_count, all_patterns = side**2, _pack_bits(np.ones(len(patterns.weights), np.bool_))
    choices = np.empty((cell_count, len(all_patterns)), np.int64)
    counts, is_pending, pending = np.empty((3, cell_count), np.int64)
    wave = _Wave(choices, counts, is_pending, pending, np.empty_like(all_patterns))
    tables = patterns.weights, patterns.neighbours, all_patterns
    chosen_patterns = np.empty(cell_count, np.int64)
    if not _collapse_wave(
        wave, side, *tables, _MAX_ATTEMPTS, create_streams([seed]), chosen_patterns
    ):
        raise ValueError(
            f"the template gave no layout of side {side} in {_MAX_ATTEMPTS:,} attempts"
        )
    return np.asarray(patterns.windows[chosen_patterns, 0, 0].reshape(side, side))


def _pack_bits(mask: Array) -> Array:
    """Pack the last axis of booleans into words."""
    padding = [(0, 0)] * (mask.ndim - 1) + [(0, -mask.shape[-1] % _BITS_PER_WORD)]
    words = np.pad(mask, padding).reshape(*mask.shape[:-1], -1, _BITS_PER_WORD)
    return np.ascontiguousarray(words @ (1 << np.arange(_BITS_PER_WORD, dtype=np.int64)))


@kernel
def _collapse_wave(
    wave: _Wave,
    side: int,
    weights: Array,
    neighbours: Array,
    all_patterns: Array,
    max_attempts: int,
    streams: Array,
    chosen_patterns: Array,
) -> bool:
    rng = streams[0]
    for _ in range(max_attempts):
        for cell in range(len(chosen_patterns)):
            for word in range(len(all_patterns)):
                wave.choices[cell, word] = all_patterns[word]
        wave.counts[:], wave.is_pending[:] = len(weights), False
        is_consistent = True
        while is_consistent:
            check_signals()
            cell = _sample_most_constrained_cell(wave.counts, rng)
            if cell == _ALL_DECIDED:
                for cell_index in range(len(chosen_patterns)):
                    chosen_patterns[cell_index] = _sample_pattern(
                        wave.choices[cell_index], weights, rng
                    )
                return True
            word, bit = divmod(_sample_pattern(wave.choices[cell], weights, rng), _BITS_PER_WORD)
            wave.choices[cell, :] = 0
            wave.choices[cell, word], wave.counts[cell] = 1 << bit, 1
            is_consistent = _propagate_constraints(wave, cell, side, neighbours)
    return False


@device
def _sample_most_constrained_cell(counts: Array, rng: Record) -> int:
    """Sample one of the undecided cells with the fewest choices, or return _ALL_DECIDED."""
    best_cell, tie_count = _ALL_DECIDED, 0
    for cell in range(len(counts)):
        if counts[cell] > 1 and (best_cell == _ALL_DECIDED or counts[cell] <= counts[best_cell]):
            tie_count = (
                tie_count + 1
                if best_cell != _ALL_DECIDED and counts[cell] == counts[best_cell]
                else 1
            )
            best_cell = cell if sample_below(rng, tie_count) == 0 else best_cell
    return best_cell


@device
def _sample_pattern(choices: Array, weights: Array, rng: Record) -> int:
    """Sample a pattern from the bit set `choices`, in proportion to `weights`."""
    sampled_pattern = total_weight = 0
    for word in range(len(choices)):
        bits = choices[word]
        while bits:
            pattern = word * _BITS_PER_WORD + find_lowest_bit(bits)
            bits &= bits - 1
            total_weight += weights[pattern]
            sampled_pattern = (
                pattern if sample_below(rng, total_weight) < weights[pattern] else sampled_pattern
            )
    return sampled_pattern


@device
def _propagate_constraints(wave: _Wave, origin: int, side: int, neighbours: Array) -> bool:
    """Remove the choices that have no compatible neighbour. Return False on a contradiction."""
    choices, counts, is_pending, pending, allowed = wave
    pending[0], stack_size = origin, 1
    while stack_size:
        stack_size -= 1
        current_cell = pending[stack_size]
        is_pending[current_cell] = False
        for direction, (down, right) in enumerate(NEIGHBOUR_OFFSETS):
            cell = (current_cell // side + down) % side * side + (current_cell + right) % side
            _collect_allowed_patterns(choices[current_cell], neighbours[direction], allowed)
            remaining_count = 0
            for word in range(len(allowed)):
                choices[cell, word] &= allowed[word]
                remaining_count += count_bits(choices[cell, word])
            if remaining_count == 0:
                return False
            if remaining_count < counts[cell] and not is_pending[cell]:
                pending[stack_size], is_pending[cell] = cell, True
                stack_size += 1
            counts[cell] = remaining_count
    return True


@device
def _collect_allowed_patterns(choices: Array, neighbours: Array, allowed: Array) -> None:
    """Set `allowed` to the patterns that are compatible with any pattern in `choices`."""
    allowed[:] = 0
    for word in range(len(choices)):
        bits = choices[word]
        while bits:
            pattern = word * _BITS_PER_WORD + find_lowest_bit(bits)
            bits &= bits - 1
            for other_word in range(len(allowed)):
                allowed[other_word] |= neighbours[pattern, other_word]
