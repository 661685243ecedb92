"""`TrainConfig`, the settings of `train(config)` and `gym-atlas train`."""

import dataclasses
import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import gymnasium as gym

from gym_atlas import Level, Problem, RewardMachine
from gym_atlas.baselines.checkpoints import restore_config
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.ppo.update import PPOConfig
from gym_atlas.envs.config import find_unused_keywords
from gym_atlas.envs.specs import convert_to_json
from gym_atlas.utils import validation
from gym_atlas.utils.devices import is_cuda
from gym_atlas.utils.extras import explain_missing_extra
from gym_atlas.utils.settings import (
    NonNegativeInt,
    PositiveInt,
    Range,
    StepCount,
    validate_settings,
)
from gym_atlas.utils.validation import SettingError
from gym_atlas.wrappers import CurriculumWrapper, HindsightRelabel, LevelReplay, Mutation
from gym_atlas.wrappers.curricula import ACCEL, DRED, PLR, SFL, DomainRandomisation
from gym_atlas.wrappers.curricula.level_replay.dred import find_unused_arguments
from gym_atlas.wrappers.curricula.level_replay.settings import ReplaySettings, find_unused_settings
from gym_atlas.wrappers.scores import SCORES

with explain_missing_extra("baselines"):
    from tyro.constructors import PrimitiveConstructorSpec

SETTINGS_FIELDS = ("curriculum_settings", "env_settings")
ENV_ALIASES = ("sampler", "reward", "max_episode_steps")
"""The environment's keywords that are also fields of `TrainConfig`."""
PATH_KEYWORDS = ("problems", "vae", "originals")
"""The keywords in `SETTINGS_FIELDS` that may name a file."""
CLASS_KEY = "config_class"

Keywords = Annotated[
    Mapping[str, Any] | str,
    PrimitiveConstructorSpec(  # on the command line, one JSON argument
        nargs=1,
        metavar="JSON",
        instance_from_str=lambda arguments: arguments[0],
        is_instance=lambda value: isinstance(value, Mapping | str),
        str_from_instance=lambda value: [json.dumps(value)],
    ),
]
"""A dict, or a JSON object in a string. `TrainConfig` stores either as a dict."""

_RESERVED_KEYWORDS = (
    *("autoreset_mode", "observation", "copy"),
    *("id", "num_envs", "vectorization_mode", "vector_kwargs", "wrappers"),  # of `make_vec`
)
_WRAPPERS: dict[str, Any] = {
    "none": lambda envs, **settings: CurriculumWrapper(envs, DomainRandomisation(**settings)),
    "replay": LevelReplay,
    "mutation": Mutation,
    "hindsight": lambda envs, **settings: HindsightRelabel(Mutation(envs), **settings),
    "sfl": lambda envs, **settings: CurriculumWrapper(envs, SFL(**settings)),
    "dred": lambda envs, **settings: CurriculumWrapper(envs, DRED(**settings)),
}
_CURRICULA: dict[str, Any] = {
    "none": DomainRandomisation,
    "replay": PLR,
    "mutation": ACCEL,
    "hindsight": ACCEL,
    "sfl": SFL,
    "dred": DRED,
}
_REPLAY_DEFAULTS = {
    "replay": LevelReplay._default_settings,
    "mutation": Mutation._default_settings,
    "hindsight": Mutation._default_settings | HindsightRelabel._default_settings,
}


@dataclass(frozen=True)
class TrainConfig:
    """Train the PPO+GNN agent. The defaults are the five-minute preset."""

    out: Path | None = None
    """The run directory, which must be new or empty. By default, a new one under runs/."""
    seed: NonNegativeInt = 0
    """The seed for the network, the environments and the curriculum."""
    minutes: Annotated[float, Range(1e-6)] = 5
    """The training time, excluding compilation."""
    steps: StepCount | None = None
    """A budget in steps, instead of minutes. Only such a run is exactly reproducible."""

    curriculum: Literal["none", "replay", "mutation", "hindsight", "sfl", "dred"] = "mutation"
    """The curriculum method."""
    curriculum_settings: Keywords = field(default_factory=dict, hash=False)
    """The wrapper's keywords, as JSON: '{"score": "max_mc", "screen": false}'."""
    env: Literal["Atlas-MultiRoom-v0", "Atlas-OneRoom-v0", "Atlas-Cave-v0"] = "Atlas-MultiRoom-v0"
    """The environment. For caves, start from the preset "cave"."""
    sampler: Literal["reachable", "independent", "level", "task"] = "reachable"
    """The environment's problem sampler."""
    reward: Literal["final", "edge", "potential"] = "edge"
    """The environment's reward function."""
    env_settings: Keywords = field(default_factory=dict, hash=False)
    """The environment's other keywords, as JSON: '{"view_size": 7, "problems": "set.npz"}'."""
    max_episode_steps: int = 192
    """The step limit of a training episode."""
    envs: PositiveInt = 2048
    """The number of sub-environments per rank."""
    rollout_steps: PositiveInt = 32
    """The number of steps per sub-environment in each rollout."""

    agent: AgentConfig = field(default_factory=AgentConfig)
    ppo: PPOConfig = field(default_factory=PPOConfig)

    device: str = "cpu"
    """The network's device, such as cpu or cuda. With cuda, the environments also run on it."""
    threads: StepCount | None = None
    """The number of torch threads. By default, torch chooses."""
    evaluate_on: str = "validation"
    """The problems for the learning curve: a suite, a directory or a file."""
    evaluations: PositiveInt = 10
    """The number of evenly spaced evaluations, each with a checkpoint."""

    def __post_init__(self) -> None:
        for name in SETTINGS_FIELDS:
            object.__setattr__(self, name, parse_settings(name, getattr(self, name)))
        validate_settings(TrainConfig, vars(self))

    def resolve_aliases(self) -> Self:
        """Return a copy with `ENV_ALIASES` moved from `env_settings` to the fields they set."""
        keywords = parse_settings("env_settings", self.env_settings)
        fields = {name: keywords[name] for name in ENV_ALIASES if keywords.get(name) is not None}
        remaining = {name: value for name, value in keywords.items() if name not in fields}
        return replace(self, **fields, env_settings=remaining)

    def get_env_keywords(self) -> dict[str, Any]:
        """Return the environment's effective keywords, without those that `device` implies."""
        keywords, unused = self._merge_env_keywords(), self.find_unused_keywords()
        return {name: value for name, value in keywords.items() if name not in unused}

    def find_unused_keywords(self) -> dict[str, str]:
        """Map each environment keyword that has no effect to the condition that it needs."""
        keywords = self._merge_env_keywords()
        unused = find_unused_keywords(gym.spec(self.env).kwargs | keywords)
        return {name: condition for name, condition in unused.items() if name in keywords}

    def get_curriculum_settings(self) -> dict[str, Any]:
        """Return the curriculum's effective settings."""
        settings, unused = self.settings("curriculum_settings"), self.find_unused_settings()
        return {name: value for name, value in settings.items() if name not in unused}

    def find_unused_settings(self) -> dict[str, str]:
        """Map each curriculum setting that has no effect to what it requires."""
        settings = self.settings("curriculum_settings")
        if self.curriculum == "dred":
            return find_unused_arguments(settings)
        if self.curriculum not in _REPLAY_DEFAULTS:
            return {}
        return find_unused_settings(_REPLAY_DEFAULTS[self.curriculum] | settings)

    def _merge_env_keywords(self) -> dict[str, Any]:
        keywords = {name: getattr(self, name) for name in ENV_ALIASES}
        keywords |= {"end_on_dead_state": True} | self.settings("env_settings")
        if keywords["reward"] == "potential":  # another discount could change the optimal policy
            keywords.setdefault("shaping_discount", self.ppo.discount)
        for name in keywords.keys() & _RESERVED_KEYWORDS:
            raise SettingError(f"env_settings cannot have {name!r}: the trainer sets it", name)
        return keywords

    def validate_keywords(self) -> None:
        """Check the environment's and the curriculum's keywords, without their files or a GPU."""
        keywords = self.get_env_keywords()
        if is_cuda(keywords.pop("device", self.device)):
            validation.validate_integer("exchange_every", keywords.pop("exchange_every", 1), 1)
        if isinstance(keywords.get("problems"), str):
            level = Level.parse("# # # #\n# > or #\n# # # #")
            keywords["problems"] = [Problem(level, RewardMachine.chain("carrying_ball"))]
        gym.make_vec(self.env, 1, **keywords).close()
        settings = self.get_curriculum_settings()
        with self._convert_type_errors(settings):
            _CURRICULA[self.curriculum](
                **{key: None if key in PATH_KEYWORDS else settings[key] for key in settings}
            )

    def check_conflicts(self) -> None:
        """Raise SettingError if one setting cancels another. Resumed runs skip this check."""
        for name, condition in self.find_unused_keywords().items():
            value = self._merge_env_keywords()[name]
            raise SettingError(f"{name} has an effect only {condition}, got {value!r}", name)
        for name, requirement in self.find_unused_settings().items():
            raise SettingError(f"{name} has no effect without {requirement}", name)
        if self.env == "Atlas-OneRoom-v0":
            rooms = self.settings("env_settings").get("rooms", 1)
            if rooms not in (1, [1]):
                raise SettingError(f"rooms must be 1 in {self.env}, got {rooms!r}", "rooms")
        if "seed" in self.settings("curriculum_settings"):
            raise SettingError(
                "curriculum_settings cannot have 'seed': the trainer sets it", "seed"
            )

    def make_envs(self) -> Any:
        """Return the vector environment, in its curriculum wrapper."""
        keywords = self.get_env_keywords()
        if self.device.startswith("cuda") and not keywords.get("solvable_only"):
            keywords.setdefault("device", self.device)
        if is_cuda(keywords.get("device", "cpu")):  # so that no step waits for the curriculum
            keywords.setdefault("exchange_every", self.rollout_steps)
        envs = gym.make_vec(self.env, self.envs, **keywords)
        settings = self.get_curriculum_settings()
        name = settings.get("score", "l1_value_loss" if self.curriculum == "dred" else None)
        score: Any = SCORES.get(name) if isinstance(name, str) else None
        if hasattr(score, "gae_lambda"):  # the score's advantages must match PPO's
            settings["score"] = type(score)(self.ppo.discount, self.ppo.gae_lambda)
        with self._convert_type_errors(settings):
            return _WRAPPERS[self.curriculum](envs, **settings)

    @contextmanager
    def _convert_type_errors(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Raise a constructor's TypeError as a SettingError with the unknown keys of `settings`."""
        try:
            yield
        except TypeError as error:
            is_replay = self.curriculum in _REPLAY_DEFAULTS
            signature = inspect.signature(
                ReplaySettings if is_replay else _CURRICULA[self.curriculum]
            )
            unknown_keys = [key for key in settings if key not in signature.parameters]
            raise SettingError(f"curriculum_settings: {error}", *unknown_keys) from error

    def to_json(self) -> str:
        """Return the contents of a run's `config.json`, in which `out` is null.

        Raises:
            ValueError: If `env_settings` or `curriculum_settings` cannot be saved as JSON.
        """
        fields = dataclasses.asdict(self) | {"out": None}
        for name in SETTINGS_FIELDS:  # the file format has these as JSON in a string
            try:
                fields[name] = json.dumps(fields[name], allow_nan=False)
            except (TypeError, ValueError) as error:
                raise SettingError(f"{name} cannot be saved as JSON: {error}", name) from None
        if type(self) is not TrainConfig:
            fields = {CLASS_KEY: _get_class_name(type(self))} | fields
        return json.dumps(fields, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str) -> "TrainConfig":
        """Parse the output of `to_json`. `TrainConfig.from_json` looks up the saved subclass.

        Args:
            text: The contents of a `config.json`.

        Returns:
            The config.

        Raises:
            ValueError: If `text` is not a valid config.
        """
        fields = _parse_json_object("config", text)
        name = fields.pop(CLASS_KEY, None)
        config_class = _find_subclass(name) if name and cls is TrainConfig else cls
        return _build_dataclass(config_class, fields)

    def settings(self, name: str) -> dict[str, Any]:
        """Return a copy of the keywords in a settings field.

        Args:
            name: "env_settings" or "curriculum_settings".
        """
        return parse_settings(name, getattr(self, name))


def _get_class_name(config_class: type) -> str:
    return f"{config_class.__module__}.{config_class.__qualname__}"


def _find_subclass(name: str) -> type[TrainConfig]:
    """Search the classes that are already defined: a file must not be able to import code."""

    def list_subclasses(parent: type[TrainConfig]) -> Iterator[type[TrainConfig]]:
        for child in parent.__subclasses__():
            yield child
            yield from list_subclasses(child)

    matches = {child for child in list_subclasses(TrainConfig) if _get_class_name(child) == name}
    if len(matches) != 1:
        raise ValueError(
            f"the run uses the TrainConfig subclass {name}, which has {len(matches)} definitions "
            "in this process: call resume(directory, config_class=...) from Python"
        )
    return matches.pop()


def _build_dataclass[Config](config_class: type[Config], saved: Mapping[str, Any]) -> Config:
    """Rebuild from JSON. A field's default gives the type of a nested dataclass or a tuple."""
    values = dict(saved)
    for declared_field in dataclasses.fields(config_class):  # type: ignore[arg-type]
        name, factory = declared_field.name, declared_field.default_factory
        default = declared_field.default if factory is dataclasses.MISSING else factory()
        if name in values and dataclasses.is_dataclass(default):
            values[name] = _build_dataclass(type(default), values[name])
        elif name in values and isinstance(default, tuple):
            values[name] = tuple(values[name])
    return restore_config(config_class, values)


def parse_settings(name: str, keywords: Keywords) -> dict[str, Any]:
    """Return `keywords` as a new dict, with JSON's type for each value that has one."""
    values = keywords if isinstance(keywords, Mapping) else _parse_json_object(name, keywords)
    try:
        return {key: convert_to_json(value) for key, value in values.items()}
    except RecursionError:
        raise SettingError(f"{name} is nested too deeply", name) from None


def _parse_json_object(name: str, text: str) -> dict[str, Any]:
    """Parse strictly: `json.loads` alone allows NaN, and keeps the last of equal keys."""

    def parse_finite_number(number: str) -> float:
        return validation.validate_number("each number", float(number))

    def build_unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keywords: dict[str, Any] = {}
        for key, value in pairs:
            if key in keywords:
                raise ValueError(f"the key {key!r} appears twice")
            keywords[key] = value
        return keywords

    expected = f"{name} must be a JSON object, got {text!r:.200}"
    try:
        return {
            **json.loads(
                text,
                object_pairs_hook=build_unique_dict,
                parse_float=parse_finite_number,
                parse_constant=parse_finite_number,
            )
        }
    except json.JSONDecodeError as error:
        raise ValueError(f"{expected}: {error.msg} at character {error.pos + 1}") from None
    except (TypeError, RecursionError):
        raise ValueError(expected) from None
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
