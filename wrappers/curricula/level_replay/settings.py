"""The settings of PLR and ACCEL, and so of `LevelReplay`, `Mutation` and `HindsightRelabel`."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from gym_atlas.utils import validation
from gym_atlas.utils.settings import (
    Flag,
    NonNegativeInt,
    PositiveInt,
    Probability,
    Range,
    validate_settings,
)
from gym_atlas.wrappers.records import MAX_EDITS
from gym_atlas.wrappers.replay.buffer import MAX_CAPACITY
from gym_atlas.wrappers.replay.candidate_queue import DEFAULT_PLANNER_WORK
from gym_atlas.wrappers.scores import SCORES, Score
from gym_atlas.wrappers.spaces import AtlasSpace, EditSettings, ProblemSpace
from gym_atlas.wrappers.spaces.atlas import DEFAULT_PLANNER_BUDGET, HINDSIGHT_EDITS, parse_edit_mask
from gym_atlas.wrappers.spaces.base import EditNames

_STEP_ARRAYS = ("actions", "rewards", "values")
_EDIT_SETTINGS = ("edits", "edits_per_child", "max_rooms", "max_states")
_HINDSIGHT_SETTINGS = ("hindsight_edits", "edit_relabeled", "recent_episodes")


@dataclass(frozen=True)
class ReplaySettings:
    """The settings of `PLR` and `ACCEL`. See `docs/curricula.md` for details.

    Attributes:
        score: A score's name or a score function. None selects "regret" where the planner is
            in use, and otherwise "learnability".
        capacity: The maximum number of problems in the buffer.
        replay: The fraction of episodes that are replays.
        temperature: The problem of rank `r` has the weight `r ** (-1 / temperature)`.
        staleness: The fraction of replays that are weighted by episodes since the last play.
        warm_up: The number of episodes to score before the first replay.
        robust: Whether candidates have `info["train"]` false.
        solved_only: Whether a candidate enters the buffer only after a success.
        screen: Whether a candidate must have a plan. None means True for ATLAS problems.
        planner_work: The planner budget per requested candidate.
        mutation: The fraction of non-relabeled candidates that are children of buffer entries.
        edits: The edit names to sample from, or a dict of names and weights.
        edits_per_child: The number of edits per child, or a `(minimum, maximum)` range.
        max_rooms: The maximum number of rooms that `add_rooms` may produce.
        max_states: The maximum number of task states that edits may produce.
        solved_parents: Whether a child must be solved before it can be a parent.
        from_scratch: Whether new problems come from `space.simplest()`, as in ACCEL-0.
        hindsight: The fraction of candidates that are relabeled from failed episodes.
        hindsight_edits: The hindsight edit names, or a dict of names and weights.
        edit_relabeled: Whether relabeled problems are also mutated.
        recent_episodes: The number of episodes that are stored for hindsight.
    """

    score: str | Score | None = None
    capacity: Annotated[int, Range(1, MAX_CAPACITY)] = 10_000
    replay: Probability = 0.8
    temperature: Annotated[float, Range(0.01)] = 2.0
    staleness: Probability = 0.3
    warm_up: NonNegativeInt = 256
    robust: Flag = False
    solved_only: Flag = False

    screen: Flag | None = None
    planner_work: PositiveInt = DEFAULT_PLANNER_WORK

    mutation: Probability = 0.0
    edits: EditNames | None = None
    edits_per_child: int | tuple[int, int] = (1, 8)
    max_rooms: int | None = None
    max_states: int | None = None
    solved_parents: Flag = True
    from_scratch: Flag = False

    hindsight: Probability = 0.0
    hindsight_edits: EditNames = HINDSIGHT_EDITS
    edit_relabeled: Flag = False
    recent_episodes: PositiveInt = 1024

    def __post_init__(self) -> None:
        for name in ("edits", "hindsight_edits"):
            if isinstance(names := getattr(self, name), Iterator):  # validation would exhaust it
                object.__setattr__(self, name, tuple(names))
        if self.score is not None and not callable(self.score):
            validation.validate_choice("score", self.score, SCORES)
        if isinstance(self.score, type):
            raise ValueError(f"score must be an instance, as in {self.score.__name__}()")
        validation.check_known_keys(
            "need", getattr(self.score, "needs", ()), [*_STEP_ARRAYS, "plans"]
        )
        validate_settings(ReplaySettings, vars(self))
        with validation.add_error_key("hindsight_edits"):
            parse_edit_mask("hindsight edit", self.hindsight_edits, HINDSIGHT_EDITS)
        self.get_edit_settings()

    def replace_fields(self, **changes: Any) -> "ReplaySettings":
        """Return a copy with `changes` applied, or raise ValueError for an unknown setting."""
        validation.check_known_keys(
            "setting", changes, [field.name for field in dataclasses.fields(self)]
        )
        return dataclasses.replace(self, **changes)

    def get_edit_settings(self) -> EditSettings:
        """Return the settings that `ProblemSpace.edit_problems` takes."""
        count = validation.validate_integer_range(
            "edits_per_child", self.edits_per_child, 1, MAX_EDITS - 1
        )
        return EditSettings(self.edits, count, self.max_rooms, self.max_states)

    def get_score_function(self, space: ProblemSpace) -> Score:
        """Return the function that `score` specifies, or the default one for `space`."""
        if callable(self.score):
            return self.score
        has_planner = isinstance(space, AtlasSpace) and self.screen is not False
        return SCORES[self.score or ("regret" if has_planner else "learnability")]

    def resolve_needs(self, space: ProblemSpace) -> frozenset[str]:
        """Return the data that scoring and hindsight read. Raise if `space` lacks a feature."""
        needs = frozenset(getattr(self.get_score_function(space), "needs", ()))
        is_limited = any(
            value is not None for value in (self.edits, self.max_rooms, self.max_states)
        )
        if self.mutation or self.edit_relabeled or is_limited:
            space.check_edits(self.get_edit_settings())
        if self.from_scratch:
            _check_simplest(space)
        if not isinstance(space, AtlasSpace):
            atlas_only_features = {
                "screen": self.screen,
                "hindsight": self.hindsight,
                "regret": "plans" in needs,
            }
            for name, is_requested in atlas_only_features.items():
                if is_requested:
                    raise ValueError(f"{name} needs ATLAS problems, not a {type(space).__name__}")
        return needs | {"actions"} if self.hindsight else needs

    def find_unused(self) -> dict[str, str]:
        """Map each non-default setting that has no effect to the condition that it requires."""
        requirements = {}
        if not self.mutation:
            requirements["solved_parents"] = "mutation > 0"
        if not self.mutation and not (self.hindsight and self.edit_relabeled):
            requirements |= dict.fromkeys(_EDIT_SETTINGS, "mutation > 0")
        if not self.hindsight:
            requirements |= dict.fromkeys(_HINDSIGHT_SETTINGS, "hindsight > 0")
        if self.screen is False:
            requirements["planner_work"] = "screen=True"
        return {
            name: requirement
            for name, requirement in requirements.items()
            if self._is_changed(name)
        }

    def check_effective(self, space: ProblemSpace) -> None:
        """Raise ValueError if a setting has no effect.

        Call it at the first draw: until then, an outer wrapper may turn on what a setting needs.
        """
        unused = self.find_unused()
        if not isinstance(space, AtlasSpace):
            if self._is_changed("planner_work"):
                unused["planner_work"] = "ATLAS problems"
        elif space.planner_budget != DEFAULT_PLANNER_BUDGET and self.screen is False:  # noqa: SIM102
            if "plans" not in getattr(self.get_score_function(space), "needs", ()):
                unused["planner_budget"] = "screen=True or a regret score"
        if unused:
            raise validation.SettingError(
                "; ".join(
                    f"{name} has no effect without {requirement}"
                    for name, requirement in unused.items()
                ),
                *unused,
            )

    def _is_changed(self, name: str) -> bool:
        return not np.array_equal(getattr(self, name), getattr(ReplaySettings, name))


def merge_preset(preset: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `preset | changes`, without the preset's settings that `changes` leave unused."""
    settings = preset | changes
    unused = find_unused_settings(settings)
    return {
        name: value for name, value in settings.items() if name in changes or name not in unused
    }


def find_unused_settings(settings: dict[str, Any]) -> dict[str, str]:
    """Return `ReplaySettings.find_unused` for the entries of `settings` that are its fields."""
    names = {field.name for field in dataclasses.fields(ReplaySettings)}
    return ReplaySettings(
        **{name: value for name, value in settings.items() if name in names}
    ).find_unused()


def _check_simplest(space: ProblemSpace) -> None:
    simplest, expected = space.simplest(), space.example
    actual = simplest.example if isinstance(simplest, ProblemSpace) else None
    if actual is None or (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise ValueError(
            f"{type(space).__name__}.simplest must return a ProblemSpace with the same dtype and "
            f"row shape (for ATLAS problems, the same limits), got {simplest!r}"
        )
