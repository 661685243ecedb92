"""The encoding of levels for `LevelVAE`: a tile layout and a few categorical choices."""

from collections.abc import Sequence

import numpy as np

from gym_atlas.levels.level import Level
from gym_atlas.levels.packed import HEADER
from gym_atlas.levels.tiles import DOORS, FLOOR, NUM_DIRECTIONS, NUM_TILES, UNSEEN, WALL, list_tiles
from gym_atlas.utils.jit import Array

_UNSUITABLE_CELL_PENALTY = (
    1e4  # subtracted from a logit, so that the cell is chosen only as a last resort
)


class LevelCodec:
    """Encodes and decodes a set of levels, over the interior cells of the largest size.

    The categorical choices are the size, the carried tile (`pocket`), a cell for each landmark,
    and the start cell.

    Attributes:
        walkable_tiles: Floor, and every tile on which the agent starts in some level.
        landmarks: The tiles that occur exactly once in every level, such as a cave's goal.
        layout_tiles: The other tiles, which are the classes of the layout.
        sizes: The distinct `(height, width)` pairs of the levels.
        pockets: The distinct carried tiles of the levels.
        options: The number of categories of each choice.
        outputs: The number of logits per level.
    """

    def __init__(self, levels: Sequence[Level]) -> None:
        counts = np.array(
            [np.bincount(level.grid.ravel(), minlength=NUM_TILES) for level in levels]
        )
        self.walkable_tiles = np.union1d(
            [FLOOR], [level.grid[level.position[::-1]] for level in levels]
        )
        self._non_door_tiles = np.setdiff1d(self.walkable_tiles, list_tiles(DOORS))
        unique_tiles = np.flatnonzero((counts == 1).all(0))
        self.landmarks = np.setdiff1d(unique_tiles, [*self.walkable_tiles, *list_tiles(DOORS)])
        self.layout_tiles = np.setdiff1d([FLOOR, *np.flatnonzero(counts.any(0))], self.landmarks)
        self.sizes = np.unique([level.grid.shape for level in levels], axis=0)
        self.pockets = np.unique([level.pocket for level in levels])

        self.height, self.width = (self.sizes.max(0) - 2).tolist()
        cell_count = self.height * self.width
        self.options = [
            len(self.sizes),
            len(self.pockets),
            *[cell_count] * (len(self.landmarks) + 1),
        ]
        self.outputs = len(self.layout_tiles) * cell_count + sum(self.options)

    def encode(self, level: Level) -> tuple[Array, Array, Array]:
        """Return one row of `TrainingExamples`: the cell features, the layout and the choices."""
        tiles = np.full((self.height, self.width), UNSEEN)
        tiles[: level.height - 2, : level.width - 2] = level.grid[1:-1, 1:-1]
        tiles, (x, y) = tiles.ravel(), level.position
        landmark_cells = [(tiles == tile).argmax() for tile in self.landmarks]
        start = (y - 1) * self.width + x - 1

        layout = tiles == self.layout_tiles[:, None]
        position_masks = np.equal.outer([*landmark_cells, start], np.arange(len(tiles)))
        carried_masks = np.outer(
            self.pockets[self.pockets != FLOOR] == level.pocket, position_masks[-1]
        )
        cells = np.vstack([layout, position_masks, carried_masks]).T.reshape(
            self.height, self.width, -1
        )

        target = layout.astype(np.float32)
        target[:, landmark_cells] = np.isin(self.layout_tiles, self._non_door_tiles)[:, None] / len(
            self._non_door_tiles
        )
        size = (self.sizes == level.grid.shape).all(1).argmax()
        return (
            cells,
            target,
            np.array([size, self.pockets.searchsorted(level.pocket), *landmark_cells, start]),
        )

    def decode(self, logits: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Sample a level from each row of `logits`, and return the grids and the headers."""
        n, rows = len(logits), np.arange(len(logits))
        layout_logits, size_logits, pocket_logits, *position_logits = np.split(
            logits, self.outputs - np.cumsum(self.options[::-1])[::-1], axis=1
        )
        heights, widths = self.sizes[_sample_categorical(size_logits, rng)].T[..., None, None]
        y, x = np.ogrid[: self.height + 2, : self.width + 2]
        is_inside = (y > 0) & (y < heights - 1) & (x > 0) & (x < widths - 1)

        tiles = self.layout_tiles[
            _sample_categorical(
                layout_logits.reshape(n, len(self.layout_tiles), self.options[-1]), rng
            )
        ]
        is_free = is_inside[:, 1:-1, 1:-1].reshape(tiles.shape).copy()
        is_plain, is_ground = (
            np.isin(tiles, self._non_door_tiles),
            np.isin(tiles, self.walkable_tiles),
        )
        for landmark, landmark_logits in zip(self.landmarks, position_logits, strict=False):
            cell = _sample_cell(landmark_logits, is_free, is_plain, rng)
            tiles[rows, cell], is_free[rows, cell] = landmark, False
        start = _sample_cell(position_logits[-1], is_free, is_ground, rng)
        tiles[rows, start] = np.where(is_ground[rows, start], tiles[rows, start], FLOOR)

        grids = np.where((y < heights) & (x < widths), WALL, UNSEEN).astype(np.uint8)
        inner = tiles.reshape(n, self.height, self.width).astype(np.uint8)
        np.copyto(grids[:, 1:-1, 1:-1], inner, where=is_inside[:, 1:-1, 1:-1])
        headers = np.zeros(n, HEADER)
        headers["height"], headers["width"] = heights.ravel(), widths.ravel()
        headers["y"], headers["x"] = start // self.width + 1, start % self.width + 1
        headers["direction"] = rng.integers(NUM_DIRECTIONS, size=n)
        headers["pocket"] = self.pockets[_sample_categorical(pocket_logits, rng)]
        return grids, headers


def _sample_cell(
    logits: Array, is_free: Array, is_suitable: Array, rng: np.random.Generator
) -> Array:
    return _sample_categorical(
        np.where(
            is_free, np.where(is_suitable, logits, logits - _UNSUITABLE_CELL_PENALTY), -np.inf
        ),
        rng,
    )


def _sample_categorical(logits: Array, rng: np.random.Generator) -> Array:
    """Sample indices from the softmax of `logits` along axis 1."""
    cumulative_weights = np.exp(logits - logits.max(1, keepdims=True)).cumsum(1)
    totals = cumulative_weights[:, -1:]
    uniforms = 1 - rng.random(totals.shape, np.float32)  # above 0, so never an impossible option
    return np.asarray((cumulative_weights < uniforms * totals).sum(1))
