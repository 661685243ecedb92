"""Runs kernels as Python code under `NUMBA_DISABLE_JIT=1`, for debuggers and coverage tools.

Kernels rely on three things that Numba does and NumPy does not: a record's fields are attributes,
narrow integers widen when they are read, and integers wrap when they are stored or cast.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from types import FunctionType
from typing import Any

import numpy as np


def interpret_function(function: Any) -> Any:
    """Return `function` with the same code, and with Numba's semantics for its global tables."""
    namespace = _KernelGlobals(function.__globals__)
    copy = FunctionType(
        function.__code__, namespace, None, function.__defaults__, function.__closure__
    )
    return wraps(function)(copy)


def interpret_kernel(function: Any) -> Callable[..., Any]:
    """Like `interpret_function`, for an entry point that receives ordinary arrays."""
    interpreted = interpret_function(function)

    @wraps(function)
    def call_kernel(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return interpreted(*map(_convert_value, arguments))

    return call_kernel


class _KernelGlobals(dict[str, Any]):
    def __init__(self, module_globals: dict[str, Any]) -> None:
        super().__init__(__name__=module_globals["__name__"])
        self._module_globals = module_globals

    def __missing__(self, name: str) -> Any:
        value = self._module_globals[name]
        self[name] = _cast_unsigned if value is np.uint64 else _convert_value(value)
        return self[name]


class _KernelArray(np.ndarray[Any, Any]):
    def __getitem__(self, index: Any) -> Any:
        return _convert_value(super().__getitem__(index))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, _cast_value(value, self.dtype))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))


class _KernelRecord:
    _void: Any

    def __init__(self, void: np.void) -> None:
        vars(self)["_void"] = void

    def __getitem__(self, name: str) -> Any:
        return _convert_value(self._void[name])

    def __setitem__(self, name: str, value: Any) -> None:
        self._void[name] = _cast_value(value, self._void.dtype[name])

    __getattr__, __setattr__ = __getitem__, __setitem__


def _convert_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.view(_KernelArray)
    if isinstance(value, np.void):
        return _KernelRecord(value)
    if isinstance(value, np.generic) and not isinstance(value, np.uint64 | np.float32):
        return value.item()
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_convert_value, value))
    return value


def _cast_value(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, _KernelRecord):
        return value._void
    if isinstance(value, int | np.integer) and dtype.kind in "iu":
        return _cast_unsigned(value).astype(dtype)
    return value


def _cast_unsigned(value: Any) -> np.uint64:
    return np.uint64(int(value) % 2**64)
