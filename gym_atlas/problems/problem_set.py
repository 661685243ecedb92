"""Packed sets of named problems, and their compact file format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from gym_atlas.problems.batch import ProblemBatch, ProblemCollection, ProblemList
from gym_atlas.problems.problem import Problem
from gym_atlas.problems.validation import validate_batch
from gym_atlas.storage.archives import load_arrays, save_arrays
from gym_atlas.storage.files import PathLike

YAML_SUFFIXES = (".yaml", ".yml")

_KIND, _VERSION = "problem set", 1


class ProblemSet(Mapping[str, Problem]):
    """A mapping from names to the problems of a batch, which unpacks each problem on access.

    Args:
        batch: The packed problems.
        names: One unique string for each row. The default is "0", "1" and so on.

    Raises:
        ValueError: If `names` is not one unique string for each row.
    """

    def __init__(self, batch: ProblemBatch, names: Iterable[str] | None = None) -> None:
        name_list = list(map(str, range(batch.size)) if names is None else names)
        for name in name_list:
            if not isinstance(name, str):
                raise ValueError(f"a problem's name must be a string, got {name!r}")
        if len(name_list) != batch.size:
            raise ValueError(f"expected {batch.size} names, got {len(name_list)}")
        self.batch = batch
        self._rows = {name: row for row, name in enumerate(name_list)}
        if len(self._rows) < len(name_list):
            raise ValueError(f"the name {Counter(name_list).most_common(1)[0][0]!r} appears twice")

    def __getitem__(self, name: str) -> Problem:
        return self.batch.problem(self._rows[name])

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return self.batch.size

    def values(self) -> ProblemList:  # type: ignore[override]
        """Return the problems in order, still packed."""
        return ProblemList(self.batch)

    def __deepcopy__(self, memo: Any) -> "ProblemSet":
        return self  # Gymnasium copies an environment's keywords several times

    def __repr__(self) -> str:
        return f"<{len(self)} named problems>"


def save_problems(problems: ProblemCollection, path: PathLike) -> None:
    """Write problems to one compact file, which `load_problems` reads.

    Args:
        problems: A mapping from names to problems. Any other collection is named "0", "1", ...
        path: The file, which is replaced atomically. `.npz` is the usual suffix.

    Raises:
        ValueError: If `problems` is empty or invalid, or `path` has a YAML suffix.
    """
    batch = problems if isinstance(problems, ProblemBatch) else ProblemBatch.pack(problems)
    if Path(str(path)).suffix.lower() in YAML_SUFFIXES:  # it could overwrite a user's list file
        raise ValueError(f"{path}: save_problems writes a binary file, so name it .npz")
    names = list(problems) if isinstance(problems, Mapping) else None
    batch = _validate_problem_set(batch._asdict(), names).batch
    save_arrays(
        path, _KIND, _VERSION, batch.resize_to(batch.measure_limits())._asdict(), {"names": names}
    )


def load_packed(path: PathLike) -> ProblemSet:
    """Read and validate a file that `save_problems` wrote."""
    arrays, meta = load_arrays(path, _KIND, _VERSION)
    try:
        return _validate_problem_set(arrays, meta.get("names"))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _validate_problem_set(arrays: Mapping[str, Any], names: Any) -> ProblemSet:
    if not isinstance(names, list | None):
        raise ValueError(f"the names must be a list, got a {type(names).__name__}")
    problems = ProblemSet(validate_batch(arrays), names)
    if not problems:
        raise ValueError("a set needs at least one problem, got none")
    return problems
