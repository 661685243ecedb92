"""Reads the environment settings that a curriculum's space inherits."""

import inspect
import json
from contextlib import suppress
from typing import Any

import gymnasium as gym
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from gym_atlas.envs.specs import convert_to_json
from gym_atlas.key_lock import KeyLockEnv
from gym_atlas.key_lock.layout import Layout
from gym_atlas.wrappers.inspection import (
    get_atlas_config,
    get_context_box,
    get_step_limit,
    map_sub_environments,
)
from gym_atlas.wrappers.spaces.configured import describe_config
from gym_atlas.wrappers.spaces.environment import KEYWORDS_SETTING, EnvSettings, Settings

# These describe how the environment is run, and not its episodes.
_RUNTIME_KEYWORDS = ("render_mode", "num_envs", "vectorization_mode", "max_episode_steps")


def read_env_settings(env: Any) -> EnvSettings:
    """Return the `EnvSettings` of a single or vector environment."""
    base_env = env.unwrapped
    is_gymnasium_vector = isinstance(base_env, SyncVectorEnv | AsyncVectorEnv)
    spec = base_env.get_attr("spec")[0] if is_gymnasium_vector else base_env.spec
    if (config := get_atlas_config(env)) is None:
        identity = map_sub_environments(env, get_identity)[0]
        if (limit := get_step_limit(env)) is not None:
            identity["environment step limit"] = limit
        return EnvSettings(
            identity, context_box=get_context_box(env), layout=_find_layout(base_env)
        )
    limit = get_step_limit(env)
    explicit_keywords = frozenset[str]()
    if spec is not None:
        registered_keywords = gym.registry[spec.id].kwargs if spec.id in gym.registry else {}
        explicit_keywords = frozenset(spec.kwargs.keys() - registered_keywords.keys())
    return EnvSettings(describe_config(config, limit), config, limit, explicit_keywords)


def get_identity(env: Any) -> Settings:
    """Return the class, the id, and those keywords that are JSON values and not the defaults."""
    base_env = env.unwrapped
    spec, identity = (
        getattr(base_env, "spec", None),
        {"environment class": _get_env_class_name(base_env)},
    )
    if spec is None:
        return identity
    parameters = inspect.signature(type(base_env)).parameters
    keywords = {}
    for name, value in sorted(convert_to_json(spec.kwargs).items()):
        default = convert_to_json(getattr(parameters.get(name), "default", ...))
        with suppress(TypeError, ValueError):  # other objects have no stable representation
            if name not in _RUNTIME_KEYWORDS and value != default:
                keywords[name] = repr(json.loads(json.dumps(value)))
    return identity | {"environment id": spec.id, KEYWORDS_SETTING: keywords}


def _get_env_class_name(base_env: Any) -> str:
    """Return the class name, which is the same for a native vector env and its single version."""
    return type(base_env).__name__.replace("VectorEnv", "Env")


def _find_layout(base_env: Any) -> Layout | None:
    if isinstance(base_env, KeyLockEnv):
        return base_env.layout
    if isinstance(base_env, SyncVectorEnv | AsyncVectorEnv) and all(
        base_env.call("has_wrapper_attr", "layout")
    ):
        layouts = {layout for layout in base_env.get_attr("layout") if isinstance(layout, Layout)}
        return layouts.pop() if len(layouts) == 1 else None
    return None
