"""Saving and validating the state of a curriculum or a training run, as a tree of arrays."""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from gym_atlas.storage.archives import load_arrays, save_arrays
from gym_atlas.storage.files import PathLike
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

type State = dict[str, Any]
"""A nested dict whose values are arrays, numbers or other States."""

type Validator = Callable[[Any, Any, str], Any]
"""Takes an attribute's current value, its saved value and its key, and returns its new value."""

type StateTable = Mapping[str, tuple[str | tuple[str, ...], Validator | StateTable]]
"""For each stored key, an attribute and its validator. Renaming the attribute changes no file.

Several attributes under one key are stored as one array. A NamedTuple has a table of its own
instead of a validator.
"""

_WORD_MODULUS = 2**64
_MAX_COUNT = 2**62
_MAX_BYTES = 2**34  # the largest buffer, or a checkpoint of two million environments


def save_state(path: PathLike, kind: str, version: int, state: State) -> None:
    """Write a state. Values are read back as arrays, and integer keys as strings."""
    leaves = dict(_iterate_leaves(state, ""))
    arrays = {name: leaf for name, leaf in leaves.items() if leaf is not None}
    meta = {"empty_mappings": [name for name in leaves if name not in arrays]}
    save_arrays(path, kind, version, arrays, meta, _MAX_BYTES)


@contextmanager
def open_state(path: PathLike, kind: str, version: int) -> Iterator[State]:
    """Yield the state that `save_state` wrote. Errors in the block are prefixed with `path`."""
    arrays, meta = load_arrays(path, kind, version, _MAX_BYTES)
    try:
        state: State = {}
        empty_mappings: State = {name: {} for name in meta.get("empty_mappings", ())}
        for name, value in (empty_mappings | arrays).items():
            *parent_keys, leaf_key = name.split("/")
            subtree = state
            for key in parent_keys:
                subtree = subtree.setdefault(key, {})
            subtree[leaf_key] = value
        yield state
    except KeyError as error:
        raise ValueError(f"{path}: has no {error}, so it is of another kind of run") from error
    except (ValueError, TypeError, IndexError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path}: {error}") from error


def _iterate_leaves(state: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, Array | None]]:
    """Yield the path of each leaf with its array, or with None for an empty mapping."""
    for key, value in state.items():
        name = f"{prefix}{key}"
        is_valid = "/" not in key if isinstance(key, str) else isinstance(key, Integral)
        if not is_valid or (not isinstance(key, str) and str(key) in state):
            raise ValueError(
                "a state's keys must be integers or strings without '/', and distinct as text, "
                f"got {key!r}" + (prefix and f" in {prefix[:-1]!r}")
            )
        if not isinstance(value, Mapping):
            yield name, _convert_leaf(name, value)
        elif value:
            yield from _iterate_leaves(value, f"{name}/")
        else:
            yield name, None


def _convert_leaf(name: str, value: Any) -> Array:
    """Return `value` as an array, if that is lossless: NumPy converts [1, "a"] to two strings."""
    array = validation.convert_to_array(name, value)
    is_exact = not array.dtype.hasobject and not np.ma.is_masked(value)
    if is_exact and isinstance(value, list | tuple) and array.dtype.kind in "fSU":
        # As Python scalars, since NumPy compares an integer with a float by rounding it.
        originals = (np.asarray(element).item() for element in np.array(value, object).flat)
        pairs = zip(originals, array.ravel().tolist(), strict=True)
        is_exact = all(
            original == converted or converted != converted for original, converted in pairs
        )  # NaN is kept
    if not is_exact:
        raise ValueError(
            f"the state's {name!r} must be a number, a string or an array of one such type, "
            f"got {reprlib.repr(value)}"
        )
    return array


def dump_fields(owner: object, table: StateTable) -> State:
    """Return the attributes of `owner` that `table` declares, under their stored keys."""
    state: State = {}
    for key, (attribute, validator) in table.items():
        if isinstance(attribute, tuple):
            state[key] = [getattr(owner, name) for name in attribute]
        elif isinstance(validator, Mapping):
            state[key] = dump_fields(getattr(owner, attribute), validator)
        else:
            value = getattr(owner, attribute)
            state[key] = value.state() if validator is parse_nested else value
    return state


def parse_fields(owner: object, table: StateTable, state: Mapping[str, Any]) -> dict[str, Any]:
    """Validate what `dump_fields` returned, and return the new values by attribute name.

    `owner` is unchanged, so that the caller can assign them after all its other checks.
    """
    values: dict[str, Any] = {}
    for key, (attribute, validator) in table.items():
        names = attribute if isinstance(attribute, tuple) else (attribute,)
        saved_values = state[key] if isinstance(attribute, tuple) else (state[key],)
        if len(saved_values) != len(names):
            raise ValueError(f"{key}: expected {len(names)} values, got {len(saved_values)}")
        for name, saved in zip(names, saved_values, strict=True):
            current = getattr(owner, name)
            if isinstance(validator, Mapping):
                values[name] = current._replace(**parse_fields(current, validator, saved))
            else:
                values[name] = validator(current, saved, key)
    return values


def parse_nested(current: Any, saved: State, key: str) -> Any:
    """Validate an attribute that has its own `state` and `restored` methods."""
    return current.restored(saved)


def parse_scalar(current: object, saved: Any, key: str) -> Any:
    """Return `saved` as a Python scalar."""
    return np.asarray(saved).item()


def parse_integer(current: int, saved: Any, key: str) -> int:
    """Return `saved` as an int."""
    return int(saved)


def parse_count(current: int, saved: Any, key: str) -> int:
    """Return `saved` as an int, if it is a non-negative integer."""
    return validation.validate_integer(key, np.asarray(saved).item(), 0, _MAX_COUNT)


def parse_finite(current: float, saved: Any, key: str) -> float:
    """Return `saved` as a float, if it is finite."""
    return validation.validate_number(key, np.asarray(saved).item())


def parse_float(current: float, saved: Any, key: str) -> float:
    """Return `saved` as a float, which may be infinite or NaN."""
    return float(saved)


def parse_flag(current: bool, saved: Any, key: str) -> bool:
    """Return `saved` as a bool, if it is True or False."""
    return validation.validate_bool(key, np.asarray(saved).item())


def validate_array(example: Array, saved: Array, name: str) -> Array:
    """Return a copy of `saved`, if it has the dtype and the row shape of `example`."""
    if (saved.dtype, saved.ndim, saved.shape[1:]) != (
        example.dtype,
        example.ndim,
        example.shape[1:],
    ):
        raise ValueError(
            f"the saved {name} are {saved.dtype} of shape {saved.shape}: expected dtype "
            f"{example.dtype} and row shape {example.shape[1:]}"
        )
    return saved.copy()


def get_rng_state(rng: np.random.Generator) -> Array:
    """Return the state of a PCG64 generator as six uint64 words."""
    state = rng.bit_generator.state
    words = [
        word for name in ("state", "inc") for word in divmod(state["state"][name], _WORD_MODULUS)
    ]
    return np.array([*words, state["has_uint32"], state["uinteger"]], np.uint64)


def restore_rng(saved: Array) -> np.random.Generator:
    """Create a generator from the array that `get_rng_state` returned."""
    words = validate_array(np.empty(0, np.uint64), saved, "random numbers").tolist()
    state_high, state_low, inc_high, inc_low, has_spare, spare = words
    rng = np.random.default_rng()
    rng.bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {
            "state": state_high * _WORD_MODULUS + state_low,
            "inc": inc_high * _WORD_MODULUS + inc_low,
        },
        "has_uint32": has_spare & 1,
        "uinteger": spare & 0xFFFFFFFF,
    }
    return rng
