"""The base class of the spaces that are defined by an `EnvConfig` and a step limit."""

import copy
from abc import abstractmethod
from dataclasses import fields, replace
from types import EllipsisType
from typing import Any, Self

import numpy as np

from gym_atlas.engine.state import NO_STEP_LIMIT, EngineConfig
from gym_atlas.engine.step_limit import validate_step_limit
from gym_atlas.envs.config import EnvConfig, find_unused_keywords
from gym_atlas.levels.defaults import DEFAULT_MAX_STEPS
from gym_atlas.problems.batch import Limits
from gym_atlas.wrappers.spaces.base import ProblemSpace
from gym_atlas.wrappers.spaces.environment import (
    EnvSettings,
    Settings,
    check_no_conflict,
    summarise_set,
)
from gym_atlas.wrappers.spaces.origin import hash_problems

_SAMPLER_SETTINGS = ("sampler", "rooms", "objects", "task_length", "task_kind")
SOURCE_SETTINGS = ("problems", "caves", "solvable_only", *_SAMPLER_SETTINGS)
_DISPLAY_SETTINGS = ("observation", "render_mode")


class ConfiguredSpace(ProblemSpace):
    """A space that inherits every unspecified setting from its environment.

    Attributes:
        config: The effective settings.
        max_episode_steps: The environment's limit. `step_limit` differs after `set_step_limit`.
    """

    step_limit: int

    def _initialise_settings(
        self,
        config: EnvConfig | None,
        max_episode_steps: int | EllipsisType | None,
        keywords: dict[str, Any],
    ) -> None:
        if not isinstance(config, EnvConfig | None):
            raise ValueError(f"config must be an EnvConfig or None, got {config!r}")
        config = EnvConfig.from_config_or_keywords(config, keywords)
        names = keywords or {*_find_non_default(config)} - {*find_unused_keywords(vars(config))}
        self._explicit_settings = {name: getattr(config, name) for name in names}
        self._has_explicit_step_limit = max_episode_steps is not ...
        step_limit = DEFAULT_MAX_STEPS
        if self._has_explicit_step_limit:
            step_limit = validate_step_limit("max_episode_steps", max_episode_steps)
        self._standalone_config, self._standalone_step_limit = config, step_limit
        self._apply_config(config, step_limit)

    @abstractmethod
    def _apply_rules(self, rules: EngineConfig) -> None:
        """Rebuild what depends on the step limit."""

    def _apply_config(self, config: EnvConfig, step_limit: int) -> None:
        """Rebuild what depends on the settings. A subclass extends this."""
        self.config, self.limits = config, config.limits
        self.max_episode_steps = self.step_limit = step_limit
        self._apply_rules(config.make_engine_config(step_limit))

    def set_step_limit(self, step_limit: int) -> bool:
        if validate_step_limit("step_limit", step_limit) == self.step_limit:
            return False
        self._apply_rules(self.config.make_engine_config(step_limit))
        self.step_limit = int(step_limit)
        return True

    def get_settings(self) -> Settings:
        return super().get_settings() | describe_config(self.config, self.max_episode_steps)

    def get_environment_identity(self, environment: EnvSettings) -> Settings:
        return {}  # `get_settings` has all that matters, under any environment id

    def resolve_settings(self, environment: EnvSettings) -> Self:
        if environment.config is None:
            raise ValueError(f"{type(self).__name__} needs an ATLAS environment")
        if environment.config is self._standalone_config:
            self._explicit_settings = {}  # so that a second, different environment is a conflict
        config = self._merge_config(environment.config, environment.explicit_keywords)
        step_limit = self._merge_step_limit(environment.step_limit)
        is_equal = describe_config(config, step_limit) == describe_config(
            self.config, self.max_episode_steps
        )
        has_other_limit = self._is_attached and self.step_limit != step_limit  # a detected one
        if is_equal and config.observation == self.config.observation and not has_other_limit:
            return self
        space = copy.copy(self)
        space._apply_config(config, step_limit)
        return space

    def _merge_step_limit(self, step_limit: int | None) -> int:
        if step_limit == self.step_limit != self.max_episode_steps:  # the detected outer limit
            return self.max_episode_steps
        if not self._has_explicit_step_limit:
            return step_limit or NO_STEP_LIMIT
        if step_limit not in (None, NO_STEP_LIMIT):
            check_no_conflict(
                {"max_episode_steps": self._standalone_step_limit},
                {"max_episode_steps": step_limit},
            )
        return self._standalone_step_limit

    def _merge_config(self, config: EnvConfig, explicit_keywords: frozenset[str]) -> EnvConfig:
        """Return `config` with the space's settings, which replace only default source settings."""
        if not self._explicit_settings:
            return config
        environment = _normalise_config(config)
        space = _normalise_config(self._standalone_config)
        replaceable = set(SOURCE_SETTINGS) - explicit_keywords - set(_find_non_default(config))
        check_no_conflict(
            {name: space[name] for name in self._explicit_settings if name not in replaceable},
            environment,
        )
        changes = {
            name: value for name, value in self._explicit_settings.items() if name in replaceable
        }
        if not changes:
            return config
        merged = replace(config, **changes, **config.limits._asdict())
        for name, condition in find_unused_keywords(vars(merged)).items():
            if name in SOURCE_SETTINGS and (name in changes or name in explicit_keywords):
                raise ValueError(
                    f"{name} has an effect only {condition}, and the space and the environment "
                    "together have both: omit one"
                )
        if merged.max_proposition > config.max_proposition:
            raise ValueError(
                "the space's problems= or caves= name at_goal, which the environment's "
                "observation space excludes: pass them to the environment"
            )
        return merged


def describe_config(config: EnvConfig, step_limit: int | None) -> Settings:
    """Return the settings that decide which problems are drawn and how they are scored."""
    unused = {*_DISPLAY_SETTINGS, *(_SAMPLER_SETTINGS if _has_fixed_source(config) else ())}
    settings = {
        name: value for name, value in _normalise_config(config).items() if name not in unused
    }
    return settings | {"max_episode_steps": step_limit or NO_STEP_LIMIT}


def _normalise_config(config: EnvConfig) -> Settings:
    """Return every setting as a JSON value, with one spelling for equivalent values."""
    sampler_config = config.sampler_config
    settings = {field.name: getattr(config, field.name) for field in fields(config)}
    settings |= config.limits._asdict() | {
        "problems": _summarise_problems(config),
        "rooms": sorted(config.get_room_counts()),
        "objects": None
        if config.objects is None
        else [sampler_config.min_objects, sampler_config.max_objects],
        "task_length": [sampler_config.min_length, sampler_config.max_length],
    }
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in settings.items()
    }


def _summarise_problems(config: EnvConfig) -> str | None:
    """Return a digest of `problems=` that is independent of their order and padding."""
    if config.problems is None or (batch := config.fixed_problems) is None:
        return None
    return summarise_set(batch.size, [np.sort(hash_problems(batch, batch.measure_limits()))])


def _find_non_default(config: EnvConfig) -> list[str]:
    defaults = _normalise_config(EnvConfig()) | dict.fromkeys(Limits._fields)
    settings = _normalise_config(config) | {name: getattr(config, name) for name in Limits._fields}
    return [
        name
        for name, value in settings.items()
        if value != defaults[name] and name not in _DISPLAY_SETTINGS
    ]


def _has_fixed_source(config: EnvConfig) -> bool:
    return config.problems is not None or config.caves is not None
