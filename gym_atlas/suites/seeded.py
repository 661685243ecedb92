"""The seeded suites: samples of the paper's level-conditioned sampler that the planner solved.

Each sample has its own seed. The excluded indices are stored, not computed by the planner on each
load, so that a better planner cannot change a suite.
"""

from typing import NamedTuple

import numpy as np
import yaml

from gym_atlas.engine.sources import SamplerSource
from gym_atlas.engine.state import EngineConfig
from gym_atlas.levels.rooms import ROOM_COUNTS
from gym_atlas.problems.batch import Limits, ProblemBatch
from gym_atlas.problems.problem_set import ProblemSet
from gym_atlas.problems.sampler import PAPER_OBJECT_COUNT, SAMPLERS, TASK_KINDS, SamplerConfig
from gym_atlas.storage.files import read_text
from gym_atlas.suites import SUITES_DIRECTORY
from gym_atlas.utils.jit import Array
from gym_atlas.utils.rng import create_streams


class SeededSuiteConfig(NamedTuple):
    """The size, the first seed and the sampler settings of a seeded suite."""

    size: int
    first_seed: int  # far from the small seeds that users pass to environments
    rooms: tuple[int, ...]
    task_kind: str


SUITES = {
    "validation": SeededSuiteConfig(1_000, 2**50, (1, 2, 4, 6, 9), "mixed"),
    "cvar": SeededSuiteConfig(10_000, 2**51, (1, 2, 4, 6), "sequential"),
}


def generate_suite(name: str) -> ProblemSet:
    """Generate the suite `name`. Its problems are named "0", "1" and so on."""
    excluded = load_excluded_indices(name)
    return ProblemSet(
        sample_suite_problems(
            name, np.delete(np.arange(SUITES[name].size + len(excluded)), excluded)
        )
    )


def load_excluded_indices(name: str) -> list[int]:
    """Return the sample indices that the planner did not solve when the suite was frozen."""
    indices = yaml.safe_load(read_text(SUITES_DIRECTORY / "left_out.yaml"))[name]
    return [int(index) for index in indices.split()]


def sample_suite_problems(name: str, indices: Array) -> ProblemBatch:
    """Return the samples at `indices` of the sampler of the suite `name`."""
    suite, limits = SUITES[name], Limits()
    layout_mask = sum(1 << ROOM_COUNTS.index(room_count) for room_count in suite.rooms)
    task_kind = TASK_KINDS.index(suite.task_kind)
    config = SamplerConfig(
        SAMPLERS.index("level"),
        layout_mask,
        PAPER_OBJECT_COUNT,
        PAPER_OBJECT_COUNT,
        task_kind,
        1,
        5,
    )
    batch = ProblemBatch.create_empty(len(indices), limits)
    streams = create_streams(suite.first_seed + index for index in indices.tolist())
    SamplerSource(config, limits, EngineConfig.from_settings(limits.max_size)).fill_batch(
        batch, np.arange(batch.size), streams
    )
    return batch
