"""Validation of step limits, and a problem source for a limit that is known only at reset."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gym_atlas.engine.sources import ProblemSource
from gym_atlas.engine.state import NO_STEP_LIMIT
from gym_atlas.problems.batch import ProblemBatch
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array


def validate_step_limit(name: str, value: Any) -> int:
    """Return `value` as a step count. None and -1, as in `gym.make`, give NO_STEP_LIMIT."""
    if value is None or np.array_equal(value, -1):
        return NO_STEP_LIMIT
    return validation.validate_integer(name, value, 1, NO_STEP_LIMIT)


class StepLimitedSource:
    """Samples from `create_source(max_steps)`, which is called again when `max_steps` changes."""

    def __init__(self, create_source: Callable[[int], ProblemSource], max_steps: int) -> None:
        self.max_steps, self._create_source = max_steps, create_source
        self._sources: dict[int, ProblemSource] = {}

    def get_source(self) -> ProblemSource:
        """Return the source for the current `max_steps`."""
        if self.max_steps not in self._sources:
            self._sources = {self.max_steps: self._create_source(self.max_steps)}
        return self._sources[self.max_steps]

    def fill_batch(self, batch: ProblemBatch, rows: Array, streams: Array) -> None:
        self.get_source().fill_batch(batch, rows, streams)
