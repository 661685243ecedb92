"""Drivers, which load a curriculum's problems into an environment and record the episodes."""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv

from gym_atlas.envs.vector import AtlasVectorEnv
from gym_atlas.point_mass.env import PointMassVectorEnv
from gym_atlas.wrappers.curricula import ContextCurriculum, Curriculum
from gym_atlas.wrappers.curricula.base import roll_back_on_error
from gym_atlas.wrappers.drivers.base import Driver
from gym_atlas.wrappers.drivers.env_settings import read_env_settings
from gym_atlas.wrappers.drivers.masked import MaskedDriver
from gym_atlas.wrappers.drivers.native import NativeDriver
from gym_atlas.wrappers.drivers.point_mass import PointMassDriver
from gym_atlas.wrappers.drivers.single import SingleDriver
from gym_atlas.wrappers.spaces import (
    AtlasSpace,
    ContextSpace,
    ProblemSpace,
    SamplerSpace,
    SeedSpace,
)
from gym_atlas.wrappers.spaces.environment import EnvSettings

__all__ = ["Driver", "create_driver"]


def create_driver(env: Any, curriculum: Any) -> Driver:
    """Return the driver for an environment. The curriculum's space inherits its settings."""
    if not isinstance(env, gym.Env | VectorEnv):
        raise ValueError(f"expected a Gymnasium Env or VectorEnv, got {env!r}")
    if not isinstance(curriculum, Curriculum):
        raise ValueError(f"expected a Curriculum, such as PLR(), got {curriculum!r}")
    env_settings = read_env_settings(env)
    is_local = curriculum.is_bound and not curriculum.is_shared
    with roll_back_on_error(curriculum, *([curriculum.space] if is_local else [])):
        if not curriculum.is_bound:
            curriculum.bind(_create_default_space(env_settings, curriculum))
        curriculum.attach_environment(env_settings)
        return _select_driver(env, curriculum)


def _select_driver(env: Any, curriculum: Curriculum) -> Driver:
    if isinstance(env, gym.Env):
        return SingleDriver(env, curriculum)
    if isinstance(env.unwrapped, PointMassVectorEnv):
        return PointMassDriver(env, curriculum)
    if not isinstance(env.unwrapped, AtlasVectorEnv):
        return MaskedDriver(env, curriculum)
    if env.unwrapped.gpu is None:
        return NativeDriver(env, curriculum)
    if isinstance(curriculum.space, SamplerSpace):
        raise ValueError(
            "a SamplerSpace runs on the CPU only: create the vector environment with device='cpu'"
        )
    from gym_atlas.wrappers.drivers.cuda import CudaDriver  # which imports torch

    return CudaDriver(env, curriculum)


def _create_default_space(env_settings: EnvSettings, curriculum: Curriculum) -> ProblemSpace:
    """Return the problem space to use for a curriculum that was created without one."""
    if env_settings.context_box is not None:
        return ContextSpace.from_box(env_settings.context_box)
    if (config := env_settings.config) is None:
        return SeedSpace()
    uses_contexts = curriculum.apply(lambda instance: isinstance(instance, ContextCurriculum))
    return (SamplerSpace if uses_contexts else AtlasSpace)(config, env_settings.step_limit)
