"""Reading training settings from a run's `config.json`, or from hand-written YAML or JSON."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from gym_atlas.baselines.config import (
    CLASS_KEY,
    PATH_KEYWORDS,
    SETTINGS_FIELDS,
    TrainConfig,
    parse_settings,
)
from gym_atlas.baselines.overrides import (
    SETTING_CLASSES,
    SETTING_GROUPS,
    apply_overrides,
    drop_unused_settings,
)
from gym_atlas.baselines.presets import PRESETS
from gym_atlas.storage.files import PathLike, read_text
from gym_atlas.storage.yaml_tree import Node, parse_yaml
from gym_atlas.utils import validation

_SETTING_TYPES = {name: get_type_hints(owner)[name] for name, owner in SETTING_CLASSES.items()}
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "a whole number", float: "a number"}
_BOOLEAN_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Editors allow // comments in JSON. Strings are matched too, so that a // inside one is skipped.
_STRING_OR_COMMENT = re.compile(
    r"""(?<![^\s:,\[{]) (?P<string> "(?:[^"\\\r\n]|\\.)*+" | '[^'\r\n]*+' )
      | (?<![^\s,\[{]) // (?!\S) [^\r\n]*""",
    re.VERBOSE,
)
# JSON's escape for a character such as an emoji: the only JSON syntax that YAML rejects.
_SURROGATE_PAIR = re.compile(r"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)


def load_config(path: PathLike) -> TrainConfig:
    """Read a file of training settings, in the format that `docs/files.md` describes.

    Args:
        path: A run's `config.json`, or a YAML or JSON file.

    Returns:
        The file's preset, overridden by the file's settings.

    Raises:
        ValueError: If the file cannot be read or a setting is invalid. The message names the
            file and, where possible, the line.
    """
    file = ConfigFile(path)
    config = file.build_config()
    with file.add_error_location(config, is_only_source=True):
        config.validate_keywords()
    return config


class ConfigFile:
    """The settings in a config file, with their line numbers for error messages."""

    def __init__(self, path: PathLike) -> None:
        text = _SURROGATE_PAIR.sub(lambda pair: json.loads(f'"{pair[0]}"'), read_text(path))
        self._document = parse_yaml(_STRING_OR_COMMENT.sub(r"\g<string>", text), str(path))
        self._nodes = _flatten_settings(self._document)
        preset = self._nodes.pop("preset", None)
        self.preset: str = _parse_choice("preset", preset, tuple(PRESETS)) if preset else "default"
        self._values = {name: _parse_setting(name, node) for name, node in self._nodes.items()}

    def build_config(self, preset: str | None = None) -> TrainConfig:
        """Return `preset`, by default the file's preset, overridden by the file's settings."""
        with self.add_error_location(None, is_only_source=True):
            config = apply_overrides(PRESETS[preset or self.preset], self._values)
            # A run's config.json has every field. One written before `clip_value_loss` existed
            # may hold settings that the run ignored; dropping them reproduces the run.
            is_run_record = self._document.get_entries().keys() >= vars(config).keys()
            if is_run_record and "clip_value_loss" not in self._values:
                return drop_unused_settings(config)
            return config

    @contextmanager
    def add_error_location(
        self, config: TrainConfig | None, is_only_source: bool = False
    ) -> Iterator[None]:
        """Add the file and line to an error about a setting that `config` has from this file.

        The environment and the curriculum validate their keywords only on construction. The `keys`
        of their `SettingError` select the line.

        Args:
            config: The effective config, after any command-line options. None means the file's.
            is_only_source: No option changed `config`, so any other error names the file too.
        """
        try:
            yield
        except ValueError as error:
            keys = error.keys if isinstance(error, validation.SettingError) else ()
            nodes = self._find_effective_nodes(config)
            if node := next((nodes[key] for key in keys if key in nodes), None):
                raise node.create_error(str(error)) from None
            if is_only_source:
                raise self._document.create_error(str(error)) from None
            raise

    def _find_effective_nodes(self, config: TrainConfig | None) -> dict[str, Node]:
        """Map each setting or keyword whose value `config` has from this file to its node."""
        nodes: dict[str, Node] = {}
        for name, node in self._nodes.items():
            is_keywords = name in SETTINGS_FIELDS
            effective = values = self._values[name] if is_keywords else {name: self._values[name]}
            if config is not None:
                effective = vars(config) | (config.settings(name) if is_keywords else {})
            children = node.value if isinstance(node.value, dict) else {}
            for key, value in values.items():
                if key in effective and effective[key] == value:
                    nodes.setdefault(key, children.get(key, node))
        return nodes


def _flatten_settings(document: Node) -> dict[str, Node]:
    """Return the settings' nodes by name. Keys may use `-` or `_`, inside a group or outside."""
    nodes: dict[str, Node] = {}

    def add_settings(mapping: Node, known_names: list[str]) -> None:
        for key, node in mapping.get_entries().items():
            name = key.replace("-", "_")
            if name == CLASS_KEY:
                raise node.create_error(
                    f"these are the settings of the TrainConfig subclass {node.get_text()}: "
                    "read them with its from_json"
                )
            with node.add_error_location():
                validation.check_known_keys("setting", [name], known_names)
            if name in SETTING_GROUPS:
                add_settings(
                    node,
                    [
                        setting
                        for setting, owner in SETTING_CLASSES.items()
                        if owner is SETTING_GROUPS[name]
                    ],
                )
            elif name in nodes:
                raise node.create_error(f"{name!r} appears twice, first on line {nodes[name].line}")
            elif name != "version":
                nodes[name] = node

    document.check_version()
    add_settings(document, [*SETTING_CLASSES, "preset", "version"])
    return nodes


def _parse_setting(name: str, node: Node) -> Any:
    """Parse one setting, and validate it alone against the defaults so that errors have a line."""
    value = (
        _parse_keywords(name, node) if name in SETTINGS_FIELDS else _parse_typed_value(name, node)
    )
    with node.add_error_location():
        SETTING_CLASSES[name](**{name: value})
    return value


def _parse_typed_value(name: str, node: Node) -> Any:
    if get_origin(_SETTING_TYPES[name]) is Literal:
        return _parse_choice(name, node, get_args(_SETTING_TYPES[name]))
    value_type, *optional = get_args(_SETTING_TYPES[name]) or [_SETTING_TYPES[name]]
    text = node.get_text().strip()
    if optional and _is_none(node):
        return None
    if node.is_null:
        raise node.create_error(f"{name} has no value")
    if value_type in (str, Path):
        return value_type(text.lower() if name == "device" else text)
    value = _parse_plain_scalar(text)
    if value_type is int and isinstance(value, float) and value.is_integer():  # as in 1e6
        value = int(value)
    if type(value) is not value_type and (value_type, type(value)) != (float, int):
        raise node.create_error(f"{name} must be {_TYPE_DESCRIPTIONS[value_type]}, got {text!r}")
    return value


def _parse_choice(name: str, node: Node, options: tuple[str, ...]) -> str:
    canonical = {option.lower(): option for option in options}.get(
        node.get_lowercase_text(), node.get_text()
    )
    with node.add_error_location():
        return validation.validate_choice(name, canonical, options)


def _parse_keywords(name: str, node: Node) -> dict[str, Any]:
    """Parse keywords from a mapping, or from JSON in a string as in `config.json`."""
    if isinstance(node.value, str) and not node.is_null:
        with node.add_error_location():
            return parse_settings(name, node.value)
    return {
        key: child.get_text() if _is_path(key, child) else _parse_untyped_value(child)
        for key, child in node.get_entries().items()
    }


def _is_path(key: str, node: Node) -> bool:
    """Return whether a keyword names a file, and so keeps its letter case."""
    if key not in PATH_KEYWORDS or _is_none(node):
        return False
    return key != "originals" or isinstance(_parse_untyped_value(node), str)  # which may be a count


def _parse_untyped_value(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _parse_untyped_value(child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_parse_untyped_value(child) for child in node.value]
    if not node.is_plain:
        return node.value
    if not node.value:
        raise node.create_error("this keyword has no value: write null for none")
    value = None if _is_none(node) else _parse_plain_scalar(node.value)
    if isinstance(value, float) and not math.isfinite(value):
        raise node.create_error(f"expected a finite number, got {node.value!r}")
    if isinstance(value, float) and value.is_integer() and "e" in node.get_lowercase_text():
        return int(value)  # a count, as in 2e4
    return value


def _is_none(node: Node) -> bool:
    return node.is_null or node.value == "None"  # the command line's spelling


def _parse_plain_scalar(text: str) -> Any:
    """Parse a number, a boolean or a name. PyYAML would read 3e-4 as a string, and 010 as 8."""
    lowercase_text = text.lower()
    for value_type in (int, float):
        with suppress(ValueError):
            return value_type(re.sub(r"\.(?=nan|inf)", "", lowercase_text))
    return _BOOLEAN_WORDS.get(lowercase_text, lowercase_text)
