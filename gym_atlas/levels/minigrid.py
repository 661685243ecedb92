"""Conversion between levels and MiniGrid environments."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.minigrid_env import MiniGridEnv

from gym_atlas.levels.defaults import DEFAULT_MAX_STEPS, DEFAULT_VIEW_SIZE
from gym_atlas.levels.formats import LevelFields
from gym_atlas.levels.minigrid_objects import convert_object, create_object, parse_substitutes
from gym_atlas.levels.tiles import WALL

_DEFAULT_KEYWORDS = {
    "max_steps": DEFAULT_MAX_STEPS,
    "see_through_walls": True,
    "agent_view_size": DEFAULT_VIEW_SIZE,
}


class LevelEnv(MiniGridEnv):
    """A MiniGrid environment that starts every episode on one level. Only a goal gives a reward.

    Args:
        level: The level to play.
        **keywords: Keyword arguments of `MiniGridEnv`. `max_steps`, `agent_view_size` and
            `see_through_walls` default to the values of gym-atlas.
    """

    def __init__(self, level: LevelFields, **keywords: Any) -> None:
        self.level = level
        settings: dict[str, Any] = _DEFAULT_KEYWORDS | keywords
        height, width = level.grid.shape
        super().__init__(MissionSpace(_get_empty_mission), width=width, height=height, **settings)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Restore the level's initial state.

        Args:
            seed: The seed of `np_random`.
            options: Must be None or empty.

        Returns:
            `(observation, info)`, in MiniGrid's format.

        Raises:
            ValueError: If `options` is not empty.
        """
        if options:
            raise ValueError(f"LevelEnv.reset takes no options, got {options!r}")
        info = super().reset(seed=seed)[1]
        self.carrying = create_object(self.level.pocket)  # MiniGrid's reset sets it to None
        env: Any = self
        return env.gen_obs(), info

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        for (y, x), tile in np.ndenumerate(self.level.grid):
            if world_object := create_object(tile):
                self.put_obj(world_object, x, y)
        self.agent_pos, self.agent_dir = self.level.position, self.level.direction


def read_env(env: Any, substitutes: Mapping[Any, str]) -> LevelFields:
    """Return the current state of a MiniGrid environment as the fields of a level."""
    minigrid_env = unwrap_minigrid_env(env)
    tiles = parse_substitutes(substitutes, list_objects(minigrid_env))
    grid = np.empty((minigrid_env.grid.height, minigrid_env.grid.width), np.uint8)
    for y, x in np.ndindex(grid.shape):
        grid[y, x] = convert_object(minigrid_env.grid.get(x, y), tiles, f"at x={x}, y={y}")
    x, y = map(int, minigrid_env.agent_pos)
    if (grid[[0, -1]] != WALL).any() or (grid[:, [0, -1]] != WALL).any():
        grid, x, y = np.pad(grid, 1, constant_values=WALL), x + 1, y + 1
    carried_tile = convert_object(minigrid_env.carrying, tiles, "in the pocket")
    return LevelFields(grid, (x, y), minigrid_env.agent_dir, carried_tile)


def list_objects(minigrid_env: Any) -> list[Any]:
    """List the objects in a MiniGrid environment's grid, and the one that its agent carries."""
    return [cell for cell in (*minigrid_env.grid.grid, minigrid_env.carrying) if cell is not None]


def unwrap_minigrid_env(env: Any) -> Any:
    """Return the MiniGrid environment inside any wrappers, if it has been reset."""
    minigrid_env: Any = getattr(env, "unwrapped", env)
    if not isinstance(minigrid_env, MiniGridEnv):
        raise ValueError(f"expected a MiniGrid environment, got {env!r}")
    if minigrid_env.agent_dir is None:
        raise ValueError("the MiniGrid environment has no level yet: call reset() first")
    return minigrid_env


def _get_empty_mission() -> str:
    return ""
