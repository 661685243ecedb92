"""The keywords of `gym.make` and `gym.make_vec`, and the engine that they describe."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, cast

import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.lib.recfunctions import structured_to_unstructured

from gym_atlas.cave import sets
from gym_atlas.cave.problems import CAVE_SIZE
from gym_atlas.cave.random_caves import MAX_TERRAIN_TILES, RandomCaveSampler
from gym_atlas.engine.engine import Engine
from gym_atlas.engine.sources import PoolSource, ProblemSource, SamplerSource
from gym_atlas.engine.state import NO_HORIZON, NO_STEP_LIMIT, REWARD_MODES, EngineConfig
from gym_atlas.engine.visibility import MAX_VIEW_SIZE
from gym_atlas.envs.specs import (
    ENCODED_PROBLEMS_PREFIX,
    SerializableSpec,
    convert_to_json,
    decode_problems,
    encode_problems,
    find_registered_keywords,
)
from gym_atlas.levels.defaults import DEFAULT_VIEW_SIZE
from gym_atlas.levels.formats import MAX_GRID_SIZE
from gym_atlas.levels.rooms import MAX_OBJECTS_PER_ROOM, ROOM_COLUMNS, ROOM_COUNTS, ROOM_PITCH
from gym_atlas.planner.source import SolvableSource, select_solvable
from gym_atlas.problems.batch import Limits, ProblemBatch, ProblemCollection, ProblemList
from gym_atlas.problems.sampler import (
    PAPER_OBJECT_COUNT,
    SAMPLERS,
    SEQUENTIAL,
    TASK_KINDS,
    SamplerConfig,
)
from gym_atlas.tasks.edges import MAX_EDGES, MAX_LITERALS, MAX_REWARD, MAX_STATES
from gym_atlas.tasks.graph_sampler import MAX_TASK_LENGTH, get_max_dag_edges
from gym_atlas.tasks.propositions import NUM_PROPOSITIONS, NUM_PUBLISHED
from gym_atlas.utils import validation

OBSERVATION_MODES = ("dict", "features")
RENDER_MODES = ("rgb_array", "ansi", "human")

_LARGEST_LIMITS = Limits(MAX_GRID_SIZE, MAX_STATES, MAX_EDGES, MAX_LITERALS)
_SAMPLER_KEYWORDS = ("sampler", "rooms", "objects", "task_length", "task_kind")


@dataclass(frozen=True, eq=False)
class EnvConfig:
    """The settings of a grid environment. `docs/environments.md` describes each field."""

    problems: ProblemCollection | None = None
    caves: str | None = None
    sampler: str = "reachable"
    rooms: int | Sequence[int] = (1, 2, 4, 6)
    objects: int | tuple[int, int] | None = None
    task_length: int | tuple[int, int] = (1, 5)
    task_kind: str = "sequential"
    solvable_only: bool = False

    reward: str = "final"
    edge_bonus: float = 0.25
    shaping_discount: float = 0.99
    reward_horizon: int | None = None
    end_on_dead_state: bool = False

    observation: str = "dict"
    view_size: int = DEFAULT_VIEW_SIZE
    render_mode: str | None = None

    max_size: int | None = None
    max_states: int | None = None
    max_edges: int | None = None
    max_literals: int | None = None

    @classmethod
    def from_keywords(
        cls, keywords: dict[str, Any], registered: Sequence[tuple[str, Any]] = ()
    ) -> "EnvConfig":
        """Validate a user's keywords. Only the `registered` (name, value) pairs may be unused."""
        names = [field.name for field in dataclasses.fields(cls)]
        if "max_steps" in keywords:  # MiniGrid's name, whose closest match would be `max_states`
            raise validation.SettingError(
                "unknown keyword 'max_steps'; did you mean 'max_episode_steps'?", "max_steps"
            )
        validation.check_known_keys("keyword", keywords, [*names, "max_episode_steps"])
        if "max_episode_steps" in keywords:
            raise ValueError("max_episode_steps is a keyword of gym.make and gym.make_vec")
        config = cls(**keywords)
        check_keywords_are_used(keywords, registered)
        return config

    @classmethod
    def from_config_or_keywords(
        cls, config: "EnvConfig | None", keywords: dict[str, Any]
    ) -> "EnvConfig":
        """Return `config`, or a config built from `keywords`. Raise ValueError if both are set."""
        if config is not None and keywords:
            raise ValueError(f"give a config or keywords, got both: {keywords}")
        return config or cls.from_keywords(keywords)

    def __post_init__(self) -> None:
        with validation.add_error_key("problems"):
            object.__setattr__(self, "problems", resolve_problems(self.problems))
        validation.validate_choice("reward", self.reward, REWARD_MODES)
        validation.validate_choice("observation", self.observation, OBSERVATION_MODES)
        if self.caves is not None:
            validation.validate_choice("caves", self.caves, [*sets.SETS, *MAX_TERRAIN_TILES])
        if self.render_mode is not None:
            validation.validate_choice("render_mode", self.render_mode, RENDER_MODES)

    def make_engine(self, size: int, max_steps: int = NO_STEP_LIMIT, threads: int = 1) -> Engine:
        """Create an engine of `size` environments with these settings."""
        engine_config = self.make_engine_config(max_steps)
        return Engine(
            size,
            self.limits,
            engine_config,
            attach_settings(self.make_source(engine_config), self),
            threads,
        )

    def make_source(self, engine_config: EngineConfig) -> ProblemSource:
        """Create the source of each episode's problem: a fixed pool or a sampler."""
        sampler_config = self.sampler_config  # validated even when it is not used
        solvable_only = validation.validate_bool("solvable_only", self.solvable_only)
        if self.fixed_problems is not None:
            problems = self.fixed_problems.resize_to(self.limits)
            return PoolSource(
                select_solvable(problems, self.limits, engine_config) if solvable_only else problems
            )
        sampler = (
            SamplerSource(sampler_config, self.limits, engine_config)
            if self.caves is None
            else RandomCaveSampler(MAX_TERRAIN_TILES[self.caves])
        )
        return SolvableSource(sampler, self.limits, engine_config) if solvable_only else sampler

    def get_problem_settings(self) -> dict[str, str]:
        """Return the keywords that define the distribution of problems, as comparable strings."""
        settings: dict[str, Any] = dict.fromkeys(("problems", "caves", *_SAMPLER_KEYWORDS))
        if self.problems is not None:
            settings["problems"] = _describe_problems(cast(ProblemBatch, self.fixed_problems))
        elif self.caves is not None:
            settings["caves"] = self.caves
        else:
            sampler_config = self.sampler_config
            settings |= {
                "sampler": self.sampler,
                "rooms": sorted(self.get_room_counts()),
                "objects": self.objects
                and (sampler_config.min_objects, sampler_config.max_objects),
                "task_length": (sampler_config.min_length, sampler_config.max_length),
                "task_kind": self.task_kind,
            }
        settings["solvable_only"] = bool(self.solvable_only)
        return {name: str(value) for name, value in settings.items()}

    def make_engine_config(self, max_steps: int) -> EngineConfig:
        """Validate the view, reward and termination settings, and pack them for the kernels."""
        view_size = validation.validate_integer("view_size", self.view_size, 3, MAX_VIEW_SIZE)
        if view_size % 2 == 0:
            raise validation.SettingError(f"view_size must be odd, got {view_size}", "view_size")
        return EngineConfig.from_settings(
            self.limits.max_size,
            view_size,
            max_steps,
            validation.validate_bool("end_on_dead_state", self.end_on_dead_state),
            REWARD_MODES.index(self.reward),
            validation.validate_number("edge_bonus", self.edge_bonus, 0, MAX_REWARD),
            validation.validate_number("shaping_discount", self.shaping_discount, 0, 1),
            NO_HORIZON
            if self.reward_horizon is None
            else validation.validate_integer(
                "reward_horizon", self.reward_horizon, 1, NO_STEP_LIMIT
            ),
        )

    @cached_property
    def sampler_config(self) -> SamplerConfig:
        """The validated sampler settings, packed for the kernels."""
        rooms = self.get_room_counts()
        objects = (PAPER_OBJECT_COUNT, PAPER_OBJECT_COUNT)
        if self.objects is not None:
            max_objects = MAX_OBJECTS_PER_ROOM * min(rooms)
            with validation.add_error_key("objects"):
                objects = validation.validate_integer_range(
                    f"objects (with rooms={min(rooms)})", self.objects, 1, max_objects
                )
        return SamplerConfig(
            SAMPLERS.index(validation.validate_choice("sampler", self.sampler, SAMPLERS)),
            sum(1 << ROOM_COUNTS.index(count) for count in rooms),
            *objects,
            TASK_KINDS.index(validation.validate_choice("task_kind", self.task_kind, TASK_KINDS)),
            *validation.validate_integer_range("task_length", self.task_length, 1, MAX_TASK_LENGTH),
        )

    @cached_property
    def limits(self) -> Limits:
        """The array size limits. An unset limit is its default, increased to fit the problems."""
        required = (
            self._compute_sampler_limits()
            if self.fixed_problems is None
            else self.fixed_problems.measure_limits()
        )
        bounds = zip(Limits._fields, Limits(), required, _LARGEST_LIMITS, strict=True)
        limits = Limits(
            *(
                max(default, required_value)
                if getattr(self, name) is None
                else validation.validate_integer(name, getattr(self, name), 1, largest)
                for name, default, required_value, largest in bounds
            )
        )
        limits.check_fits(
            required, "a sampled problem" if self.fixed_problems is None else "a problem"
        )
        return limits

    @cached_property
    def fixed_problems(self) -> ProblemBatch | None:
        """The fixed problems that episodes are drawn from, or None if they are sampled."""
        if self.problems is not None:
            with validation.add_error_key("problems"):
                return ProblemBatch.pack(self.problems)
        return sets.load_cave_set(self.caves).batch if self.caves in sets.SETS else None

    @cached_property
    def max_proposition(self) -> int:
        """The bound of `rm_literals`. Saved agents rely on its staying 889 without goals."""
        max_literal = (
            0 if self.fixed_problems is None else int(np.abs(self.fixed_problems.literals).max())
        )
        return max(max_literal, NUM_PUBLISHED) if self.caves is None else NUM_PROPOSITIONS

    def fit_problems(self, problems: ProblemBatch) -> ProblemBatch:
        """Resize `problems` to these limits. Raise ValueError if the spaces cannot hold them."""
        if np.abs(problems.literals).max(initial=0) > self.max_proposition:
            raise ValueError(
                "a problem names at_goal, which this environment's spaces cannot hold: make "
                "Atlas-Cave-v0, or give such a problem in problems="
            )
        return problems.resize_to(self.limits)

    def get_room_counts(self) -> set[int]:
        """Return `rooms` as a validated set."""
        is_collection = isinstance(self.rooms, tuple | list | set) or np.ndim(self.rooms) > 0
        counts: Any = self.rooms if is_collection else [self.rooms]
        is_valid = [n is not True and isinstance(n, Integral) and n in ROOM_COUNTS for n in counts]
        if not is_valid or not all(is_valid):
            raise validation.SettingError(
                f"rooms must be one or more of {ROOM_COUNTS}, got {self.rooms!r}", "rooms"
            )
        return {int(count) for count in counts}

    def _compute_sampler_limits(self) -> Limits:
        if self.caves is not None:
            return Limits(CAVE_SIZE, 2, 1, 1)
        max_length = self.sampler_config.max_length
        size = int(ROOM_COLUMNS[ROOM_COUNTS.index(max(self.get_room_counts()))]) * ROOM_PITCH + 1
        if self.sampler_config.task_kind == SEQUENTIAL:
            return Limits(size, max_length + 1, max_length, 1)
        return Limits(size, max_length + 1, get_max_dag_edges(max_length), 2)


class ConfigSpec(SerializableSpec):
    """The `spec` attribute of an environment that has an `EnvConfig`."""

    def serialize_keywords(self, env: Any, spec: EnvSpec) -> dict[str, Any]:
        keywords = dict(spec.kwargs)
        check_keywords_are_used(keywords, find_registered_keywords(spec.id))
        if not isinstance(problems := keywords.get("problems"), str | os.PathLike | None):
            keywords["problems"] = encode_problems(env.config.fixed_problems)
        elif problems is not None and os.path.isfile(problems):  # noqa: PTH113
            keywords["problems"] = Path(problems)  # which is stored as an absolute path
        if "device" in keywords:  # which may be a `torch.device`
            keywords["device"] = str(keywords["device"])
        return {name: convert_to_json(value) for name, value in keywords.items()}


def resolve_problems(problems: Any) -> Any:
    """Load the problems that a suite's name, a path or a spec's string refers to."""
    if isinstance(problems, str) and problems.startswith(ENCODED_PROBLEMS_PREFIX):
        return ProblemList(decode_problems(problems))
    if isinstance(problems, str | os.PathLike):
        from gym_atlas.suites.loading import load_problems  # lazy import: it loads the parsers

        return load_problems(problems)
    # An iterator or a view cannot be copied.
    return list(problems) if isinstance(problems, Iterator | ValuesView) else problems


def find_unused_keywords(keywords: Mapping[str, Any]) -> dict[str, str]:
    """Map each keyword that has a non-default value and no effect to the condition it needs."""
    conditions = {}
    if keywords.get("problems") is not None:
        conditions = dict.fromkeys(("caves", *_SAMPLER_KEYWORDS), "without problems=")
    elif keywords.get("caves") is not None:
        conditions = dict.fromkeys(_SAMPLER_KEYWORDS, "without caves=")
    for name, reward in (("edge_bonus", "edge"), ("shaping_discount", "potential")):
        if keywords.get("reward") != reward:
            conditions[name] = f"with {reward=}"
    return {
        name: condition
        for name, condition in conditions.items()
        if name in keywords
        and convert_to_json(keywords[name]) != convert_to_json(getattr(EnvConfig, name))
    }


def check_keywords_are_used(
    keywords: Mapping[str, Any], registered: Sequence[tuple[str, Any]]
) -> None:
    """Raise ValueError for a keyword that has no effect, unless its value is in `registered`."""
    for name, condition in find_unused_keywords(keywords).items():
        if (name, convert_to_json(keywords[name])) not in registered:
            raise ValueError(f"{name} has an effect only {condition}, got {keywords[name]!r}")


def _describe_problems(batch: ProblemBatch) -> str:
    batch = batch.resize_to(batch.measure_limits())
    digest = hashlib.sha256()
    for array in batch._replace(headers=structured_to_unstructured(batch.headers)):
        digest.update(array.tobytes())
    return f"<{batch.size} problems with digest {digest.hexdigest()[:16]}>"


def attach_settings[Source: ProblemSource](source: Source, config: EnvConfig) -> Source:
    """Add the `get_settings` method, which saved runs use, to an environment's default source."""
    cast(Any, source).get_settings = config.get_problem_settings
    return source
