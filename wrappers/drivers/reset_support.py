"""Checks that an environment uses the problems and contexts in its reset options."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gym_atlas.contexts import ContextBox
from gym_atlas.envs.single import AtlasEnv
from gym_atlas.envs.vector import AtlasVectorEnv
from gym_atlas.point_mass.env import PointMassVectorEnv
from gym_atlas.wrappers.drivers.context_setter import ContextSetter
from gym_atlas.wrappers.drivers.interception import get_original_reset
from gym_atlas.wrappers.inspection import get_context_box, map_sub_environments
from gym_atlas.wrappers.spaces import AtlasSpace, ContextSpace, ProblemSpace, SamplerSpace
from gym_atlas.wrappers.spaces.base import is_overridden

# No `reset` in these packages reads the "problem" or "context" option.
_PACKAGES_IGNORING_OPTIONS = ("gymnasium", "minigrid", "stable_baselines3")


def ensure_context_support(env: Any, space: ContextSpace) -> Any:
    """Return an environment that applies `options={"context": c}`, or raise ValueError."""
    base_env = env.unwrapped
    if space.setter is None:
        _check_context_support(env, space)
        return env
    box = ContextBox(space.low, space.high, target=space.target)  # picklable, unlike a setter
    if isinstance(env, gym.Env):
        wrapper = ContextSetter(env, space.setter)
        wrapper.default_contexts = box
        return wrapper
    if isinstance(base_env, SyncVectorEnv):
        # Replace any existing ContextSetter instead of nesting another.
        sub_environments = (
            sub_env.env if isinstance(sub_env, ContextSetter) else sub_env
            for sub_env in base_env.envs
        )
        base_env.envs = [
            ContextSetter(sub_environment, space.setter) for sub_environment in sub_environments
        ]
    elif not isinstance(base_env, AsyncVectorEnv):
        raise ValueError("a setter needs single environments: use vectorization_mode='sync'")
    elif not all(base_env.call("has_wrapper_attr", "context_setter")):
        raise ValueError(
            "a setter has to run in each worker process: create the vector environment with "
            "wrappers=[lambda env: ContextSetter(env, setter)]"
        )
    base_env.set_attr("default_contexts", box)
    return env


def check_problem_support(env: Any, space: ProblemSpace) -> None:
    """Raise ValueError if the space passes `options={"problem": p}` and `env` would ignore it."""
    _check_reset_arguments_are_used(env.unwrapped, space)
    if not is_overridden(space, ProblemSpace, "reset_arguments") and _ignores_options(env):
        raise ValueError(
            f"this environment would ignore the problems of {type(space).__name__}: have its reset "
            "read options['problem'], or give the space a reset_arguments method"
        )


def _check_reset_arguments_are_used(base_env: Any, space: ProblemSpace) -> None:
    """Raise if a subclass overrides `reset_arguments`, and the driver would bypass it."""
    for base, is_bypassed in (
        (SamplerSpace, True),
        (AtlasSpace, isinstance(base_env, AtlasEnv | AtlasVectorEnv)),
        (ContextSpace, isinstance(base_env, PointMassVectorEnv)),
    ):
        if (
            is_bypassed
            and isinstance(space, base)
            and is_overridden(space, base, "reset_arguments")
        ):
            raise ValueError(
                f"{type(space).__name__}.reset_arguments would never be called, since problems go "
                f"directly to {type(base_env).__name__}: override sample or mutate instead"
            )


def _check_context_support(env: Any, space: ContextSpace) -> None:
    if _ignores_options(env):
        raise ValueError(
            "this environment would ignore its contexts: "
            "give the ContextSpace a setter(env, context)"
        )
    box = get_context_box(env)
    if box is not None and not any(_get_reset_support(env)[1:]):  # a wrapper might translate them
        box.validate_contexts(space.low)
        box.validate_contexts(space.high)


def _ignores_options(env: Any) -> bool:
    return bool(reset_support := _get_reset_support(env)) and not any(reset_support)


def _get_reset_support(env: Any) -> list[bool]:
    """Return whether each `reset`, from the innermost outwards, may read the options."""
    return [
        module.partition(".")[0] not in _PACKAGES_IGNORING_OPTIONS
        for module in _get_reset_modules(env)
    ]


def _get_reset_modules(env: Any) -> list[str]:
    """Return the module of each `reset` of the first sub-environment, innermost first."""
    return map_sub_environments(env, _list_reset_modules)[0]


def _list_reset_modules(env: Any) -> list[str]:
    inner_modules = _list_reset_modules(env.env) if isinstance(env, gym.Wrapper) else []
    return [*inner_modules, getattr(get_original_reset(env), "__module__", None) or ""]
