"""File lookup that ignores letter case and Unicode normalisation.

Windows and macOS ignore letter case, and macOS may store accents as combining characters, so a set
that was created there can spell one name in two ways. An exact match always takes precedence.
"""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from gym_atlas.problems.problem_set import YAML_SUFFIXES


def normalise_unicode(name: str) -> str:
    """Return `name` in NFC, the composed form that keyboards produce."""
    return unicodedata.normalize("NFC", name)


class NameIndex:
    """An index of names whose lookup ignores letter case and Unicode normalisation.

    >>> NameIndex(["Levels", "hrms"]).resolve_name("levels")
    'Levels'
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._names_by_folded_name: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._names_by_folded_name[_fold_name(name)].append(name)

    def resolve_name(self, name: str) -> str | None:
        """Return the indexed name that matches `name`, or None. Raise ValueError if ambiguous."""
        matches = sorted(self._names_by_folded_name.get(_fold_name(name), []))
        if name in matches:
            return name
        if len(matches) > 1:
            raise ValueError(f"{name!r} could be {matches[0]!r} or {matches[1]!r}")
        return matches[0] if matches else None


class PathResolver:
    """Resolves each path component with a `NameIndex`. It lists each directory at most once."""

    def __init__(self) -> None:
        self._name_indices: dict[Path, NameIndex] = {}

    def resolve_path(self, directory: Path, path: Path) -> Path:
        """Return the existing path that matches `directory / path`, or else that path unchanged."""
        if os.path.lexists(directory / path):
            return directory / path
        resolved = directory
        for component in path.parts:
            name = (
                component
                if os.path.lexists(resolved / component)
                else self._get_name_index(resolved).resolve_name(component)
            )
            if name is None:
                return directory / path
            resolved /= name
        return resolved

    def _get_name_index(self, directory: Path) -> NameIndex:
        if directory not in self._name_indices:
            self._name_indices[directory] = NameIndex(
                path.name for path in list_directory(directory)
            )
        return self._name_indices[directory]


def list_directory(directory: Path) -> list[Path]:
    """Return a directory's sorted entries, except hidden ones. A non-directory has none."""
    try:
        paths = directory.iterdir() if directory.is_dir() else ()
        return sorted(path for path in paths if not path.name.startswith("."))
    except OSError as error:
        raise ValueError(f"{directory}: {error.strerror}") from error


def find_yaml_files(directory: Path) -> dict[str, Path]:
    """Return the YAML files at any depth, named by their relative paths without the suffix."""
    files: dict[str, Path] = {}
    for path in _iterate_yaml_files(directory, ()):
        name = normalise_unicode(path.relative_to(directory).with_suffix("").as_posix())
        if files.setdefault(name, path) != path:
            raise ValueError(f"{path}: has the same name as {files[name]}")
    return files


def _iterate_yaml_files(directory: Path, ancestors: tuple[str, ...]) -> Iterator[Path]:
    """Unlike `rglob`, follow links and report unreadable directories: both may hold problems."""
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        raise ValueError(f"{directory}: a link leads back to one of its parent directories")
    for path in list_directory(directory):
        if os.path.isdir(path):  # noqa: PTH112 (Path raises what loading will report better)
            yield from _iterate_yaml_files(path, (*ancestors, real_path))
        elif path.suffix.lower() in YAML_SUFFIXES:
            yield path


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
