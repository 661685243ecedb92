"""Validation of packed problems from untrusted arrays, so that kernels can read them safely."""

from collections.abc import Iterator, Mapping

import numpy as np

from gym_atlas.levels.formats import MAX_GRID_SIZE
from gym_atlas.levels.tiles import (
    FLOOR,
    LEVEL_TILES,
    MOVABLES,
    NUM_DIRECTIONS,
    UNSEEN,
    WALKABLE,
    WALL,
    list_tiles,
)
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.tasks.edges import ACCEPT, MAX_EDGES, MAX_LITERALS, MAX_REWARD, MAX_STATES
from gym_atlas.tasks.packed import NO_EDGE, NO_LITERAL, SOURCE, TARGET
from gym_atlas.tasks.propositions import NUM_PROPOSITIONS
from gym_atlas.utils.jit import Array

_MIN_SIDE = 3

type _Checks = Iterator[tuple[str, Array]]
"""(error description, error mask) pairs. Each check is run only if all earlier ones passed."""


def validate_batch(arrays: Mapping[str, Array]) -> ProblemBatch:
    """Build a batch from its `_asdict()` arrays, or raise a ValueError that names an invalid row.

    Other keys are ignored. Every row must hold a problem. The batch keeps the arrays' limits: see
    `ProblemBatch.resize_to`.
    """
    batch = _validate_layout(arrays)
    for checks in (_iterate_level_checks(batch), _iterate_task_checks(batch)):
        for description, error_mask in checks:
            if error_mask.any():
                row = np.unravel_index(error_mask.argmax(), error_mask.shape)[0]
                raise ValueError(f"the problem in row {row} has {description}")
    return batch


def _validate_layout(arrays: Mapping[str, Array]) -> ProblemBatch:
    for name, template in ProblemBatch.create_empty(0, Limits())._asdict().items():
        if name not in arrays:
            raise ValueError(f"the array {name!r} is missing")
        if (arrays[name].dtype, arrays[name].ndim) != (template.dtype, template.ndim):
            raise ValueError(
                f"{name} must be {template.ndim}-D {template.dtype}, "
                f"got {arrays[name].ndim}-D {arrays[name].dtype}"
            )
    batch = ProblemBatch(
        *(np.require(arrays[name], None, ("C", "A", "W")) for name in ProblemBatch._fields)
    )

    side, (_, edge_count, literal_count) = batch.grids.shape[1], batch.literals.shape
    for name, size, minimum, maximum in [
        ("the side of a grid", side, _MIN_SIDE, MAX_GRID_SIZE),
        ("the number of edges", edge_count, 1, MAX_EDGES),
        ("the number of literals", literal_count, 1, MAX_LITERALS),
    ]:
        if not minimum <= size <= maximum:
            raise ValueError(f"{name} must be from {minimum} to {maximum}, got {size}")
    templates = ProblemBatch.create_empty(
        0, Limits(side, max_edges=edge_count, max_literals=literal_count)
    )
    for name, array, template in zip(batch._fields, batch, templates, strict=True):
        if array.shape != (shape := (batch.size, *template.shape[1:])):
            raise ValueError(f"{name} must have the shape {shape}, got {array.shape}")
    return batch


def _iterate_level_checks(batch: ProblemBatch) -> _Checks:
    grids, headers = batch.grids, batch.headers
    width, height, x, y = (headers[field].astype(int) for field in ("width", "height", "x", "y"))
    yield "a level that is too small", np.minimum(width, height) < _MIN_SIDE
    yield "a level that is larger than its grid", np.maximum(width, height) > grids.shape[1]

    def make_interior_mask(margin: int) -> Array:
        cells = np.arange(grids.shape[1])
        rows, columns = (
            (cells >= margin) & (cells < extent[:, None] - margin) for extent in (height, width)
        )
        return np.asarray(rows[:, :, None] & columns[:, None, :])

    level_mask = make_interior_mask(0)
    yield "a tile outside its level", ~level_mask & (grids != UNSEEN)
    yield "a cell that is not a tile", level_mask & ~_is_in_tile_mask(grids, LEVEL_TILES)
    yield "a gap in its border", level_mask & ~make_interior_mask(1) & (grids != WALL)
    yield "an agent outside its level", (x >= width) | (y >= height)
    agent_tiles = grids[np.arange(batch.size), y, x]
    yield (
        "an agent that is not on floor or in an open door",
        ~_is_in_tile_mask(agent_tiles, WALKABLE),
    )
    yield "an unknown direction", headers["direction"] >= NUM_DIRECTIONS
    yield (
        "something immovable in its pocket",
        ~_is_in_tile_mask(headers["pocket"], MOVABLES | 1 << FLOOR),
    )


def _iterate_task_checks(batch: ProblemBatch) -> _Checks:
    sources, targets, literals = batch.edges[..., SOURCE], batch.edges[..., TARGET], batch.literals
    is_edge, is_literal = sources != NO_EDGE, literals != NO_LITERAL
    yield "a state out of range", (batch.edges < NO_EDGE) | (batch.edges >= MAX_STATES)
    yield "an edge with one end", is_edge != (targets != NO_EDGE)
    yield "an edge after the padding", is_edge[:, 1:] & ~is_edge[:, :-1]
    yield "edges out of order", is_edge[:, 1:] & (sources[:, 1:] < sources[:, :-1])
    yield "an edge out of the accepting state", sources == ACCEPT
    yield "an unknown proposition", (literals < -NUM_PROPOSITIONS) | (literals > NUM_PROPOSITIONS)
    yield "a literal after the padding", is_literal[..., 1:] & ~is_literal[..., :-1]
    yield "a literal without an edge", is_literal[..., 0] & ~is_edge
    yield "an edge without a literal", ~is_literal[..., 0] & (sources != targets)
    yield f"a reward that is not within ±{MAX_REWARD:g}", ~(np.abs(batch.rewards) <= MAX_REWARD)

    pairs = sources.astype(np.int32) * MAX_STATES + targets
    order = pairs.argsort(axis=1)
    pairs, rewards = (np.take_along_axis(array, order, axis=1) for array in (pairs, batch.rewards))
    is_repeated = (pairs[:, 1:] == pairs[:, :-1]) & (pairs[:, 1:] >= 0)
    yield "two rewards for one pair of states", is_repeated & (rewards[:, 1:] != rewards[:, :-1])


def _is_in_tile_mask(tiles: Array, tile_mask: int) -> Array:
    is_match: Array = np.isin(np.arange(np.iinfo(np.uint8).max + 1), list_tiles(tile_mask))[tiles]
    return is_match
