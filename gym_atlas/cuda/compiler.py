"""Compiles a CPU kernel to GPU machine code. Compilation does not need a GPU.

`cuda.jit` is not used because it has no option to disable two behaviours. It emits fused
multiply-add instructions, which round differently from the CPU. And it gives every function its own
copy of a table in constant memory, which holds 64 KiB and serves a warp one address at a time.
"""

import hashlib
import re
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode, Program, ProgramOptions
from numba import cuda

from gym_atlas.storage.files import write_atomically

ENTRY_POINT = "run"

Capability = tuple[int, int]

# numba-cuda 0.30 cannot compile anything without this alias, which NumPy 2.5 has removed.
vars(np).setdefault("row_stack", np.vstack)


def make_launch_kernel(body: Any) -> Any:
    """Return a CUDA kernel in which each thread calls `body(thread, num_threads, *arguments)`."""

    def run(num_threads: int, arguments: tuple[Any, ...]) -> None:
        thread = cuda.grid(1)
        if thread < num_threads:
            body(thread, num_threads, *arguments)

    return run


def compile_ptx(body: Any, signature: tuple[Any, ...], capability: Capability) -> str:
    """Compile the launch kernel of `body` to PTX whose entry point is named ENTRY_POINT."""
    code, _ = cuda.compile(
        make_launch_kernel(body),
        signature,
        device=False,
        abi="numba",
        cc=capability,
        output="ltoir",
    )
    options = LinkerOptions(
        arch=_format_architecture(capability), link_time_optimization=True, ptx=True, fma=False
    )
    linker = Linker(
        ObjectCode.from_ltoir(code), _compile_reshape_helper(capability), options=options
    )
    text = bytes(linker.link("ptx").code).decode().rstrip("\0")
    (mangled,) = re.findall(r"\.entry ([\w$]+)", text)
    return re.sub(r"\.const\b", ".global", text.replace(mangled, ENTRY_POINT))


def assemble_ptx(text: str, capability: Capability) -> bytes:
    """Assemble PTX into a cubin for the compute capability `capability`."""
    options = LinkerOptions(arch=_format_architecture(capability))
    return bytes(Linker(ObjectCode.from_ptx(text.encode()), options=options).link("cubin").code)


def get_cubin(body: Any, signature: tuple[Any, ...], capability: Capability) -> bytes:
    """Return the cubin of `body`, which is cached on disk in Numba's cache directory."""
    # The kernel's name already contains a hash of its sources.
    inputs = signature, capability, version("numba-cuda"), Path(__file__).read_bytes()
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]
    path = Path(body.stats.cache_path, f"{body.py_func.__qualname__}-{digest}.cubin")
    if path.is_file():
        return path.read_bytes()
    code = assemble_ptx(compile_ptx(body, signature, capability), capability)
    with suppress(OSError):  # if the write fails, the next process just recompiles
        write_atomically(path, code)
    return code


@cache
def _compile_reshape_helper(capability: Capability) -> ObjectCode:
    """Compile the helper behind `array.reshape`, which `cuda.compile` leaves unlinked."""
    source = Path(cuda.__file__).with_name("reshape_funcs.cu").read_text(encoding="utf-8")
    options = ProgramOptions(
        arch=_format_architecture(capability),
        link_time_optimization=True,
        relocatable_device_code=True,
        fma=False,
    )
    return Program(source, "c++", options).compile("ltoir")


def _format_architecture(capability: Capability) -> str:
    return "sm_{}{}".format(*capability)
