"""Random numbers for kernels: SplitMix64, with one word of state for each environment.

Numba's own generator is per thread, so runs would depend on the thread count and the device.
"""

from collections.abc import Iterable

import numpy as np

from gym_atlas.utils.bits import count_bits, find_lowest_bit
from gym_atlas.utils.jit import Array, Record, device

STREAM = np.dtype([("state", np.uint64)])

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


def create_streams(seeds: Iterable[int]) -> Array:
    """Return one random number stream for each seed.

    Consecutive seeds are safe: their states stay a huge number of increments apart.
    """
    return np.fromiter((int(seed) % 2**64 for seed in seeds), np.uint64).view(STREAM)


@device
def _generate_32_bits(rng: Record) -> int:
    rng.state += _INCREMENT
    bits = rng.state
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MULTIPLIER
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MULTIPLIER
    return np.int64(bits >> np.uint64(32))  # type: ignore[return-value]


@device
def sample_below(rng: Record, bound: int) -> int:
    """Sample an integer from 0 to `bound` - 1. `bound` must be below 2**31."""
    return (_generate_32_bits(rng) * bound) >> 32


@device
def sample_between(rng: Record, low: int, high: int) -> int:
    """Sample an integer from `low` to `high`, inclusive."""
    return low + sample_below(rng, high - low + 1)


@device
def sample_uniform(rng: Record) -> float:
    """Sample a float from [0, 1)."""
    return _generate_32_bits(rng) / (1 << 32)


@device
def sample_set_bit(rng: Record, mask: int) -> int:
    """Sample the index of one set bit of a nonzero `mask`."""
    for _ in range(sample_below(rng, count_bits(mask))):
        mask &= mask - 1
    return find_lowest_bit(mask)
