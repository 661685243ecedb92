"""The options with which `solve`, `show` and `play` select their problems."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gym_atlas import Level, Problem, RewardMachine, load_problems
from gym_atlas.storage.files import read_text
from gym_atlas.suites.paths import normalise_unicode
from gym_atlas.utils import validation

# Task text contains no slash and no file suffix, except in a comment.
_PATH_PATTERN = re.compile(r"[^#\n]*([/\\]|\.\w+$)")
_YAML_KEY_PATTERN = re.compile(
    r"^[^#\n]*\b(obj_grid|col_grid|root|transitions)[\"'\s]*:", re.I | re.M
)


@dataclass(frozen=True)
class ProblemSelection:
    """Specify a level and a task, or a problem set.

    Attributes:
        level: A level file, in YAML or as an inline grid, or the grid itself.
        task: A task in the task language, or a file in that language or in YAML.
        problems: A problem set: a file, a directory or a suite such as challenge/search.
        name: The name of one problem in the set. By default, all of them.
    """

    level: str | None = None
    task: str | None = None
    problems: str | None = None
    name: str | None = None

    def load(self) -> Mapping[str, Problem]:
        """Return the selected problems by name, or raise ValueError if the options conflict."""
        provided_options = {option for option, value in vars(self).items() if value is not None}
        if (
            self.level is not None
            and self.task is not None
            and provided_options == {"level", "task"}
        ):
            return {"problem": Problem(_load_level(self.level), _load_task(self.task))}
        if self.problems is None or provided_options & {"level", "task"}:
            provided_text = (
                " and ".join(f"--{option}" for option in sorted(provided_options)) or "neither"
            )
            raise ValueError(
                "expected --level and --task, or --problems with an optional --name; "
                f"got {provided_text}"
            )

        problems = load_problems(self.problems)
        if self.name is None:
            return problems
        name = _resolve_problem_name(self.name.strip(), problems)
        return {name: problems[name]}


def get_single_problem(problems: Mapping[str, Problem], option_name: str) -> Problem:
    """Return the only problem in `problems`, or raise ValueError naming `option_name`."""
    if len(problems) > 1:
        raise ValueError(
            f"{option_name} takes one problem, and the set has {len(problems)}: add --name"
        )
    return next(iter(problems.values()))


def _load_level(option: str) -> Level:
    if option.lstrip().startswith("#") and not _is_file(option):  # a grid starts with its wall
        return Level.parse(option.replace("\\n", "\n"))
    return _parse_file(Level, option)  # type: ignore[no-any-return]


def _load_task(option: str) -> RewardMachine:
    if _PATH_PATTERN.match(option) or _is_file(option):
        return _parse_file(RewardMachine, option)  # type: ignore[no-any-return]
    return RewardMachine.parse(option)


def _is_file(option: str) -> bool:
    return os.path.isfile(option)  # noqa: PTH113 (Path fails on long text)


def _parse_file(target_class: Any, path: str) -> Any:
    text = read_text(path)
    if not text.strip():
        raise ValueError(f"{path}: the file is empty")
    if _YAML_KEY_PATTERN.search(text):
        return target_class.from_yaml(text, origin=path)
    try:
        return target_class.parse(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _resolve_problem_name(name: str, problems: Mapping[str, Problem]) -> str:
    """Return the problem name that equals `name`, or uniquely ends in its path components."""
    if name in problems:
        return name
    suffix = normalise_unicode(f"/{name}").lower()
    matches = [
        candidate
        for candidate in problems
        if normalise_unicode(f"/{candidate}").lower().endswith(suffix)
    ]
    if len(matches) > 1:
        raise ValueError(f"{name!r} could be {matches[0]!r} or {matches[1]!r}")
    if not matches:
        base_names = [candidate.rpartition("/")[2] for candidate in problems]
        suggestion = validation.format_suggestion(name, [*problems, *base_names])
        suggestion = suggestion or f"; the first is {next(iter(problems))!r}"
        raise ValueError(f"the set has no problem {name!r}{suggestion}")
    return matches[0]
