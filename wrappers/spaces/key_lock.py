"""The space of `Atlas-KeyLock-v0` layouts."""

import copy
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gym_atlas.key_lock.layout import MAX_SIDE, TARGET, Layout, Subgoal, validate_layout
from gym_atlas.key_lock.rules import PackedLayout
from gym_atlas.storage.states import State
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.wrappers.spaces.base import ProblemSpace, is_overridden
from gym_atlas.wrappers.spaces.environment import EnvSettings, Settings, summarise_set


class KeyLockSpace(ProblemSpace):
    """A set of KeyLock layouts. A problem is a `Layout`, packed as a record.

    Args:
        layouts: The layouts that `sample` draws from. Defaults to the environment's `layout`.
            `pack` also accepts any other layout that fits `max_size`.
        max_size: The maximum side length. It is increased to fit `layouts`.

    Raises:
        ValueError: If `layouts` is empty or invalid, or `max_size` is out of range.
    """

    def __init__(self, layouts: Iterable[Layout] | None = None, max_size: int = 10) -> None:
        self._has_explicit_layouts = layouts is not None
        layout_list = [TARGET] if layouts is None else validation.validate_list("layouts", layouts)
        if not layout_list:
            raise ValueError(f"expected at least one layout, got {layouts!r}")
        self._minimum_size = validation.validate_integer("max_size", max_size, 1, MAX_SIDE)
        self._apply_layouts([validate_layout(layout) for layout in layout_list])

    def _apply_layouts(self, layouts: list[Layout]) -> None:
        self._layouts = layouts
        self.max_size = max(self._minimum_size, *(max(layout.cells.shape) for layout in layouts))
        grid_shape = (self.max_size, self.max_size)
        self._dtype = np.dtype(
            [("cells", np.uint8, grid_shape), ("subgoals", np.float64, (2, *grid_shape))]
        )
        self._pool = self.pack(layouts)
        vars(self).pop("example", None)

    def get_settings(self) -> Settings:
        layouts = summarise_set(len(self._pool), [np.sort(self.compute_ids(self._pool))])
        return super().get_settings() | {"layouts": layouts, "max_size": self.max_size}

    def resolve_settings(self, environment: EnvSettings) -> Self:
        layout = environment.layout
        if layout is None or layout in self._layouts:
            return self
        if not self._has_explicit_layouts:
            space = copy.copy(self)
            space._apply_layouts([layout])
            return space
        if layout != TARGET:
            raise ValueError(
                "the environment's layout is not among the space's layouts: "
                "omit layout= or layouts="
            )
        return self

    def check_origin(self, saved: State, is_sampled: bool) -> None:
        draws = self.restored(saved)
        if is_sampled and not is_overridden(self, KeyLockSpace, "sample"):
            # Files without settings used TARGET by default, whatever the environment's layout.
            known_layouts = {*self._layouts, *([] if self._has_explicit_layouts else [TARGET])}
            if (
                set(map(_unpack_layout, draws.problems[draws.tickets["generation"] == 0]))
                - known_layouts
            ):
                raise ValueError("a saved problem is not among the space's layouts")

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        return self._pool[rng.integers(len(self._pool), size=n)]

    def reset_arguments(self, problem: Any) -> dict[str, Any]:
        return {"options": {"problem": _unpack_layout(problem)}}

    def pack(self, layouts: Iterable[Layout]) -> Array:
        """Convert layouts to a structured array. Raise ValueError if one exceeds `max_size`."""
        packed_layouts = [PackedLayout.from_layout(validate_layout(layout)) for layout in layouts]
        problems = np.zeros(len(packed_layouts), self._dtype)
        for problem, packed_layout in zip(problems, packed_layouts, strict=True):
            height, width = packed_layout.cells.shape
            if max(height, width) > self.max_size:
                raise ValueError(
                    f"a layout does not fit max_size={self.max_size}: "
                    f"make the space with max_size={max(height, width)} or more"
                )
            problem["cells"][:height, :width] = packed_layout.cells
            problem["subgoals"][:, :height, :width] = packed_layout.subgoals
        return problems

    def unpack(self, problems: Array) -> list[Layout]:
        """Convert a structured array to layouts. The inverse of `pack`."""
        return [_unpack_layout(problem) for problem in problems]

    def checked(self, problems: Any) -> Array:
        return self.pack(self.unpack(super().checked(problems)))


def _unpack_layout(problem: Any) -> Layout:
    cells, rewards = problem["cells"], problem["subgoals"]
    subgoals = tuple(
        Subgoal(row, column, holds_key, rewards[holds_key, row, column])
        for holds_key, row, column in np.argwhere(rewards)
    )
    return replace(Layout.from_cells(cells[cells.any(1)][:, cells.any(0)]), subgoals=subgoals)
