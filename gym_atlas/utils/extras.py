"""Checks for optional dependencies, with errors that give the install command."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec

_MODULES_BY_EXTRA = {
    "cli": ("tyro",),
    "baselines": ("torch", "tensorboard", "tqdm", "tyro"),
    "plots": ("matplotlib",),
    "contexts": ("scipy", "sklearn"),
    "lander": ("Box2D",),
    "pettingzoo": ("pettingzoo",),
    "cuda": ("numba_cuda", "torch"),
}
# The markers in pyproject.toml leave these out from Python 3.15 on.
_MODULES_BEFORE_3_15 = ("Box2D", "numba_cuda", "pettingzoo", "ray", "tianshou")


class MissingExtraError(ImportError):
    """A feature was used without the optional dependency that it requires."""


def require_extra(extra: str) -> None:
    """Raise MissingExtraError, with the install command, unless `extra` is installed."""
    for module in _MODULES_BY_EXTRA[extra]:
        if find_spec(module) is None:
            raise _create_error(module, _format_install_command(extra))


def explain_missing_extra(extra: str) -> AbstractContextManager[None]:
    """Return a context manager that converts a failed import to an error that names `extra`."""
    return explain_missing_module(_format_install_command(extra))


@contextmanager
def explain_missing_module(command: str) -> Iterator[None]:
    """Convert ModuleNotFoundError in the block to a MissingExtraError that suggests `command`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise _create_error(str(error.name), command) from error


def explain_missing_build(module: str) -> str | None:
    """Return why `module` cannot be installed on the running Python, or None if it can."""
    major, minor = sys.version_info[:2]
    if module not in _MODULES_BEFORE_3_15 or (major, minor) < (3, 15):
        return None
    return f"{module} has no build for Python {major}.{minor}; use Python 3.12 to 3.14"


def _create_error(module: str, command: str) -> MissingExtraError:
    message = f"this needs {module}: {command}"
    reason = explain_missing_build(module)
    return MissingExtraError(f"{message} ({reason})" if reason else message, name=module)


def _format_install_command(extra: str) -> str:
    return f"pip install '.[{extra}]' in a clone of gym-atlas"
