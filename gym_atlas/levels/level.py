"""The `Level` type."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gym_atlas.levels import formats
from gym_atlas.levels.formats import MAX_GRID_SIZE
from gym_atlas.levels.tiles import (
    FLOOR,
    LEVEL_TILES,
    MOVABLES,
    NUM_DIRECTIONS,
    NUM_TILES,
    RIGHT,
    WALKABLE,
    WALL,
    get_tile_name,
    list_tiles,
)
from gym_atlas.storage.files import PathLike, read_text, write_atomically
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_IS_LEVEL_TILE = np.isin(np.arange(NUM_TILES), list_tiles(LEVEL_TILES))


@dataclass(frozen=True, eq=False, repr=False)
class Level:
    """A grid enclosed by walls, with the agent's initial state. Immutable, comparable and hashable.

    >>> level = Level.parse('''
    ...     ## ## ## ## ##
    ...     ## >. kr xr ##
    ...     ## ## ## ## ##''')
    >>> level.width, level.height, level.position
    (5, 3, (1, 1))

    Attributes:
        grid: Read-only `(height, width)` uint8 tiles (see `gym_atlas.levels.tiles`).
        position: The agent's `(x, y)`, on any ground or in an open door.
        direction: 0 right, 1 down, 2 left or 3 up, as in MiniGrid.
        pocket: The tile that the agent carries, or `FLOOR` for nothing.

    Raises:
        ValueError: If `grid` has an invalid size or tile or a gap in its border, or `position`,
            `direction` or `pocket` is invalid.
    """

    grid: Array
    position: tuple[int, int]
    direction: int = RIGHT
    pocket: int = FLOOR

    def __post_init__(self) -> None:
        grid = _validate_grid(self.grid)
        validated = {
            "grid": grid,
            "position": _validate_position(self.position, grid),
            "direction": validation.validate_integer(
                "direction", self.direction, 0, NUM_DIRECTIONS - 1
            ),
            "pocket": validation.validate_integer("pocket", self.pocket, 0, NUM_TILES - 1),
        }
        for name, value in validated.items():
            object.__setattr__(self, name, value)
        if self.pocket != FLOOR and not MOVABLES >> self.pocket & 1:
            raise ValueError(f"the pocket holds a ball, a square or a key, got tile {self.pocket}")

    @property
    def width(self) -> int:
        """The number of columns, including the border."""
        return int(self.grid.shape[1])

    @property
    def height(self) -> int:
        """The number of rows, including the border."""
        return int(self.grid.shape[0])

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the inline format, which `str(level)` writes.

        Args:
            text: One line per row. Cells are separated by spaces, and each is an object letter
                and a colour letter.

        Returns:
            The level.

        Raises:
            ValueError: If `text` is not a valid level.
        """
        return cls(*formats.read_inline(text))

    @classmethod
    def from_yaml(cls, text: str, *, origin: str = "level") -> Self:
        """Parse the ATLAS authors' YAML format.

        Args:
            text: The YAML document.
            origin: The name of the document in error messages.

        Returns:
            The level.

        Raises:
            ValueError: If `text` is not a valid level.
        """
        fields = formats.read_yaml(text, origin)
        try:
            return cls(*fields)
        except ValueError as error:
            raise ValueError(f"{origin}: {error}") from None

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read the YAML file at `path`, as `from_yaml` does.

        Args:
            path: The input file.

        Returns:
            The level.

        Raises:
            ValueError: If the file is unreadable or is not a valid level.
        """
        return cls.from_yaml(read_text(path), origin=str(path))

    @classmethod
    def from_minigrid(cls, env: Any, *, substitutes: Mapping[Any, str] | None = None) -> Self:
        """Copy the current state of a MiniGrid environment. `docs/minigrid.md` lists differences.

        Args:
            env: Any MiniGrid environment that has been reset, wrapped or not.
            substitutes: The tiles that replace objects of a type, of a colour and a type, or of a
                class: `{"lava": "wall", "yellow goal": "yellow ball", Spikes: "lava"}`.

        Returns:
            The level.

        Raises:
            ValueError: If an object has no substitute, and no tile has its colour, its state and
                its behaviour.
        """
        from gym_atlas.levels import minigrid

        return cls(*minigrid.read_env(env, {} if substitutes is None else substitutes))

    def to_minigrid(self, **keywords: Any) -> Any:
        """Create a MiniGrid environment that plays this level.

        Args:
            **keywords: Keyword arguments of `MiniGridEnv`.

        Returns:
            A `LevelEnv` that has already been reset.
        """
        from gym_atlas.levels import minigrid

        env = minigrid.LevelEnv(self._get_fields(), **keywords)
        env.reset()
        return env

    def to_yaml(self) -> str:
        """Return the level in the ATLAS authors' YAML format."""
        return formats.write_yaml(self._get_fields())

    def save(self, path: PathLike) -> None:
        """Write `to_yaml()` to the file at `path`, atomically.

        Args:
            path: The output file.
        """
        write_atomically(path, self.to_yaml().encode())

    def _get_fields(self) -> formats.LevelFields:
        return formats.LevelFields(self.grid, self.position, self.direction, self.pocket)

    def _get_comparison_key(self) -> tuple[Any, ...]:
        return self.width, self.grid.tobytes(), self.position, self.direction, self.pocket

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Level) and self._get_comparison_key() == other._get_comparison_key()
        )

    def __hash__(self) -> int:
        return hash(self._get_comparison_key())

    def __reduce__(self) -> tuple[Any, ...]:
        # A copied array would be writable.
        return type(self), tuple(self._get_fields())

    def __str__(self) -> str:
        return formats.write_inline(self._get_fields())

    def __repr__(self) -> str:
        return f"Level.parse('''\n{self}''')"


def _validate_grid(cells: Any) -> Array:
    grid = validation.convert_to_array("grid", cells)
    if grid.ndim != 2 or grid.dtype.kind not in "iu":
        raise ValueError(f"grid must be a 2-D array of tiles, got {grid.dtype} {grid.shape}")
    height, width = grid.shape
    if min(grid.shape) < 3 or max(grid.shape) > MAX_GRID_SIZE:
        raise ValueError(f"a grid's sides are 3 to {MAX_GRID_SIZE} cells, got {width}x{height}")

    is_invalid = ~_IS_LEVEL_TILE.take(grid, mode="clip")
    if is_invalid.any():
        y, x = np.argwhere(is_invalid)[0]
        raise ValueError(f"{grid[y, x]} at x={x}, y={y} is not a tile")
    gaps = grid != WALL
    gaps[1:-1, 1:-1] = False
    if gaps.any():
        y, x = np.argwhere(gaps)[0]
        raise ValueError(
            f"the border must be wall, but has {get_tile_name(grid[y, x])} at x={x}, y={y}"
        )
    return np.frombuffer(grid.astype(np.uint8).tobytes(), np.uint8).reshape(grid.shape)


def _validate_position(position: Any, grid: Array) -> tuple[int, int]:
    if validation.convert_to_array("position", position).shape != (2,):
        raise ValueError(f"position must be an (x, y) pair, got {position!r}")
    x = validation.validate_integer("the agent's x", position[0], 0, grid.shape[1] - 1)
    y = validation.validate_integer("the agent's y", position[1], 0, grid.shape[0] - 1)
    if not WALKABLE >> int(grid[y, x]) & 1:
        raise ValueError(
            f"the agent cannot stand on the {get_tile_name(grid[y, x])} at x={x}, y={y}"
        )
    return x, y
