"""`gym-atlas train`: train the PPO+GNN agent, or resume a run."""

import argparse
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

from gym_atlas.baselines.config import ENV_ALIASES, SETTINGS_FIELDS, TrainConfig, parse_settings
from gym_atlas.baselines.config_files import ConfigFile
from gym_atlas.baselines.overrides import SETTING_CLASSES, apply_overrides
from gym_atlas.baselines.presets import PRESETS
from gym_atlas.baselines.training import loop as training


def create_main(arguments: Sequence[str]) -> Callable[..., None]:
    """Return the command's `main`, with defaults from `--preset` and `--config` in `arguments`."""
    parser = argparse.ArgumentParser("gym-atlas train", add_help=False, allow_abbrev=False)
    parser.add_argument("--preset", choices=PRESETS)
    parser.add_argument("--config")
    for name in SETTINGS_FIELDS:
        parser.add_argument(f"--{name}", f"--{name.replace('_', '-')}", action="append", default=[])
    known_options = parser.parse_known_args(arguments)[0]
    for name in SETTINGS_FIELDS:  # or tyro would report invalid JSON as a usage error
        values = [parse_settings(name, text) for text in getattr(known_options, name)]
        if len(values) > 1:
            raise ValueError(f"--{name.replace('_', '-')} must be given once, got {values}")
    file = None if known_options.config is None else ConfigFile(known_options.config)
    defaults = (
        PRESETS[known_options.preset or "default"]
        if file is None
        else file.build_config(known_options.preset)
    )
    # The parsed values do not distinguish an option set to its default from an absent one.
    options = {
        argument[2:].partition("=")[0].replace("-", "_").removeprefix("no_")
        for argument in arguments
        if argument.startswith("--")
    }

    def main(
        settings: TrainConfig = defaults,
        preset: Literal["default", "long", "cave", "paper"] = "default",
        config: Path | None = None,
        resume: Path | None = None,
    ) -> None:
        """Train the PPO+GNN agent.

        Args:
            preset: The base settings that the other options override: five minutes, one hour,
                caves, or the ATLAS paper's network and settings.
            config: A run's config.json, or settings in YAML or JSON. Other options override it.
            resume: The directory of a run to resume, with its saved settings.
        """
        if resume is not None:
            if unused := sorted(options - {"resume", "threads"}):
                raise ValueError(
                    "--resume uses the run's saved settings, and takes only --threads; got "
                    + ", ".join(f"--{name.replace('_', '-')}" for name in unused)
                )
            training.resume(resume, settings.threads)
            return
        settings = apply_overrides(defaults, _get_overrides(settings, options))
        with nullcontext() if file is None else file.add_error_location(settings):
            training.train(settings)

    return main


def _get_overrides(parsed: TrainConfig, options: Collection[str]) -> dict[str, Any]:
    """Return the values of the options that were given."""
    values = vars(parsed) | vars(parsed.agent) | vars(parsed.ppo)
    overrides = {name: values[name] for name in options if name in SETTING_CLASSES}
    if "minutes" in overrides and overrides.get("steps") is not None:
        raise ValueError("--minutes and --steps are alternative budgets: give only one")
    if "env_settings" in overrides:  # --reward overrides a "reward" in --env-settings
        aliases = {name: overrides[name] for name in ENV_ALIASES if name in overrides}
        overrides["env_settings"] = parsed.settings("env_settings") | aliases
    return overrides
