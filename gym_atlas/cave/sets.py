"""The seeded cave sets, which are built on first use and stored in the user's cache directory."""

import contextlib
import os
import zlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from gym_atlas.cave.problems import CAVE_SIZE, TASK
from gym_atlas.cave.terrain import TerrainConfig, add_terrain, find_largest_region
from gym_atlas.cave.wave_function_collapse import Patterns, generate_layout
from gym_atlas.levels.level import Level
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.problems.problem import Problem
from gym_atlas.problems.problem_set import ProblemSet, load_packed, save_problems
from gym_atlas.storage.files import read_text
from gym_atlas.utils.jit import Array

VERSION = 1
"""Part of each cached file's name. Increment it with any change to the generated levels."""

_FLOOR_FRACTION_RANGE = (
    0.25,
    0.85,
)  # a layout outside this range has too little floor or too little wall


class CaveSetConfig(NamedTuple):
    """The definition of a cave set."""

    groups: tuple[str, ...]  # template groups in templates.yaml
    levels_per_template: int  # these levels cycle through `styles`
    side: int = CAVE_SIZE
    styles: tuple[TerrainConfig, ...] = (TerrainConfig(),)


_SPARSE_MOSS = TerrainConfig(moss=(0.05, 0.05))
SETS = {
    "training": CaveSetConfig(("training",), 128),
    "test": CaveSetConfig(("training",), 512),
    "edge": CaveSetConfig(
        ("edge",), 32, styles=(_SPARSE_MOSS, _SPARSE_MOSS._replace(lava=(0.5, 0.5)))
    ),
    "hardcore": CaveSetConfig(("training", "edge"), 12, 45, (TerrainConfig(temperature=2),)),
}


def load_cave_set(name: str) -> ProblemSet:
    """Load the set `name` from the cache. If it is missing, build it and try to cache it."""
    cache_directory = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"))  # noqa: PTH111
    if not cache_directory.is_absolute():  # for example, if the user has no home directory
        return _build_cached(name, SETS[name])
    path = cache_directory / "gym-atlas" / f"cave-{name}-v{VERSION}.npz"
    with contextlib.suppress(ValueError):  # the file is missing or corrupt
        return load_packed(path)
    problems = _build_cached(name, SETS[name])
    with contextlib.suppress(OSError):  # with a read-only cache, each process builds the set once
        save_problems(problems, path)
    return problems


def build_cave_set(name: str, levels_per_template: int | None = None) -> ProblemSet:
    """Generate the set `name`, or only the first `levels_per_template` levels of each template."""
    levels = dict(
        _generate_levels(
            name,
            SETS[name].levels_per_template if levels_per_template is None else levels_per_template,
        )
    )
    return ProblemSet(ProblemBatch.pack(Problem(level, TASK) for level in levels.values()), levels)


@cache
def load_templates(group: str) -> dict[str, tuple[Array, int]]:
    """Return each template of `group` by name: a bool array (True for wall) and pattern width."""
    entries = yaml.safe_load(read_text(Path(__file__).with_name("templates.yaml")))[group]
    return {
        name: (np.array([list(row) for row in entry["picture"].split()]) == "#", entry["width"])
        for name, entry in entries.items()
    }


@cache
def _build_cached(name: str, config: CaveSetConfig) -> ProblemSet:
    return build_cave_set(name, config.levels_per_template)


def _generate_levels(name: str, levels_per_template: int) -> Iterator[tuple[str, Level]]:
    groups, _, side, styles = SETS[name]
    for group in groups:
        for template_name, (template, width) in load_templates(group).items():
            patterns = Patterns.from_template(template, width)
            # Unlike `default_rng`, RandomState guarantees the same stream in every NumPy version.
            rng = np.random.RandomState(zlib.crc32(f"{name}/{template_name}".encode()))
            for index in range(levels_per_template):
                region = _sample_region(patterns, side - 2, rng)
                yield (
                    f"{template_name}/{index}",
                    add_terrain(region, styles[index % len(styles)], rng),
                )


def _sample_region(patterns: Patterns, side: int, rng: np.random.RandomState) -> Array:
    min_fraction, max_fraction = _FLOOR_FRACTION_RANGE
    while True:
        seed = int(rng.randint(2**62, dtype=np.int64))
        region = find_largest_region(generate_layout(patterns, side, seed))
        if min_fraction <= region.sum() / side**2 <= max_fraction:
            return region
