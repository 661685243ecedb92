"""Stores a space's settings in a saved curriculum, and validates them on load."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from gym_atlas.storage.states import State, StateTable, dump_fields, parse_fields
from gym_atlas.utils import validation
from gym_atlas.wrappers.spaces.base import ProblemSpace
from gym_atlas.wrappers.spaces.environment import Settings, describe_differences

SETTINGS_KEY = "space_settings"

_SAMPLING_METHODS = ("PLR", "SFL")  # others may also store problems that the user passed in
_STEP_LIMIT_SETTINGS = ("max_episode_steps", "environment step limit")
_TRANSFER_HINT = "To use its problems anyway, call curriculum.load(path, transfer=True)"


def _parse_json(current: object, saved: object, key: str) -> object:
    return json.loads(str(saved))


_STORED: StateTable = {
    "effective": ("effective", _parse_json),
    "standalone": ("standalone", _parse_json),
    "detected_step_limit": ("detected_step_limit", _parse_json),
}


@dataclass(frozen=True)
class SavedSettings:
    """The settings in a file. The default value matches every space.

    Attributes:
        effective: The space's settings and the environment's identity.
        standalone: The space's settings before it inherited any from the environment.
        detected_step_limit: The last argument of `Curriculum.set_step_limit`.
    """

    effective: Settings = field(default_factory=dict)
    standalone: Settings = field(default_factory=dict)
    detected_step_limit: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.effective, dict) or not isinstance(self.standalone, dict):
            raise ValueError(f"{SETTINGS_KEY} must hold two mappings, got {self!r}")
        if self.detected_step_limit is not None:
            validation.validate_integer("detected_step_limit", self.detected_step_limit, 1)

    def to_state(self) -> State:
        return {key: json.dumps(value) for key, value in dump_fields(self, _STORED).items()}

    @classmethod
    def from_state(cls, state: State) -> "SavedSettings":
        return cls(**parse_fields(cls(), _STORED, state))


def check_saved_state(
    state: State, space: ProblemSpace, settings: Settings, is_attached: bool
) -> SavedSettings:
    """Return the settings in `state`, or raise a ValueError that names those that differ.

    A state without settings is checked by its problems. Before `Curriculum.attach_environment`, it
    is enough that `settings` equal the saved standalone settings.
    """
    if SETTINGS_KEY not in state:
        for draws in _find_draws(state):
            try:
                space.check_origin(draws, str(state["method"]) in _SAMPLING_METHODS)
            except ValueError as error:
                raise ValueError(f"{error}. {_TRANSFER_HINT}") from error
        return SavedSettings()
    saved = SavedSettings.from_state(state[SETTINGS_KEY])
    settings = json.loads(json.dumps(settings))
    expected = {  # every saved plan also fits a longer step limit
        name: value
        for name, value in saved.effective.items()
        if name not in _STEP_LIMIT_SETTINGS or settings.get(name, value) < value
    }
    differences = describe_differences(expected, settings, "the saved state", "this one")
    if differences and (is_attached or saved.standalone != settings):
        raise ValueError(f"{differences}. {_TRANSFER_HINT}")
    return saved


def prepare_transfer(state: State, space: ProblemSpace) -> State:
    """Return `state` without its settings, and without the problems that `space` excludes."""
    state = {
        key: prepare_transfer(value, space) if isinstance(value, dict) else value
        for key, value in state.items()
    }
    if "method" in state:  # a curriculum's, which may be nested in a Recorder's
        state[SETTINGS_KEY] = SavedSettings().to_state()
    if _is_draws(state) and len(state["tickets"]):
        mask = space.find_transferable(state["problems"])
        # Arrays beside the draws, such as their history, have a row for each.
        state |= {
            key: value[mask] for key, value in state.items() if np.shape(value)[:1] == mask.shape
        }
    return state


def find_longest_plan(state: State) -> int:
    """Return the maximum plan length in the metadata of a validated `state`."""
    lengths = (draws["tickets"]["plan_length"].max(initial=0) for draws in _find_draws(state))
    return int(max(lengths, default=0))


def convert_to_arrays(state: Mapping[str, object]) -> State:
    """Return a copy of `state` as loaded from a file: with array leaves and no empty branch."""
    converted = {
        name: convert_to_arrays(value) if isinstance(value, Mapping) else np.array(value)
        for name, value in state.items()
    }
    return {key: value for key, value in converted.items() if not isinstance(value, dict) or value}


def _is_draws(state: State) -> bool:
    return "problems" in state and "tickets" in state


def _find_draws(state: State) -> Iterator[State]:
    if _is_draws(state):
        yield state
    for branch in state.values():
        if isinstance(branch, dict):
            yield from _find_draws(branch)
