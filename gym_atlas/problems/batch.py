"""Problems packed as rows of arrays: the format that samplers, curricula and the engine share."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gym_atlas.levels.level import Level
from gym_atlas.levels.packed import HEADER
from gym_atlas.problems.problem import Problem
from gym_atlas.tasks.edges import ACCEPT, Edge
from gym_atlas.tasks.packed import NO_EDGE
from gym_atlas.tasks.propositions import decode_literal, encode_literal
from gym_atlas.tasks.reward_machine import RewardMachine
from gym_atlas.utils.jit import Array, device

type ProblemCollection = Iterable[Problem] | Mapping[str, Problem] | Problem | ProblemBatch


class Limits(NamedTuple):
    """Upper bounds on a problem's size. Every published problem fits the defaults.

    Attributes:
        max_size: The maximum width and height of a level, in cells.
        max_states: The maximum number of states of a reward machine.
        max_edges: The maximum number of edges of a reward machine.
        max_literals: The maximum number of literals on one edge.
    """

    max_size: int = 19
    max_states: int = 9
    max_edges: int = 12
    max_literals: int = 3

    def check_fits(self, required: "Limits", subject: str) -> None:
        """Raise a ValueError that names the keyword, if `required` exceeds these limits."""
        for keyword, limit, required_value in zip(self._fields, self, required, strict=True):
            if required_value > limit:
                raise ValueError(
                    f"{subject} does not fit {keyword}={limit}: "
                    f"make the environment with {keyword}={required_value} or more"
                )


class ProblemBatch(NamedTuple):
    """A batch of problems as padded arrays, with one problem per row.

    Attributes:
        grids: `(rows, max_size, max_size)` uint8 tiles, indexed `[y, x]`, padded with `UNSEEN`.
        headers: `(rows,)` records of each level's size and of the agent's initial state.
        edges: `(rows, max_edges, 2)` int16 sources and targets in firing order, padded with -1.
        literals: `(rows, max_edges, max_literals)` int16 signed proposition numbers, padded with 0.
        rewards: `(rows, max_edges)` float64 edge rewards, without shaping.
    """

    grids: Array
    headers: Array
    edges: Array
    literals: Array
    rewards: Array

    @classmethod
    def create_empty(cls, rows: int, limits: Limits) -> "ProblemBatch":
        """Allocate a batch of `rows` rows for `limits`, filled with padding."""
        return cls(
            grids=np.zeros((rows, limits.max_size, limits.max_size), np.uint8),
            headers=np.zeros(rows, HEADER),
            edges=np.full((rows, limits.max_edges, 2), NO_EDGE, np.int16),
            literals=np.zeros((rows, limits.max_edges, limits.max_literals), np.int16),
            rewards=np.zeros((rows, limits.max_edges), np.float64),
        )

    @classmethod
    def pack(cls, problems: ProblemCollection) -> "ProblemBatch":
        """Pack problems into arrays that are large enough for them.

        Args:
            problems: One problem, an iterable of problems, a mapping to problems, or a batch.

        Raises:
            ValueError: If `problems` is empty, or contains anything but problems.
        """
        if isinstance(problems, Mapping) and problems:
            problems = problems.values()  # which a `ProblemSet` keeps packed
        if isinstance(problems, ProblemList) and problems:
            return problems.batch
        problems = list_problems(problems)
        tasks = [problem.task for problem in problems]
        limits = Limits(
            max_size=max(max(problem.level.grid.shape) for problem in problems),
            max_edges=max([1, *(len(task.edges) for task in tasks)]),
            max_literals=max([1, *(len(edge.literals) for task in tasks for edge in task.edges)]),
        )
        batch = cls.create_empty(len(problems), limits)
        for row, problem in enumerate(problems):
            level = problem.level
            batch.grids[row, : level.height, : level.width] = level.grid
            size = level.width, level.height
            batch.headers[row] = (*size, *level.position, level.direction, level.pocket)
            for edge_index, (source, target, literals, reward) in enumerate(problem.task.edges):
                batch.edges[row, edge_index] = source, target
                batch.literals[row, edge_index, : len(literals)] = list(
                    map(encode_literal, literals)
                )
                batch.rewards[row, edge_index] = reward
        return batch

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(self.headers)

    def resize_to(self, limits: Limits) -> "ProblemBatch":
        """Return a copy that is padded for `limits`. Raise ValueError if a problem does not fit."""
        limits.check_fits(self.measure_limits(), "a problem")
        resized = ProblemBatch.create_empty(self.size, limits)
        for target, source in zip(resized, self, strict=True):
            overlap = tuple(map(slice, np.minimum(target.shape, source.shape)))
            target[overlap] = source[overlap]
        return resized

    def measure_limits(self) -> Limits:
        """Return the smallest limits that these problems fit."""
        return Limits(
            max_size=int(max(self.headers[side].max(initial=3) for side in ("width", "height"))),
            max_states=int(self.edges.max(initial=ACCEPT)) + 1,
            max_edges=int((self.edges[..., 0] != NO_EDGE).sum(axis=1).max(initial=1)),
            max_literals=int((self.literals != 0).sum(axis=2).max(initial=1)),
        )

    def problem(self, row: int) -> Problem:
        """Unpack the row at index `row` into a `Problem`."""
        width, height, x, y, direction, carried_tile = self.headers[row].tolist()
        level = Level(self.grids[row, :height, :width], (x, y), direction, carried_tile)
        edge_columns = (array[row].tolist() for array in (self.edges, self.literals, self.rewards))
        task = RewardMachine(
            Edge(
                source,
                target,
                tuple(decode_literal(literal) for literal in literals if literal),
                reward,
            )
            for (source, target), literals, reward in zip(*edge_columns, strict=True)
            if source != NO_EDGE
        )
        return Problem(level, task)

    def take(self, rows: Array) -> "ProblemBatch":
        """Return a new batch with copies of the rows at the indices `rows`."""
        return ProblemBatch(*(array.take(rows, axis=0) for array in self))

    def put(self, rows: Array, problems: "ProblemBatch") -> None:
        """Overwrite the rows at the indices `rows` with `problems`, a batch of the same limits."""
        for array, new_rows in zip(self, problems, strict=True):
            array[rows] = new_rows


class ProblemList(Sequence[Problem]):
    """A sequence view of a batch, which unpacks each problem on access."""

    def __init__(self, batch: ProblemBatch) -> None:
        self.batch = batch

    def __len__(self) -> int:
        return self.batch.size

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return ProblemList(self.batch.take(np.arange(len(self))[index]))
        return self.batch.problem(range(len(self))[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self)} problems>"


def list_problems(problems: Any) -> list[Problem]:
    """Return the problems of any `ProblemCollection`. Raise ValueError if there are none."""
    if isinstance(problems, ProblemBatch):
        problems = ProblemList(problems)  # unpacking validates the rows
    elif isinstance(problems, Mapping) and problems:
        problems = problems.values()
    is_collection = isinstance(problems, Iterable) and not isinstance(problems, str)
    problem_list = list(problems) if is_collection else [problems]
    for problem in problem_list:
        if not isinstance(problem, Problem):
            is_path = isinstance(problem, str | os.PathLike)
            hint = ": load_problems reads paths and suites" if is_path else ""
            raise ValueError(f"expected a Problem, got {problem!r}{hint}")
    if not problem_list:
        raise ValueError(f"expected at least one problem, got {problems!r}")
    return problem_list


@device
def copy_cells(target: Array, source: Array) -> None:
    """Copy between contiguous arrays of equal size. Slice assignment would allocate."""
    target_cells, source_cells = target.reshape(-1), source.reshape(-1)
    for cell in range(len(source_cells)):
        target_cells[cell] = source_cells[cell]


@device
def copy_problem(target: ProblemBatch, row: int, source: ProblemBatch, source_row: int) -> None:
    """Copy one row between batches of the same limits."""
    copy_cells(target.grids[row], source.grids[source_row])
    target.headers[row] = source.headers[source_row]
    copy_cells(target.edges[row], source.edges[source_row])
    copy_cells(target.literals[row], source.literals[source_row])
    copy_cells(target.rewards[row], source.rewards[source_row])
