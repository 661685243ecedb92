"""Helpers that inspect an environment, its wrappers and its sub-environments."""

import sys
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

from gym_atlas.contexts import ContextBox
from gym_atlas.envs.config import EnvConfig
from gym_atlas.envs.single import AtlasEnv
from gym_atlas.envs.team.env import TeamEnv
from gym_atlas.envs.vector import AtlasVectorEnv

REWARD_WRAPPERS = frozenset(
    {"RewardWrapper", "VectorRewardWrapper", "NormalizeReward"}  # Gymnasium's
    | {"ActionBonus", "PositionBonus", "NoDeath"}  # MiniGrid's
)
"""The names of the classes and base classes that change rewards."""


def iterate_wrappers(env: Any) -> Iterator[Any]:
    """Yield the wrappers around an environment, from the outside in."""
    while isinstance(env, gym.Wrapper | VectorWrapper):
        yield env
        env = env.env


def require_cpu_env(envs: Any) -> None:
    """Raise ValueError for a GPU environment. For adapters and wrappers that need NumPy arrays."""
    if isinstance(envs.unwrapped, AtlasVectorEnv) and envs.unwrapped.gpu is not None:
        raise ValueError(
            "this wrapper or adapter needs NumPy arrays: create the vector environment with "
            "device='cpu'"
        )


def get_atlas_config(env: Any) -> EnvConfig | None:
    """Return the config of an ATLAS environment or of its sub-environments; otherwise None."""
    base_env = env.unwrapped
    if isinstance(base_env, AtlasEnv | AtlasVectorEnv):
        return base_env.config
    if not _sub_environments_have_attribute(base_env, "config"):
        return None
    configs = [config for config in base_env.get_attr("config") if isinstance(config, EnvConfig)]
    if len({_get_comparison_key(config) for config in configs}) > 1:
        raise ValueError(
            "the sub-environments differ in their settings: a curriculum needs equal settings"
        )
    return configs[0] if configs else None


def get_context_box(env: Any) -> ContextBox | None:
    """Return the `context_box` of an environment or of its sub-environments, if there is one."""
    base_env = env.unwrapped
    if _sub_environments_have_attribute(base_env, "context_box"):
        box = base_env.get_attr("context_box")[0]
    else:
        box = getattr(base_env, "context_box", None)
    return box if isinstance(box, ContextBox) else None


def _get_comparison_key(config: EnvConfig) -> tuple[Any, ...]:
    """Return the settings that must be equal in all sub-environments."""
    pool = () if config.fixed_problems is None else config.fixed_problems
    settings = config.sampler_config, config.caves, config.limits, config.make_engine_config(1)
    return *settings, *(array.tobytes() for array in pool)


def _sub_environments_have_attribute(base_env: Any, name: str) -> bool:
    is_gymnasium_vector = isinstance(base_env, SyncVectorEnv | AsyncVectorEnv)
    return is_gymnasium_vector and all(base_env.call("has_wrapper_attr", name))


def map_sub_environments[Result](env: Any, function: Callable[[Any], Result]) -> list[Result]:
    """Apply `function` to each sub-environment of a sync or async vector env, or else to `env`."""
    base_env = env.unwrapped
    if isinstance(base_env, SyncVectorEnv):
        return [function(sub_environment) for sub_environment in base_env.envs]
    if not isinstance(base_env, AsyncVectorEnv):
        return [function(env)]
    base_env.set_attr("apply_function", _apply_in_worker)
    return list(base_env.call("apply_function", function))


def _apply_in_worker[Result](function: Callable[[Any], Result]) -> Result:
    # `call` is the only way into an async worker, and does not pass the environment.
    return function(sys._getframe(1).f_locals["env"])


def get_wrapper_names(env: Any) -> list[str]:
    """Return the class and base class names of all wrappers, including the sub-environments'."""
    if _sub_environments_have_attribute(env.unwrapped, "report_values"):
        raise ValueError("the sub-environments of env have a curriculum already")
    inner_names = map_sub_environments(env, _list_wrapper_names)
    return list(dict.fromkeys(chain(_list_wrapper_names(env), *inner_names)))


def _list_wrapper_names(env: Any) -> list[str]:
    return [cls.__name__ for wrapper in iterate_wrappers(env) for cls in type(wrapper).__mro__]


def get_step_limit(env: Any) -> int | None:
    """Return the environment's step limit, or None. ATLAS sub-environments must share one limit."""
    limits = set(map_sub_environments(env, _read_step_limit))
    if len(limits) > 1 and get_atlas_config(env) is not None:
        raise ValueError(
            f"the sub-environments differ in max_episode_steps, {limits}: a curriculum "
            "needs equal limits"
        )
    return min(filter(None, limits), default=None)


def _read_step_limit(env: Any) -> int | None:
    base_env = env.unwrapped
    if isinstance(base_env, AtlasVectorEnv):
        return base_env.engine.rules.max_steps
    limits = [
        wrapper._max_episode_steps
        for wrapper in iterate_wrappers(env)
        if isinstance(wrapper, TimeLimit)
    ]
    if isinstance(base_env, TeamEnv):
        limits.append(base_env.max_episode_steps)
    return min(filter(None, limits), default=None)
