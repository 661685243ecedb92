"""Finds the wrappers around an environment, which Gymnasium does not expose from the inside."""

import sys
from collections.abc import Container
from types import FrameType
from typing import Any

import gymnasium as gym

_MAX_FRAMES = 64


def find_calling_wrappers(methods: Container[str] = ("reset", "step", "step_wait")) -> list[Any]:
    """Return the receivers of the calls of `methods` that are in progress, innermost first.

    Called from an environment's `reset` or `step`, the result is that environment, its wrappers,
    and any vector environment of the same process that contains it, with that one's wrappers.
    """
    receivers: list[Any] = []
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_MAX_FRAMES):
        if frame is None:
            break
        code = frame.f_code
        if code.co_name in methods and code.co_varnames[:1] == ("self",):
            receivers.append(frame.f_locals["self"])
        frame = frame.f_back
    return receivers


def find_time_limit(env: gym.Env[Any, Any]) -> int | None:
    """Return the smallest limit of the `TimeLimit` wrappers through which `env` is being called."""
    limits = (
        wrapper._max_episode_steps
        for wrapper in find_calling_wrappers()
        if isinstance(wrapper, gym.wrappers.TimeLimit) and wrapper.unwrapped is env.unwrapped
    )
    return min(limits, default=None)
