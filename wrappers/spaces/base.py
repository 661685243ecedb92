"""The abstract base class of problem spaces."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from gym_atlas.storage.states import State, validate_array
from gym_atlas.utils.jit import Array, kernel
from gym_atlas.wrappers.records import MAX_EDITS, METADATA_DTYPE, Draws
from gym_atlas.wrappers.spaces.environment import EnvSettings, Settings

_ID_BITS = 53  # so that ids are exact in loggers that store float64

type EditNames = Sequence[str] | Mapping[str, float]
"""Edit names, or a mapping from names to relative weights."""


@dataclass(frozen=True)
class EditSettings:
    """The settings for mutating a problem.

    Attributes:
        names: The edits to sample from; None for the space's defaults.
        count: The minimum and maximum number of edits per child.
        max_rooms, max_states: Upper bounds for ATLAS problems, within the environment's limits.
    """

    names: EditNames | None = None
    count: tuple[int, int] = (1, 1)
    max_rooms: int | None = None
    max_states: int | None = None


class ProblemSpace(ABC):
    """A set of problems. Subclasses implement `sample` and, for `Mutation`, `mutate`.

    A batch of problems is one numeric or structured NumPy array, with one problem per row.

    Attributes:
        edits: The names of the space's mutation operators.
        step_limit: The maximum length of a valid plan; None if the space does not plan.
    """

    edits: Sequence[str] = ("mutate",)
    step_limit: int | None = None
    _is_attached = False  # whether a curriculum has used it on an environment
    _revision = 0  # how often `Curriculum.attach_environment` has changed its settings in place

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Sample new problems.

        Args:
            n: The number of problems.
            rng: The source of all randomness.

        Returns:
            An array with `n` rows, whose dtype and row shape are the same in every call.
        """

    def mutate(self, problems: Array, rng: np.random.Generator) -> Array:
        """Apply one small random change to each problem.

        Args:
            problems: A copy of the parents, which may be modified and returned.
            rng: The source of all randomness.

        Returns:
            The children, with the dtype and shape of `problems`.
        """
        raise NotImplementedError

    def simplest(self) -> "ProblemSpace":
        """Return a space that samples only the simplest problems, for ACCEL-0.

        Raises:
            ValueError: If the subclass does not override this.
        """
        raise ValueError(f"from_scratch=True needs a simplest method on {type(self).__name__}")

    def set_step_limit(self, step_limit: int) -> bool:
        """Use `step_limit` for plans from now on. Return whether earlier plans are now stale."""
        return False

    def get_settings(self) -> Settings:
        """Return the JSON values that a saved curriculum must share with one that loads it."""
        return {"space": type(self).__name__}

    def get_environment_identity(self, environment: EnvSettings) -> Settings:
        """Return the environment settings that determine the meaning of this space's problems."""
        return environment.identity

    def resolve_settings(self, environment: EnvSettings) -> Self:
        """Return a copy with the environment's settings, or `self` if nothing would change.

        Raises:
            ValueError: If a setting that this space was given conflicts with the environment's.
        """
        return self

    def check_origin(self, saved: State, is_sampled: bool) -> None:  # noqa: B027
        """Raise ValueError if draws saved without settings are inconsistent with this space's.

        Args:
            saved: The fields of `Draws`.
            is_sampled: Whether all problems of generation 0 came from the saving space's `draw`.
        """

    def find_transferable(self, problems: Array) -> Array:
        """Return a mask of the saved problems that `load(transfer=True)` keeps."""
        return np.ones(len(problems), np.bool_)

    def reset_arguments(self, problem: Any) -> dict[str, Any]:
        """Build the arguments of the `reset` call that starts a problem.

        Args:
            problem: One problem.

        Returns:
            The keyword arguments. By default, `options` with the key "problem".
        """
        return {"options": {"problem": problem}}

    def describe(self, problems: Array) -> dict[str, float]:
        """Compute summary metrics for `stats()`.

        Args:
            problems: A batch with one problem per row.

        Returns:
            The metrics by name. The default is empty.
        """
        return {}

    def unpack(self, problems: Array) -> Any:
        """Convert problems to their user-facing form.

        Args:
            problems: A batch with one problem per row.

        Returns:
            The converted problems. The default is a copy of the array.
        """
        return problems.copy()

    def compute_ids(self, problems: Array) -> Array:
        """Compute an id for each problem. Equal problems have equal ids.

        Args:
            problems: A batch with one problem per row.

        Returns:
            Non-negative int64 ids of shape `(n,)`.
        """
        return hash_rows(problems)

    def checked(self, problems: Any) -> Array:
        """Validate problems from an external source, such as a file.

        Args:
            problems: An array-like with one problem per row.

        Returns:
            The problems as a contiguous array.

        Raises:
            ValueError: If the dtype or row shape differs from that of `example`.
        """
        array, example = np.ascontiguousarray(problems), self.example
        if (array.dtype, array.shape[1:]) != (example.dtype, example.shape[1:]):
            raise ValueError(
                f"this space's problems are {example.dtype} of shape {example.shape[1:]}, "
                f"got {array.dtype} of shape {array.shape[1:]}"
            )
        return array

    def check_edits(self, edits: EditSettings) -> None:
        """Raise ValueError if `edit_problems` does not support the settings `edits`."""
        if not is_overridden(self, ProblemSpace, "mutate"):
            raise ValueError(
                f"{type(self).__name__} cannot mutate its problems: "
                "give space= a ProblemSpace that has a mutate method"
            )
        if edits != EditSettings(count=edits.count):
            raise ValueError("edits, max_rooms and max_states are only for ATLAS problems")

    def edit_problems(
        self, problems: Array, edits: EditSettings, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return one child per problem, and the `edits` field of the children's metadata."""
        counts = rng.integers(*edits.count, size=len(problems), endpoint=True)
        children = problems.copy()
        for edit_index in range(counts.max(initial=0)):
            rows = np.flatnonzero(counts > edit_index)
            children[rows] = self._validate_count(
                self.mutate(children[rows], rng), len(rows), "mutate"
            )
        return children, (np.arange(MAX_EDITS) < counts[:, None]).astype(np.uint8)

    def draw(self, n: int, rng: np.random.Generator) -> Draws:
        """Sample new problems and compute their ids.

        Args:
            n: The number of problems.
            rng: The random number generator.

        Returns:
            The problems as `Draws` without parents.

        Raises:
            ValueError: If `sample` does not return `n` problems.
        """
        problems = self._validate_count(self.sample(n, rng), n, "sample")
        return Draws.of(problems, self.compute_ids(problems))

    def create_child_draws(self, parents: Draws, children: Array, edits: Array) -> Draws:
        """Return `children` as `Draws` with their ids, parent ids, generations and edits."""
        draws = Draws.of(children, self.compute_ids(children))
        draws.tickets["parent"] = parents.ids
        draws.tickets["generation"] = parents.tickets["generation"] + 1
        draws.tickets["edits"][:, : edits.shape[1]] = edits
        return draws

    def no_draws(self) -> Draws:
        """Return empty `Draws` with this space's dtype and row shape."""
        return Draws(self.example.copy(), np.zeros(0, METADATA_DTYPE))

    def restored(self, saved: State) -> Draws:
        """Rebuild `Draws` from a saved state.

        Args:
            saved: A mapping with the arrays `problems` and `tickets` (the metadata).

        Returns:
            The draws.

        Raises:
            ValueError: If the arrays are invalid for this space.
        """
        metadata = validate_array(np.zeros(0, METADATA_DTYPE), saved["tickets"], "tickets")
        problems = self.checked(saved["problems"]).copy() if len(metadata) else self.example.copy()
        if len(problems) != len(metadata) or metadata["edits"].max(initial=0) > len(self.edits):
            raise ValueError(
                f"expected {len(problems)} saved tickets with edits up to {len(self.edits)}, "
                f"got {len(metadata)} with edits up to {metadata['edits'].max(initial=0)}"
            )
        return Draws(problems, metadata)

    @cached_property
    def example(self) -> Array:
        """An empty array with the dtype and row shape of this space's problems."""
        problems = np.asarray(self.sample(1, np.random.default_rng(0)))
        if problems.dtype.hasobject or problems.shape[:1] != (1,):
            raise ValueError(
                f"sample(1, rng) must return an array with one row of numbers, got {problems!r}"
            )
        return problems[:0].copy()

    def _validate_count(self, problems: Any, n: int, method: str) -> Array:
        array = self._validate_result(problems, method)
        if len(array) != n:
            raise ValueError(f"{method} must return {n} problems, got {len(array)}")
        return array

    def _validate_result(self, problems: Any, method: str) -> Array:
        """Validate and return the result of `method`, which is "sample" or "mutate"."""
        return ProblemSpace.checked(self, problems)


def is_overridden(space: ProblemSpace, base: type, method: str) -> bool:
    """Return whether the class of `space` replaces the `method` of `base`."""
    return getattr(type(space), method) is not getattr(base, method)


def hash_rows(array: Array) -> Array:
    """Return a non-negative int64 hash of the bytes of each row."""
    hashes = np.empty(len(array), np.int64)
    _hash_rows(array.reshape(len(array), math.prod(array.shape[1:])).view(np.uint8), hashes)
    return hashes


@kernel
def _hash_rows(rows: Array, ids: Array) -> None:
    """Hash eight bytes at a time, with SplitMix64's multipliers."""
    for row in range(len(rows)):
        digest = np.uint64(0)
        for start in range(0, rows.shape[1], 8):
            word = np.uint64(0)
            for byte in rows[row, start : start + 8]:
                word = word << np.uint64(8) | np.uint64(byte)
            digest = (digest ^ word ^ np.uint64(1)) * np.uint64(0xBF58476D1CE4E5B9)
            digest ^= digest >> np.uint64(29)
        ids[row] = digest * np.uint64(0x94D049BB133111EB) >> np.uint64(64 - _ID_BITS)
