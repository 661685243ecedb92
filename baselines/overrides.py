"""Precedence among settings: a file overrides a preset, and options override both."""

import dataclasses
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym

from gym_atlas.baselines.config import ENV_ALIASES, SETTINGS_FIELDS, TrainConfig
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.ppo.update import PPOConfig

SETTING_GROUPS = {"agent": AgentConfig, "ppo": PPOConfig}
SETTING_CLASSES = {
    field.name: owner
    for owner in (TrainConfig, *SETTING_GROUPS.values())
    for field in dataclasses.fields(owner)
}
"""The dataclass that declares each setting."""


def apply_overrides(base: TrainConfig, overrides: Mapping[str, Any]) -> TrainConfig:
    """Return `base` with one layer of overrides applied. Dicts of keywords are merged by key.

    A setting of `base` is dropped if it is an alias that would take precedence over an override,
    or if an override leaves it without effect, as `problems` does to `rooms`.
    """

    def select_fields(owner: type) -> dict[str, Any]:
        return {name: value for name, value in overrides.items() if SETTING_CLASSES[name] is owner}

    fields = select_fields(TrainConfig)
    for name, group in SETTING_GROUPS.items():
        fields[name] = replace(getattr(base, name), **select_fields(group))
    if "minutes" in overrides:
        fields.setdefault("steps", None)

    dropped_keys = set(overrides)
    if overrides.get("env", base.env) != base.env:
        dropped_keys.update(gym.spec(base.env).kwargs)  # these belonged to the other id
        if overrides["env"] == "Atlas-OneRoom-v0":
            dropped_keys.add("rooms")
    env_settings = base.settings("env_settings")
    is_same_curriculum = overrides.get("curriculum", base.curriculum) == base.curriculum
    inherited = {
        "env_settings": {key: env_settings[key] for key in env_settings if key not in dropped_keys},
        "curriculum_settings": base.settings("curriculum_settings") if is_same_curriculum else {},
    }
    for name, keywords in inherited.items():
        fields[name] = keywords | overrides.get(name, {})
    config = replace(base, **fields).resolve_aliases()
    overridden = set(overrides).union(*(overrides.get(name, {}) for name in SETTINGS_FIELDS))
    return _reset_settings(config, _find_unused(config) - _find_unused(base) - overridden)


def drop_unused_settings(config: TrainConfig) -> TrainConfig:
    """Return an equivalent config without the settings that have no effect."""
    return _reset_settings(config, _find_unused(config) | {"seed"})


def _find_unused(config: TrainConfig) -> set[str]:
    return {*config.find_unused_keywords(), *config.find_unused_settings()}


def _reset_settings(config: TrainConfig, names: set[str]) -> TrainConfig:
    """Reset the environment and curriculum keywords in `names` to their defaults."""
    fields = {name: getattr(TrainConfig, name) for name in names.intersection(ENV_ALIASES)}
    unused = {
        "env_settings": names.intersection(config.find_unused_keywords()),
        "curriculum_settings": names.difference(config.find_unused_keywords()),
    }
    for field, keys in unused.items():
        keywords = config.settings(field)
        fields[field] = {key: keywords[key] for key in keywords if key not in keys}
    return replace(config, **fields)
