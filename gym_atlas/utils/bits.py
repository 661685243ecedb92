"""Small integer sets as bit masks: bit `n` is set when `n` is in the set."""

from gym_atlas.utils.jit import device


@device
def has_bit(mask: int, bit: int) -> bool:
    """Return whether bit number `bit` of `mask` is set."""
    return (mask >> bit) & 1 != 0


@device
def count_bits(mask: int) -> int:
    """Count the set bits of `mask`. LLVM compiles this loop to one instruction."""
    bit_count = 0
    while mask:
        mask &= mask - 1
        bit_count += 1
    return bit_count


@device
def find_lowest_bit(mask: int) -> int:
    """Return the index of the lowest set bit of a nonzero `mask`."""
    return count_bits((mask & -mask) - 1)
