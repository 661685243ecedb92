"""Decides whether an episode succeeded, for environments other than the ATLAS grids."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gym_atlas.wrappers.drivers.episode_tracker import UNREPORTED
from gym_atlas.wrappers.inspection import REWARD_WRAPPERS, get_wrapper_names

type SuccessFunction = Callable[[float, bool, dict[str, Any]], Any]
"""Takes an episode's return, whether it terminated, and its last info. Returns a bool."""

_MINIGRID_ATTRIBUTES = ("gen_obs_grid", "agent_pos")


class SuccessRule:
    """Reads success from the user's function, else from `is_success`, else by MiniGrid's rule."""

    def __init__(self, env: Any) -> None:
        self.function: SuccessFunction | None = None
        # Scaling keeps a reward's sign. A bonus or a transform may not.
        sign_changing_wrappers = REWARD_WRAPPERS - {"NormalizeReward", "NoDeath"}
        self._is_minigrid = _is_minigrid(env) and sign_changing_wrappers.isdisjoint(
            get_wrapper_names(env)
        )

    def set_function(self, function: SuccessFunction | None) -> None:
        """Set the user's success function, or None for the default rules."""
        if function is not None and not callable(function):
            raise ValueError(
                "success must be a function of (episode_return, terminated, info), "
                f"got {function!r}"
            )
        self.function = function

    def evaluate_episode(
        self, episode_return: float, last_reward: float, terminated: bool, info: dict[str, Any]
    ) -> float:
        """Return 1 for a success, 0 for a failure, or `UNREPORTED` without a success signal."""
        if self.function is not None:
            result = self.function(float(episode_return), bool(terminated), info)
            if not isinstance(result, bool | np.bool_ | int | np.integer) or result not in (0, 1):
                raise ValueError(f"success must return a bool, got {result!r}")
            return float(result)
        if "is_success" in info:
            return float(info["is_success"])
        return float(terminated and last_reward > 0) if self._is_minigrid else UNREPORTED


def _is_minigrid(env: Any) -> bool:
    base_env = env.unwrapped
    if isinstance(base_env, SyncVectorEnv | AsyncVectorEnv):
        return all(all(base_env.call("has_wrapper_attr", name)) for name in _MINIGRID_ATTRIBUTES)
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(base_env, module.MiniGridEnv)
