"""Exclusive use of a run's directory, among threads, processes and `torchrun` jobs."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from gym_atlas.baselines.ppo import distributed
from gym_atlas.baselines.training.logs import SAMPLES_DIRECTORY
from gym_atlas.storage.files import TEMPORARY_FILE_GLOB

LOCK_FILE = ".lock"


@contextmanager
def claim_new_directory(out: Path | None) -> Iterator[Path]:
    """Lock `out`, which must be missing or empty, or by default a new directory under runs/."""
    directory = _run_on_first_rank(partial(_create_directory, out))
    with lock_directory(directory, partial(_check_empty, directory)):
        yield directory


@contextmanager
def lock_directory(directory: Path, check: Callable[[], None]) -> Iterator[None]:
    """Hold a directory's lock, and remove the temporary files that a killed run left in it.

    Args:
        check: Called on every rank once the lock is held, and before anything is written.
    """
    with ExitStack() as stack:

        def acquire_lock() -> None:
            try:
                stack.enter_context(FileLock(directory / LOCK_FILE, blocking=False))
            except Timeout:
                raise ValueError(f"{directory} is in use by another run") from None

        _run_on_first_rank(acquire_lock)
        _run_collectively(check)
        if distributed.get_rank() == 0:
            for path in (
                *directory.glob(TEMPORARY_FILE_GLOB),
                *(directory / SAMPLES_DIRECTORY).glob(TEMPORARY_FILE_GLOB),
            ):
                path.unlink()
        yield


def _create_directory(out: Path | None) -> Path:
    if out is not None:
        if out.parts[:1] == ("~",):
            raise ValueError(f"out: '~' is not expanded, so write the full path of {out}")
        out.mkdir(parents=True, exist_ok=True)
        _check_empty(out)  # also before locking, so that a user's directory gains no lock file
        return out
    prefix, suffixes = time.strftime("runs/%Y-%m-%d-%H%M%S"), itertools.count(2)
    directory = Path(prefix)
    while True:
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            return directory
        directory.parent.mkdir(exist_ok=True)  # raises if runs is not a directory, to end the loop
        directory = Path(f"{prefix}-{next(suffixes)}")


def _check_empty(directory: Path) -> None:
    if any(
        path.name != LOCK_FILE and not path.match(TEMPORARY_FILE_GLOB)
        for path in directory.iterdir()
    ):
        raise ValueError(f"{directory} is not empty: choose another directory, or resume that run")


def _run_on_first_rank[Result](function: Callable[[], Result]) -> Result:
    return _run_collectively(function if distributed.get_rank() == 0 else lambda: None)[0]  # type: ignore[return-value]


def _run_collectively[Result](function: Callable[[], Result]) -> list[Result]:
    """Return each rank's result. An error is raised on every rank, so that none waits forever."""
    result: Result | ValueError | OSError
    try:
        result = function()
    except (ValueError, OSError) as error:
        result = error
    results: list[Result] = []
    for outcome in distributed.gather_objects(result):
        if isinstance(outcome, ValueError | OSError):
            raise outcome
        results.append(outcome)
    return results
