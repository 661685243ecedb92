"""The space of reset seeds, which identify the levels of any Gymnasium environment."""

import reprlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.spaces.base import ProblemSpace
from gym_atlas.wrappers.spaces.environment import Settings, summarise_set

_DEFAULT_SEED_COUNT = 2**31 - 1  # the range that every environment's `reset` accepts


class SeedSpace(ProblemSpace):
    """A set of reset seeds. A problem is an int64 seed, which is also its id.

    Args:
        seeds: The seeds to train on, or a count `n` for `range(n)`. Defaults to `2**31 - 1`.

    Raises:
        ValueError: If `seeds` is empty, or a seed is not a non-negative integer.
    """

    def __init__(self, seeds: int | Iterable[int] = _DEFAULT_SEED_COUNT) -> None:
        self.seeds: int | Array
        if isinstance(seeds, Iterable):
            seed_list = [
                validation.validate_integer("a seed", seed, 0, 2**63 - 1) for seed in seeds
            ]
            if not seed_list:
                raise ValueError(f"expected at least one seed, got {seeds!r}")
            self.seeds = np.array(seed_list, np.int64)
        else:
            self.seeds = validation.validate_integer("seeds", seeds, 1)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return np.asarray(rng.choice(self.seeds, n), np.int64)

    def compute_ids(self, problems: Array) -> Array:
        return problems

    def reset_arguments(self, problem: Any) -> dict[str, Any]:
        return {"seed": int(problem)}

    def unpack(self, problems: Array) -> Any:
        return problems.tolist()

    def get_settings(self) -> Settings:
        seeds = self.seeds
        if isinstance(seeds, int):
            return super().get_settings() | {"seeds": seeds}
        seeds = np.sort(seeds)
        is_range = np.array_equal(seeds, np.arange(len(seeds)))
        summary = len(seeds) if is_range else summarise_set(len(seeds), [seeds])
        return super().get_settings() | {"seeds": summary}

    def find_transferable(self, problems: Array) -> Array:
        seeds = super().checked(problems)
        if isinstance(self.seeds, int):
            return np.asarray((seeds >= 0) & (seeds < self.seeds))
        return np.isin(seeds, self.seeds)

    def checked(self, problems: Any) -> Array:
        seeds = super().checked(problems)
        if not (is_known := self.find_transferable(seeds)).all():
            raise ValueError(
                f"the seed {seeds[~is_known][0]} is not one of this space's "
                f"seeds={reprlib.repr(self.seeds)}"
            )
        return seeds
