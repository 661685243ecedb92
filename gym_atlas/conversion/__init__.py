"""Conversion to and from MiniGrid and BabyAI (`docs/minigrid.md`). Importing it loads pygame."""

from gym_atlas.conversion.babyai import from_babyai
from gym_atlas.levels.minigrid import LevelEnv

__all__ = ["LevelEnv", "from_babyai"]
