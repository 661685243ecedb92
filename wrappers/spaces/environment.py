"""The environment settings that affect a problem space, and helpers to compare them."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gym_atlas.contexts import ContextBox
from gym_atlas.envs.config import EnvConfig
from gym_atlas.key_lock.layout import Layout
from gym_atlas.utils.jit import Array

type Settings = dict[str, Any]
"""Setting names and their JSON values."""

KEYWORDS_SETTING = "environment keywords"


@dataclass(frozen=True)
class EnvSettings:
    """The settings that a space inherits from an environment. Picklable, for shared curricula.

    Attributes:
        identity: The id and keywords of an environment, or the settings of an ATLAS one.
        config: The config of an ATLAS environment; otherwise None.
        step_limit: The step limit of an ATLAS environment.
        explicit_keywords: The keywords passed to `gym.make` for an ATLAS environment, even with
            default values.
        context_box: The context box of a contextual environment.
        layout: The layout of a KeyLock environment.
    """

    identity: Settings = field(default_factory=dict)
    config: EnvConfig | None = None
    step_limit: int | None = None
    explicit_keywords: frozenset[str] = frozenset()
    context_box: ContextBox | None = None
    layout: Layout | None = None


def describe_differences(
    first: Mapping[str, Any], second: Mapping[str, Any], first_name: str, second_name: str
) -> str:
    """Describe each shared setting whose values differ. Return "" if there is none."""
    return "; ".join(
        f"{name} is {value!r} in {first_name} and {second[name]!r} in {second_name}"
        for name, value in first.items()
        if name in second and value != second[name]
    )


def check_no_conflict(space: Mapping[str, Any], environment: Mapping[str, Any]) -> None:
    """Raise ValueError if a setting that a space was given differs from the environment's."""
    if differences := describe_differences(space, environment, "the space", "the environment"):
        raise ValueError(
            f"this space needs an ATLAS environment with equal settings, but {differences}. "
            "Pass them to the environment only: a space inherits what it is not given"
        )


def summarise_set(row_count: int, arrays: Iterable[Array]) -> str:
    """Return a short text that identifies a set of problems by the bytes of `arrays`."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).tobytes())
    return f"{row_count} (hash {digest.hexdigest()[:12]})"
