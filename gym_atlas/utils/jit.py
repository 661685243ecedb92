"""The Numba compilation decorators, and the types that kernels are annotated with.

`device` marks logic that any back end can call. `kernel` marks a CPU entry point that Python calls.
Neither may allocate, so Numba's reference counting, which would cost more than a step, is disabled.
"""

import hashlib
import re
import sys
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
from numpy.typing import NDArray

from gym_atlas.utils import interpreter

type Array = NDArray[Any]
type Record = Any
"""One element of a structured array. Kernels get it by reference, with fields as attributes."""

_PACKAGE_IMPORT_PATTERN = re.compile(r"^from (gym_atlas\.[\w.]+) import", re.MULTILINE)


def device[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function for use inside kernels."""
    return _compile_function(function)


def force_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `device`, for the hottest path: a call would hide constants from the optimiser."""
    return _compile_function(function, forceinline=True)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a serial entry point, cached on disk."""
    return _compile_entry_point(function, partial(_compile_function, no_cpython_wrapper=False))


def threaded_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an entry point whose `numba.prange` loops run on several threads."""
    return _compile_entry_point(function, partial(numba.njit, parallel=True))


def bind_kernel(entry_point: Any, *example_arguments: Any) -> Callable[..., Any]:
    """Return a kernel compiled for the types of `example_arguments`. Its calls skip type checks.

    Inferring the types of two dozen arrays on each call would cost more than a small step.
    """
    if numba.config.DISABLE_JIT:
        return cast(Callable[..., Any], entry_point)
    return entry_point.compile(tuple(map(numba.typeof, example_arguments)))  # type: ignore[no-any-return]


def _compile_entry_point[Function: Callable[..., Any]](
    function: Function, compiler: Callable[[Function], Function]
) -> Function:
    if numba.config.DISABLE_JIT:
        return cast(Function, interpreter.interpret_kernel(function))
    return _enable_caching(compiler(_append_source_hash(function)))


def _compile_function[Function: Callable[..., Any]](
    function: Function, **options: bool
) -> Function:
    if numba.config.DISABLE_JIT:
        return cast(Function, interpreter.interpret_function(function))
    defaults = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, error_model="numpy", **(defaults | options)))


def _enable_caching[Function: Callable[..., Any]](compiled: Function) -> Function:
    try:
        cast(Any, compiled).enable_caching()
    except RuntimeError:  # neither the install directory nor the home directory is writable
        warnings.warn(
            "gym-atlas has no writable kernel cache, so each process recompiles its kernels: "
            "set NUMBA_CACHE_DIR to a writable directory",
            stacklevel=1,  # a fixed location, so that the warning appears once, not per kernel
        )
    return compiled


def _append_source_hash[Function: Callable[..., Any]](function: Function) -> Function:
    # Numba names cache files after the function and watches only the file that defines it.
    # Without this, an upgrade that changed a callee in another file would run stale code.
    function.__qualname__ += "_" + _hash_module_sources(function.__module__)[:12]
    return function


@cache
def _hash_module_sources(module: str) -> str:
    """Hash a module's source and, recursively, that of each gym_atlas module it imports from."""
    file = sys.modules[module].__file__
    is_package = file is None or Path(file).stem == "__init__"  # packages define no kernels
    source = "" if is_package else Path(str(file)).read_text(encoding="utf-8")
    imported_hashes = "".join(
        _hash_module_sources(name) for name in _PACKAGE_IMPORT_PATTERN.findall(source)
    )
    return hashlib.sha256((source + imported_hashes).encode()).hexdigest()
