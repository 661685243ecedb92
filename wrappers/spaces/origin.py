"""Tests whether saved ATLAS problems could have been drawn under given settings."""

from collections.abc import Iterator, Sequence

import numpy as np

from gym_atlas.cave import are_caves
from gym_atlas.envs.config import EnvConfig
from gym_atlas.levels.rooms import ROOM_COLUMNS, ROOM_COUNTS, ROOM_PITCH, ROOM_ROWS
from gym_atlas.levels.tiles import MOVABLES, list_tiles
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.problems.sampler import SEQUENTIAL, TASK_CONDITIONED
from gym_atlas.tasks.packed import NO_EDGE, SOURCE
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.spaces.base import hash_rows


def find_violated_setting(batch: ProblemBatch, configs: Sequence[EnvConfig]) -> str | None:
    """Return the name of a `configs[0]` setting violated by a problem that no config allows."""
    violations = [dict(_find_violations(batch, config)) for config in configs]
    is_excluded_by_all = np.all(
        [np.any(list(masks.values()), axis=0) for masks in violations], axis=0
    )
    return next(
        (name for name, mask in violations[0].items() if (mask & is_excluded_by_all).any()), None
    )


def _find_violations(batch: ProblemBatch, config: EnvConfig) -> Iterator[tuple[str, Array]]:
    """Yield each setting, with a mask of the problems that it excludes."""
    if config.fixed_problems is not None:
        limits = Limits(*map(max, batch.measure_limits(), config.fixed_problems.measure_limits()))
        is_known = np.isin(
            hash_problems(batch, limits), hash_problems(config.fixed_problems, limits)
        )
        yield "caves" if config.problems is None else "problems", ~is_known
        return
    is_cave = np.asarray(are_caves(batch))
    yield "caves", is_cave != (config.caves is not None)
    if config.caves is not None:
        return

    sampler_config = config.sampler_config
    layouts = [ROOM_COUNTS.index(count) for count in config.get_room_counts()]
    has_width = batch.headers["width"][:, None] == ROOM_COLUMNS[layouts] * ROOM_PITCH + 1
    has_height = batch.headers["height"][:, None] == ROOM_ROWS[layouts] * ROOM_PITCH + 1
    yield "rooms", ~(has_width & has_height).any(axis=1)
    if config.objects is not None and sampler_config.sampler_kind != TASK_CONDITIONED:
        counts = np.isin(batch.grids, list_tiles(MOVABLES)).sum(axis=(1, 2))
        yield (
            "objects",
            (counts < sampler_config.min_objects) | (counts > sampler_config.max_objects),
        )
    lengths = batch.edges.max(axis=(1, 2))  # the number of states, minus 1
    if sampler_config.task_kind == SEQUENTIAL:
        yield "task_kind", (batch.edges[..., SOURCE] != NO_EDGE).sum(axis=1) != lengths
        yield (
            "task_length",
            (lengths < sampler_config.min_length) | (lengths > sampler_config.max_length),
        )
    else:
        yield "task_length", lengths > sampler_config.max_length


def hash_problems(batch: ProblemBatch, limits: Limits) -> Array:
    """Return a hash of each problem, padded to `limits`."""
    return hash_rows(np.stack([hash_rows(array) for array in batch.resize_to(limits)], axis=1))
