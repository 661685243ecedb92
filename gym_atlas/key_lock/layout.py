"""The `Layout` type: the grid and sub-goals of a KeyLock episode."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

FLOOR, AGENT, KEY, LOCK, PIT, BEACON = LETTERS = b".AKLOB"
MAX_SIDE, MAX_ITEMS = 32, 8
_MIN_REWARD, _MAX_REWARD = 1e-6, 1e9


class Subgoal(NamedTuple):
    """A state that terminates the episode with success, and the reward for reaching it."""

    row: int
    column: int
    holds_key: bool
    reward: float


@dataclass(frozen=True)
class Layout:
    """A grid with the agent (A), keys (K), locks (L), pits (O) and beacons (B) on floor (.).

    >>> Layout.parse("A . K \\n O . L").rows
    ('A.K', 'O.L')

    Args:
        rows: One string per row, with one letter per cell. Each side has at most 32 cells. There
            must be one agent, and from 1 to 8 keys and locks in total.
        subgoals: Additional terminal states, which must be distinct.

    Raises:
        ValueError: If `rows` or `subgoals` is invalid.
    """

    rows: tuple[str, ...]
    subgoals: tuple[Subgoal, ...] = ()

    def __post_init__(self) -> None:
        if isinstance(self.rows, str):
            raise ValueError(f"rows must be several strings; Layout.parse reads {self.rows!r}")
        rows = tuple(map(validation.validate_text, validation.validate_list("rows", self.rows)))
        widths, letters = set(map(len, rows)), "".join(rows)
        if len(widths) != 1 or max(len(rows), *widths) > MAX_SIDE:
            raise ValueError(f"a layout is a rectangle with sides up to {MAX_SIDE}, got {rows!r}")
        validation.check_known_keys("letter", letters, LETTERS.decode())
        validation.validate_integer("the number of agents", letters.count(chr(AGENT)), 1, 1)
        item_count = letters.count(chr(KEY)) + letters.count(chr(LOCK))
        validation.validate_integer("the number of keys and locks", item_count, 1, MAX_ITEMS)
        object.__setattr__(self, "rows", rows)
        subgoals = sorted(
            self._validate_subgoal(Subgoal(*subgoal))
            for subgoal in validation.validate_list("subgoals", self.subgoals)
        )
        if len({subgoal[:3] for subgoal in subgoals}) < len(subgoals):
            raise ValueError(f"two sub-goals have the same state in subgoals={subgoals}")
        object.__setattr__(self, "subgoals", tuple(subgoals))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a layout from text.

        Args:
            text: One line per row and one letter per cell. Other whitespace is ignored.

        Returns:
            The layout.

        Raises:
            ValueError: If `text` is not a valid layout.
        """
        lines = ("".join(line.split()) for line in validation.validate_text(text).splitlines())
        return cls(tuple(filter(None, lines)))

    @classmethod
    def from_cells(cls, cells: Array) -> Self:
        """Create a layout from letter codes.

        Args:
            cells: An integer array of shape `(rows, columns)`, as returned by `cells`.

        Returns:
            The layout.

        Raises:
            ValueError: If `cells` is not a valid layout.
        """
        return cls(tuple("".join(map(chr, row)) for row in cells.tolist()))

    @property
    def cells(self) -> Array:
        """A new uint8 array of the letters' ASCII codes, indexed `[row, column]`."""
        return np.array([list(row.encode()) for row in self.rows], np.uint8)

    def __str__(self) -> str:
        return "\n".join(map(" ".join, self.rows))

    def _validate_subgoal(self, subgoal: Subgoal) -> Subgoal:
        reward = validation.validate_number(
            "a sub-goal's reward", subgoal.reward, _MIN_REWARD, _MAX_REWARD
        )
        return Subgoal(
            validation.validate_integer("a sub-goal's row", subgoal.row, 0, len(self.rows) - 1),
            validation.validate_integer(
                "a sub-goal's column", subgoal.column, 0, len(self.rows[0]) - 1
            ),
            validation.validate_bool("holds_key", subgoal.holds_key),
            reward,
        )


def validate_layout(layout: object) -> Layout:
    """Return `layout`, or raise ValueError if it is not a `Layout`."""
    if not isinstance(layout, Layout):
        raise ValueError(f"expected a Layout, got {layout!r}")
    return layout


TARGET = Layout.parse("""
    . . . . . . . . . .
    . L . . A . . . . .
    . . . . . . . . . .
    . B . . . . . . B .
    . . O O O O O O . .
    . B . . . . . . B .
    . . . . . . . . . .
    . . . . . K . . . .
    . . . . . . . . . .
    . . . . . . . . . .""")
"""The paper's target task."""
