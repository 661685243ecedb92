"""Loading of problem sets from directories, list files, compact files and the bundled suites."""

import os
import re
from collections.abc import Callable, Mapping
from functools import cache
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from gym_atlas import suites
from gym_atlas.cave import sets as caves
from gym_atlas.levels.formats import check_grid_indentation
from gym_atlas.levels.level import Level
from gym_atlas.problems.problem import Problem
from gym_atlas.problems.problem_set import YAML_SUFFIXES, load_packed
from gym_atlas.storage.archives import is_archive
from gym_atlas.storage.files import PathLike, read_text
from gym_atlas.storage.yaml_tree import Node, parse_yaml
from gym_atlas.suites.paths import (
    NameIndex,
    PathResolver,
    find_yaml_files,
    list_directory,
    normalise_unicode,
)
from gym_atlas.tasks.reward_machine import RewardMachine
from gym_atlas.utils import validation

_LIST_FILE_NAMES = [f"eval{suffix}" for suffix in YAML_SUFFIXES]
_SUITE_PREFIX = "suite:"
_PROPOSITION_PATTERN = re.compile(r"(front|carrying|next)_|at_goal", re.IGNORECASE)


def load_problems(path: PathLike) -> Mapping[str, Problem]:
    """Load a set of named problems. `docs/problem-sets.md` describes each format.

    >>> len(load_problems("challenge/search"))
    15

    Args:
        path: A file that `save_problems` wrote; a YAML list; a directory, which means its
            `eval.yaml` if it has one, and else its `levels/` and `hrms/` paired by file name; or
            a string that names a suite: "validation", "cvar", "challenge", "challenge/GROUP" or
            "cave/SET". If a name is both a suite and a path, write "suite:NAME" or "./NAME".

    Returns:
        A mapping from names to problems.

    Raises:
        ValueError: If `path` does not exist or is ambiguous, or a file is unreadable or invalid.
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"expected a path or the name of a suite, got {path!r}")
    if isinstance(path, str) and (suite := _resolve_suite_name(path)):
        return _load_suite(suite)
    path = Path(path)
    if not os.path.isdir(path):  # noqa: PTH112 (Path raises on a name that is too long)
        is_regular = os.path.isfile(path)  # noqa: PTH113 (reading a pipe's signature consumes it)
        is_packed = (is_regular and is_archive(path)) or path.suffix.lower() == ".npz"
        return load_packed(path) if is_packed else _load_list(path)
    list_files = [child for child in list_directory(path) if child.name.lower() in _LIST_FILE_NAMES]
    if len(list_files) > 1:
        raise ValueError(
            f"{path}: has both {list_files[0].name} and {list_files[1].name}, so name one"
        )
    return _load_list(list_files[0]) if list_files else _load_directory(path)


def _resolve_suite_name(text: str) -> str | None:
    """Return the suite that a string names, or None if it names a path."""
    name = text.strip().lower().rstrip("/")
    if name.startswith(_SUITE_PREFIX):
        return validation.validate_choice(
            "a suite", name.removeprefix(_SUITE_PREFIX).strip(), suites.NAMES
        )
    is_suite, is_path = name in suites.NAMES, os.path.lexists(text)
    if is_suite and is_path:
        raise ValueError(
            f"{text!r} is both a suite and a path: write '{_SUITE_PREFIX}{name}' or './{text}'"
        )
    if not is_suite and not is_path:
        raise ValueError(
            f"{text}: no such path or suite{validation.format_suggestion(name, suites.NAMES)}"
        )
    return name if is_suite else None


def _load_suite(suite: str) -> Mapping[str, Problem]:
    if suite in suites.CAVES:
        return caves.load_cave_set(suites.CAVES[suite])
    if suite not in suites.CHALLENGES:
        from gym_atlas.suites import seeded  # deferred, since it imports the engine

        return seeded.generate_suite(suite)
    return {
        f"{skill}/{name}": problem
        for skill in suites.CHALLENGES[suite]
        for name, problem in _load_list(suites.SUITES_DIRECTORY / f"{skill}.yaml").items()
    }


def _load_list(path: Path) -> dict[str, Problem]:
    document = parse_yaml(read_text(path), str(path))
    if isinstance(document.value, dict):  # the authors' lists are bare, and have no version
        if document.value.keys() & {"obj_grid", "transitions"}:
            raise document.create_error("this is one level or task, not a list of problems")
        document = document.get_versioned_fields(["problems"])["problems"]
    level_reader = _ComponentReader("level", "level_path", cache(Level.parse), cache(Level.load))
    task_reader = _ComponentReader(
        "task", "hrm_path", cache(RewardMachine.parse), cache(RewardMachine.load)
    )
    resolver = PathResolver()
    problems: dict[str, Problem] = {}
    name_nodes: dict[str, Node] = {}
    for entry in document.get_items():
        fields = entry.get_fields(["name"], [*level_reader[:2], *task_reader[:2]])
        node = fields["name"]
        name = normalise_unicode(node.get_name())
        if not name:
            raise node.create_error(f"the name is empty{node.format_comment_hint()}")
        if name in problems:
            hints = [source.format_comment_hint() for source in (node, name_nodes[name])]
            hint = "" if "#" in name else hints[0] or hints[1]
            raise node.create_error(
                f"the name {name!r} appears twice, first on line {name_nodes[name].line}{hint}"
            )
        name_nodes[name] = node
        problems[name] = Problem(
            level_reader.read_entry(entry, path, resolver),
            task_reader.read_entry(entry, path, resolver),
        )
    if not problems:
        raise document.create_error("the list names no problem")
    return problems


class _ComponentReader(NamedTuple):
    """Reads an entry's level or task: inline at `inline_key`, or from the file at `path_key`."""

    inline_key: str
    path_key: str
    parse: Callable[[str], Any]
    load: Callable[[Path], Any]

    def read_entry(self, entry: Node, list_path: Path, resolver: PathResolver) -> Any:
        fields = entry.get_entries()
        is_inline = self.inline_key in fields
        if is_inline == (self.path_key in fields):
            actual = "both" if is_inline else "neither"
            raise entry.create_error(
                f"expected {self.inline_key!r} or {self.path_key!r}, got {actual}"
            )
        node = fields[self.inline_key if is_inline else self.path_key]
        text = node.get_text()
        if self.inline_key == "level":
            check_grid_indentation(node)
        with node.add_error_location():
            if not is_inline:
                return self.load(_resolve_listed_path(node, list_path, resolver))
            if not text.strip():
                raise ValueError(
                    f"{self.inline_key!r} is empty: without a | after the key, # starts a comment"
                )
            if text.strip().lower().endswith(YAML_SUFFIXES) and "#" not in text:
                raise ValueError(f"a file such as {text.strip()!r} goes under {self.path_key!r}")
            if (
                node.has_folded_comment
                and self.inline_key == "task"
                and _has_commented_out_step(text)
            ):
                raise ValueError(
                    "YAML joins these lines, so the # would hide all after it: write 'task: |'"
                )
            return self.parse(text)


def _has_commented_out_step(task: str) -> bool:
    """Return whether a comment has a proposition, unlike a long one that `yaml.dump` wrapped."""
    return any(_PROPOSITION_PATTERN.search(line.partition("#")[2]) for line in task.splitlines())


def _resolve_listed_path(node: Node, list_path: Path, resolver: PathResolver) -> Path:
    """Resolve a listed path against the parent of `problems/`, or else the list's directory."""
    text, hint = node.get_text().strip(), node.format_comment_hint()
    if not text:
        raise ValueError(f"the path is empty{hint}")
    listed_path = Path(PureWindowsPath(text).as_posix())
    directory = Path(os.path.abspath(list_path)).parent  # noqa: PTH100 (resolve() follows links)
    if listed_path.parts[:1] == ("problems",):
        bases = [
            ancestor.parent
            for ancestor in (directory, *directory.parents)
            if ancestor.name == "problems"
        ]
    else:
        bases = []
    bases.append(directory)
    exact_paths, case_insensitive_paths = (
        (base / listed_path for base in bases),
        (resolver.resolve_path(base, listed_path) for base in bases),
    )
    for candidate in chain(exact_paths, case_insensitive_paths):
        if os.path.isfile(candidate):  # noqa: PTH113 (Path raises on a name that is too long)
            return candidate
    raise ValueError(f"there is no file {str(bases[0] / listed_path)!r}{hint}")


def _load_directory(directory: Path) -> dict[str, Problem]:
    level_directory, task_directory = (
        PathResolver().resolve_path(directory, Path(name)) for name in ("levels", "hrms")
    )
    levels, tasks = find_yaml_files(level_directory), find_yaml_files(task_directory)
    if not levels and not tasks:
        raise ValueError(
            f"{directory}: found no {_LIST_FILE_NAMES[0]}, and no YAML in levels/ or hrms/"
        )

    task_index = NameIndex(tasks.keys() - levels.keys())
    pairs = {}
    for name in sorted(levels):
        task_name = name if name in tasks else task_index.resolve_name(name)
        if task_name not in tasks:
            raise ValueError(f"{levels[name]}: no file of that name in {task_directory}")
        pairs[name] = levels[name], tasks.pop(task_name)
    for unpaired_path in tasks.values():
        raise ValueError(f"{unpaired_path}: no file of that name in {level_directory}")
    return {
        name: Problem(Level.load(level), RewardMachine.load(task))
        for name, (level, task) in pairs.items()
    }
