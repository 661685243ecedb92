"""A ring buffer for per-step data, which is stored until its episode has been scored."""

from typing import Any

import numpy as np

from gym_atlas.utils.jit import Array, kernel

_INITIAL_LENGTH = 2**10
_BLOCK_SIZE = 16


class StepRingBuffer:
    """Stores one value per step and sub-environment, indexed by the total step count.

    It is written by step and read by sub-environment. Blocks of shape `(num_envs, _BLOCK_SIZE)`
    keep both access patterns cache-friendly.
    """

    def __init__(self, num_envs: int, dtype: np.dtype) -> None:
        self._ring = np.zeros((_INITIAL_LENGTH // _BLOCK_SIZE, num_envs, _BLOCK_SIZE), dtype)

    def write_steps(self, steps: Any, rows: Any) -> None:
        """Write one step, or an array of them."""
        self._ring[steps // _BLOCK_SIZE % len(self._ring), :, steps % _BLOCK_SIZE] = rows

    def read_steps(self, steps: Array) -> Array:
        """Return the values at the indices `steps`, of shape `(len(steps), num_envs)`."""
        return self._ring[steps // _BLOCK_SIZE % len(self._ring), :, steps % _BLOCK_SIZE]

    def ensure_capacity(self, start: int, stop: int) -> None:
        """Grow the buffer if the steps from `start` to `stop` fill more than half of it."""
        if 2 * (stop - start) > len(self._ring) * _BLOCK_SIZE:
            steps = np.arange(start, stop)
            rows = self.read_steps(steps)
            self._ring = np.zeros(
                (3 * len(steps) // _BLOCK_SIZE, *self._ring.shape[1:]), rows.dtype
            )
            self.write_steps(steps, rows)

    def gather_episodes(self, env_indices: Array, starts: Array, lengths: Array) -> Array:
        """Return a row for each episode, padded with zeros."""
        rows = np.zeros((len(env_indices), lengths.max()), self._ring.dtype)
        _gather_episodes(self._ring, env_indices, starts, lengths, rows)
        return rows


@kernel
def _gather_episodes(
    ring: Array, env_indices: Array, starts: Array, lengths: Array, rows: Array
) -> None:
    for row, env_index in enumerate(env_indices):
        block, offset = starts[row] // _BLOCK_SIZE % len(ring), starts[row] % _BLOCK_SIZE
        for step in range(lengths[row]):
            rows[row, step] = ring[block, env_index, offset]
            offset += 1
            if offset == _BLOCK_SIZE:
                block, offset = (block + 1 if block + 1 < len(ring) else 0), 0
