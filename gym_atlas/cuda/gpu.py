"""GPU memory and kernel launches. `CudaDevice` has all the code that needs a physical GPU."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from cuda.core import Device, LaunchConfig, ObjectCode, Stream, launch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from gym_atlas.cuda import compiler
from gym_atlas.cuda.arguments import (
    RecordTensor,
    as_array,
    flatten_arguments,
    infer_signature,
    map_arrays,
)
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array, bind_kernel

KernelLauncher = Callable[..., None]


class Gpu(ABC):
    """A real or simulated GPU. Torch owns the memory, and work is queued on its current stream."""

    name: str
    device: torch.device
    block_size: int
    max_threads: int

    def count_threads(self, size: int) -> int:
        return min(size, self.max_threads)

    def count_blocks(self, size: int) -> int:
        return math.ceil(self.count_threads(size) / self.block_size)

    @abstractmethod
    def bind_kernel(self, body: Any, size: int, *bound_arguments: Any) -> KernelLauncher:
        """Return a function that enqueues `body` for `size` environments.

        Each thread calls `body(thread, num_threads, *bound_arguments, *call_arguments)`. The kernel
        is compiled for the argument types of the first call; those of later calls are not checked.
        """

    def create_empty(self, shape: tuple[int, ...], dtype: Any) -> Tensor:
        return torch.empty(shape, dtype=_get_torch_dtype(dtype), device=self.device)

    def create_zeros(self, shape: tuple[int, ...], dtype: Any) -> Any:
        if np.dtype(dtype).names:
            return RecordTensor(self.create_zeros((*shape, dtype.itemsize), np.uint8), dtype)
        return self.create_empty(shape, dtype).zero_()

    def create_host_flag(self) -> Tensor:
        """Return a boolean host tensor to which the GPU can copy asynchronously."""
        is_cuda_device = self.device.type == "cuda"
        return torch.zeros(1, dtype=torch.bool, device="cpu", pin_memory=is_cuda_device)

    def allocate_scratch(self, example: Any, size: int) -> Any:
        """Return zeroed arrays like those of `example`, with a leading axis for the threads."""
        row_count = self.count_threads(size)
        return map_arrays(
            lambda array: self.create_zeros((row_count, *array.shape), array.dtype), example
        )

    def to_tensor(self, name: str, value: Any) -> Tensor:
        """Convert any library's array to a contiguous device tensor. A host array synchronizes."""
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            value = validation.convert_to_array(name, value)
            if value.dtype.kind not in "biuf":
                raise ValueError(f"{name} must be numbers, got {value.dtype}")
            return self.copy_to_device(value)  # type: ignore[no-any-return]
        tensor = (
            value.detach()
            if isinstance(value, Tensor)
            else self._copy_foreign_tensor(from_dlpack(value))
        )
        return tensor.to(self.device).contiguous()

    def copy_to_device(self, arrays: Any) -> Any:
        """Copy an array, or nested tuples of arrays, to the GPU."""
        return map_arrays(self._upload_array, arrays)

    def copy_to_host(self, tensors: Any) -> Any:
        """Invert `copy_to_device`. It synchronizes with the stream."""
        return map_arrays(lambda array: as_array(array).copy(), tensors)

    def copy_into(self, tensors: Any, arrays: Any) -> None:
        """Copy host arrays into existing tensors, to which kernels may be bound."""
        for tensor, array in zip(tensors, arrays, strict=True):
            (tensor.raw_bytes if isinstance(tensor, RecordTensor) else tensor).copy_(
                _copy_to_host_tensor(array)
            )

    def _copy_foreign_tensor(self, borrowed: Tensor) -> Tensor:
        """Copy another library's array into torch's memory."""
        return borrowed.to(self.device, copy=True)

    def _upload_array(self, array: Array) -> Tensor | RecordTensor:
        tensor = _copy_to_host_tensor(array).to(self.device)
        return RecordTensor(tensor, array.dtype) if array.dtype.names else tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return open_gpu, (self.name,)


class CudaDevice(Gpu):
    """A physical NVIDIA GPU."""

    # Threads are capped because each has scratch space. An H100 runs about this many at once.
    block_size, max_threads = 64, 2**17

    def __init__(self, device: torch.device) -> None:
        self.name, self.device = str(device), device
        self._borrowed: deque[tuple[Any, Tensor]] = deque()

    def bind_kernel(self, body: Any, size: int, *bound_arguments: Any) -> KernelLauncher:
        config = LaunchConfig(grid=self.count_blocks(size), block=self.block_size)
        bound_parameters, compiled_kernel = (
            flatten_arguments((self.count_threads(size), bound_arguments)),
            None,
        )

        def enqueue_kernel(*call_arguments: Any) -> None:
            nonlocal compiled_kernel
            with torch.cuda.device(self.device):
                Device(self.device.index).set_current()  # a new thread has no context yet
                if compiled_kernel is None:
                    types = infer_signature((0, bound_arguments + call_arguments))
                    module = _load_module(body, types, torch.cuda.get_device_capability())
                    compiled_kernel = module.get_kernel(compiler.ENTRY_POINT)
                stream = Stream.from_handle(torch.cuda.current_stream().cuda_stream)
                launch(
                    stream,
                    config,
                    compiled_kernel,
                    *bound_parameters,
                    *flatten_arguments(call_arguments),
                )

        return enqueue_kernel

    def _copy_foreign_tensor(self, borrowed: Tensor) -> Tensor:
        # The copy is asynchronous: keep a reference until it ends, or the owner may reuse the
        # memory.
        while self._borrowed and self._borrowed[0][0].query():
            self._borrowed.popleft()
        copy, stream = (
            super()._copy_foreign_tensor(borrowed),
            torch.cuda.current_stream(self.device),
        )
        self._borrowed.append((stream.record_event(), borrowed))
        return copy


class SimulatedDevice(Gpu):
    """Numba's CUDA simulator, over tensors in the host's memory."""

    name, device = "cuda", torch.device("cpu")
    block_size, max_threads = 2, 3  # so that a thread has several environments, and one has none

    def bind_kernel(self, body: Any, size: int, *bound_arguments: Any) -> KernelLauncher:
        from numba.cuda import simulator

        launch_kernel = None

        def run_kernel(*call_arguments: Any) -> None:
            nonlocal launch_kernel
            arrays = map_arrays(as_array, bound_arguments + call_arguments)
            if launch_kernel is None:
                launch_kernel = simulator.jit(
                    compiler.make_launch_kernel(bind_kernel(body, 0, 0, *arrays))
                )
            launch_kernel[self.count_blocks(size), self.block_size](
                self.count_threads(size), arrays
            )

        return run_kernel


@cache
def _load_module(body: Any, types: tuple[Any, ...], capability: compiler.Capability) -> Any:
    """Load the kernel's module, which is cached for the lifetime of the process."""
    return ObjectCode.from_cubin(compiler.get_cubin(body, types, capability))


@cache
def _get_torch_dtype(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.empty(0, dtype)).dtype


def _copy_to_host_tensor(array: Array) -> Tensor:
    copy = np.array(array, order="C")
    return torch.from_numpy(copy[..., None].view(np.uint8) if copy.dtype.names else copy)


def open_gpu(name: str) -> Gpu:
    """Return the GPU of this name, or raise an error that says what is missing."""
    if numba.config.ENABLE_CUDASIM:
        return SimulatedDevice()
    count, index = torch.cuda.device_count(), torch.device(name).index
    if not torch.cuda.is_available():
        reason = "finds none" if torch.version.cuda else "was built without CUDA"
        raise validation.SettingError(
            f"device={name!r} needs an NVIDIA GPU. The cuda extra is installed, but PyTorch "
            f"{torch.__version__} {reason}",
            "device",
        )
    if index is not None and index >= count:
        raise validation.SettingError(f"there is no GPU {name!r}: PyTorch finds {count}", "device")
    return CudaDevice(torch.device("cuda", torch.cuda.current_device() if index is None else index))
