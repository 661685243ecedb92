"""Caves: levels of floor, moss, wall and lava, whose task is to reach the goal."""

from gym_atlas.cave.problems import TASK, are_caves, pack, settings_for

__all__ = ["TASK", "are_caves", "pack", "settings_for"]
