"""A wrapper that adds an English task description to observations, like MiniGrid's `mission`."""

from gym_atlas.wrappers.mission.wrapper import VOCABULARY, Mission

__all__ = ["VOCABULARY", "Mission"]
