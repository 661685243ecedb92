"""Validation of users' arguments. Every error is a ValueError that quotes the value."""

import difflib
import math
import operator
import reprlib
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray


class SettingError(ValueError):
    """An invalid value. `keys` names the settings, so that a config file's line can be reported."""

    def __init__(self, message: str, *keys: str) -> None:
        super().__init__(message)
        self.keys = keys


@contextmanager
def add_error_key(key: str) -> Iterator[None]:
    """Re-raise any ValueError from the block as a SettingError for the setting `key`."""
    try:
        yield
    except ValueError as error:
        raise SettingError(str(error), key) from error


def validate_integer(name: str, value: Any, low: int, high: int = 2**31 - 1) -> int:
    """Return `value` as an int, if it is an integer from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise SettingError(f"{name} must be an integer from {low} to {high}, got {value!r}", name)
    return int(value)


def validate_seed(value: Any) -> int:
    """Return `value` as an int, if it is a non-negative integer."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 0:
        raise SettingError(f"a seed must be an integer of 0 or more, got {value!r}", "seed")
    return int(value)


def validate_action(value: Any, count: int, agent_name: str = "") -> int:
    """Return `value` as an int, if it is an action index from 0 to `count` - 1."""
    try:
        if 0 <= (index := operator.index(value)) < count:
            return index
    except TypeError:
        pass
    suffix = agent_name and f" for {agent_name}"
    raise ValueError(f"an action is an integer from 0 to {count - 1}, got {value!r}{suffix}")


def validate_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """Return `value` as a float, if it is a finite number from `low` to `high`."""
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    # `math.isfinite` raises OverflowError on an integer beyond the float range.
    overflows_float = isinstance(value, int) and abs(value) > sys.float_info.max
    if not is_real or overflows_float or not math.isfinite(value):
        raise SettingError(f"{name} must be a finite number, got {value!r}", name)
    if not low <= float(value) <= high:
        raise SettingError(f"{name} must be from {low:g} to {high:g}, got {value!r}", name)
    return float(value)


def validate_bool(name: str, value: Any) -> bool:
    """Return `value` as a bool. Reject other values, such as the truthy string "false"."""
    if not isinstance(value, Real | np.bool_) or value not in (True, False):
        raise SettingError(f"{name} must be True or False, got {value!r}", name)
    return bool(value)


def validate_integer_range(name: str, value: Any, low: int, high: int) -> tuple[int, int]:
    """Return `value`, one integer or a (minimum, maximum) pair, as a pair."""
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) == 2:
        minimum, maximum = (validate_integer(name, bound, low, high) for bound in pair)
        if minimum <= maximum:
            return minimum, maximum
    raise SettingError(f"{name} must be an integer or a (min, max) pair, got {value!r}", name)


def validate_list(name: str, value: Any) -> list[Any]:
    """Return `value` as a list, if it is iterable."""
    if not isinstance(value, Iterable):
        raise SettingError(f"{name} must be a list, got {value!r}", name)
    return list(value)


def convert_to_array(name: str, value: Any) -> NDArray[Any]:
    """Return `value` as an array, if it is not ragged."""
    try:
        return np.asarray(value)
    except ValueError:
        raise SettingError(f"{name} must not be ragged, got {reprlib.repr(value)}", name) from None


def validate_choice(name: str, value: Any, options: Collection[str]) -> str:
    """Return `value`, if it is one of `options`."""
    if not isinstance(value, str) or value not in options:
        expected = ", ".join(map(repr, options))
        raise SettingError(f"{name} must be one of {expected}, got {value!r}", name)
    return value


def validate_text(value: Any) -> str:
    """Return `value` without a byte-order mark, if it is a string (and not, say, a Path)."""
    if not isinstance(value, str):
        raise ValueError(f"expected text, got {value!r}")
    return value.lstrip("\ufeff")


def validate_options(value: Any, known: Collection[str]) -> Mapping[str, Any]:
    """Return the `options` of `reset`, if every key is in `known`. None is treated as empty."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ValueError(f"options must be a dict, got {value!r}")
    check_known_keys("option", value, known)
    return value


def check_known_keys(kind: str, keys: Collection[str], known: Collection[str]) -> None:
    """Raise SettingError for the first of `keys` that is not in `known`."""
    for key in keys:
        if key not in known:
            hint = format_suggestion(str(key), known) or f"; expected {', '.join(known)}"
            raise SettingError(f"unknown {kind} {key!r}{hint}", key)


def format_suggestion(word: str, known: Collection[str]) -> str:
    """Return a "did you mean" suffix with the closest match in `known`, or "" if none is close."""
    nearest = difflib.get_close_matches(word[:100], known, n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
