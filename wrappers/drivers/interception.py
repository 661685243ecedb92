"""Intercepts the sub-environment resets of Gymnasium's sync and async vector environments.

They autoreset without options, so a driver has to reset again with the curriculum's problem. The
interceptor skips the first reset, which inner wrappers would count as an episode.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gym_atlas.wrappers.inspection import map_sub_environments

OPTIONS_BY_INDEX = "options_by_index"
"""A reset option that maps each sub-environment's index to its options."""


@dataclass
class DriverActivity:
    """Whether a driver is stepping the vector environment. Always True in an async worker."""

    is_stepping: bool = True


def install_interceptors(envs: SyncVectorEnv | AsyncVectorEnv) -> DriverActivity:
    """Put an interceptor on the outermost wrapper of each sub-environment, if it has none."""
    activity = DriverActivity()
    envs.set_attr("sub_environment_index", list(range(envs.num_envs)))
    map_sub_environments(envs, partial(_install_interceptor, activity))
    activity.is_stepping = False
    return activity


def set_autoreset_skipping(envs: SyncVectorEnv | AsyncVectorEnv, is_enabled: bool) -> None:
    """Choose whether the autoreset after each episode in progress is skipped."""
    map_sub_environments(envs, partial(_set_skipping, is_enabled))


def get_original_reset(env: Any) -> Any:
    """Return the `reset` method of `env` without any interceptor."""
    if not isinstance(env.reset, _ResetInterceptor):
        return env.reset
    return env.reset.instance_reset or type(env).reset.__get__(env)


def _install_interceptor(activity: DriverActivity, env: Any) -> None:
    if not isinstance(env.reset, _ResetInterceptor):
        env.reset = _ResetInterceptor(env)
    env.reset.activity = activity


def _set_skipping(is_enabled: bool, env: Any) -> None:
    env.reset.skips_autoreset = is_enabled and env.reset.observation is not None


class _ResetInterceptor:
    """Replaces `reset` on one sub-environment. A reset with OPTIONS_BY_INDEX enables skipping."""

    activity: DriverActivity

    def __init__(self, env: Any) -> None:
        self.env, self.instance_reset = env, vars(env).get("reset")
        self.observation: Any = None
        self.skips_autoreset = False

    def __call__(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        if self.skips_autoreset and self.activity.is_stepping and not arguments:
            self.skips_autoreset = False
            return self.observation, {}  # a placeholder, which the driver's reset overwrites

        options = arguments.get("options") or {}
        self.skips_autoreset = OPTIONS_BY_INDEX in options
        if self.skips_autoreset:
            index = self.env.get_wrapper_attr("sub_environment_index")
            arguments["options"] = {**options, **options[OPTIONS_BY_INDEX][index]}
            del arguments["options"][OPTIONS_BY_INDEX]
        self.observation, info = get_original_reset(self.env)(**arguments)
        return self.observation, info
