"""The records that a curriculum exchanges with its wrapper: `Draws` and `Episodes`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gym_atlas.utils.jit import Array

NO_ID = -1
"""The id of a problem that did not come from the curriculum, and the parent of a new one."""

NOT_PLANNED = -3
MAX_EDITS = 16

METADATA_DTYPE = np.dtype(
    [
        ("id", np.int64),
        ("parent", np.int64),
        ("generation", np.int64),  # the number of ancestors
        ("plan_length", np.int32),  # negative where there is no plan
        ("edits", np.uint8, MAX_EDITS),  # from the parent: 1-based indices of the space's `edits`
        ("is_replay", np.bool_),
        ("train", np.bool_),
    ],
    align=True,
)
_DEFAULT_METADATA = np.array([(NO_ID, NO_ID, 0, NOT_PLANNED, 0, False, True)], METADATA_DTYPE)


def create_default_metadata(size: int) -> Array:
    """Return `size` metadata records with no id, parent or plan, and `train` set."""
    return _DEFAULT_METADATA.repeat(size)


def concatenate_records(arrays: Sequence[Array]) -> Array:
    """Concatenate structured arrays as bytes, which is faster than NumPy's per-field copy."""
    content = bytearray().join(array.tobytes() for array in arrays)
    return np.frombuffer(content, arrays[0].dtype).reshape(-1, *arrays[0].shape[1:])


class Draws(NamedTuple):
    """A batch of problems sampled from a curriculum, with their metadata.

    Attributes:
        problems: One problem per row, with the dtype and row shape of the space's `example`.
        tickets: The metadata: one `METADATA_DTYPE` record per problem, with the fields `id`,
            `parent`, `generation`, `plan_length`, `edits`, `is_replay` and `train`.
    """

    problems: Array
    tickets: Array

    @classmethod
    def of(cls, problems: Array, ids: Array) -> "Draws":
        """Create draws that have no parent and are marked for training.

        Args:
            problems: One problem per row.
            ids: The problems' int64 ids, of shape `(n,)`.

        Returns:
            The draws, which reference `problems` without copying it.
        """
        metadata = create_default_metadata(len(problems))
        metadata["id"] = ids
        return cls(problems, metadata)

    @classmethod
    def join(cls, *batches: "Draws") -> "Draws":
        """Concatenate batches of draws.

        Args:
            *batches: One or more batches from the same space.

        Returns:
            The draws in order. A single batch is returned without copying.
        """
        if len(batches) == 1:
            return batches[0]
        return cls(*map(concatenate_records, zip(*batches, strict=True)))

    @property
    def ids(self) -> Array:
        """The problems' int64 ids, of shape `(size,)`."""
        return self.tickets["id"]

    @property
    def size(self) -> int:
        """The number of problems."""
        return len(self.tickets)

    def take(self, rows: Array) -> "Draws":
        """Select draws by index.

        Args:
            rows: An integer array of indices.

        Returns:
            A copy of the selected draws.
        """
        return Draws(self.problems.take(rows, axis=0), self.tickets.take(rows))

    def put(self, rows: Array, draws: "Draws") -> None:
        """Overwrite draws in place.

        Args:
            rows: An integer array of the indices to overwrite.
            draws: The replacements, one per index.
        """
        for destination, source in zip(self, draws, strict=True):
            if destination.ndim == 1:
                destination.put(rows, source)  # indexing would copy a record field by field
            else:
                destination[rows] = source

    def cut(self, start: int, stop: int | None = None) -> "Draws":
        """Slice the draws.

        Args:
            start: The first index.
            stop: The exclusive end index. None means the end of the batch.

        Returns:
            A view of these rows, which shares memory with these draws.
        """
        return Draws(self.problems[start:stop], self.tickets[start:stop])


@dataclass
class Episodes:
    """The results of finished episodes, with one episode per draw.

    Attributes:
        draws: The problems that were played.
        returns: The undiscounted returns without the environment's shaping, of shape `(n,)`.
        lengths: The episode lengths in steps, of shape `(n,)`.
        successes: Of shape `(n,)`, or None if the environment has no success signal. A score
            function then receives zeros.
        progress: The fraction of the distance to acceptance that was covered. Defaults to
            `successes` or, without a success signal, to whether the return beat the running mean.
        terminated: False where the episode was truncated. Defaults to `successes`.
        actions: Of shape `(n, max_length)`, padded with zeros, if the curriculum `needs` them.
        rewards: Likewise. They are the learner's, and are always present with `values`.
        values: Likewise, the critic's values.
        env_rewards: The rewards at the curriculum wrapper, before any outer wrapper changed them.
        shaping_returns: With `values`: the sum of `env_rewards`, minus `returns`.
        reward_scale: The least-squares factor from `env_rewards` to `rewards` in the last report.
        has_success_signal: Set to False for the score function if `successes` are unknown.
    """

    draws: Draws
    returns: Array
    lengths: Array
    successes: Array | None = None
    progress: Array | None = None
    terminated: Array | None = None
    actions: Array | None = None
    rewards: Array | None = None
    values: Array | None = None
    env_rewards: Array | None = None
    shaping_returns: Array | None = None
    reward_scale: float = 1.0
    has_success_signal: bool = True


def validate_per_episode(name: str, values: object, size: int) -> Array:
    """Convert finite values of shape `(size,)` or `(size, 1)` to float64 `(size,)`, or raise."""
    array = np.asarray(values, np.float64)
    if array.shape not in ((size,), (size, 1)):
        raise ValueError(f"{name} must have the shape ({size},), got {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}")
    return np.ascontiguousarray(array.reshape(size))
