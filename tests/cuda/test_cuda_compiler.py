"""Every GPU kernel compiles for an H100, and declares the parameters that a launch passes."""

import ctypes
import re
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import numba
import numpy as np
import pytest
import torch
from cases import ENV_ID
from gpu_cases import SHORT_PROBLEMS

from gym_atlas.baselines.memory import cuda_visit_memory, visit_memory
from gym_atlas.baselines.memory.grid_map import route_features
from gym_atlas.cuda import arguments, compiler, gpu, kernels

H100 = 9, 0
MAX_PARAMETER_BYTES = 4096
KERNEL_BODIES = {
    name: body
    for module in (kernels, visit_memory, route_features)
    for name, body in vars(module).items()
    if getattr(getattr(body, "py_func", None), "__module__", None) == module.__name__
    and not name.startswith("_")
}


@pytest.fixture(scope="module")
def launches():
    """Record the arguments that the back end passes to each kernel, without running any."""
    recorded = {}

    def record_launches(self, body, size, *bound_arguments):
        return lambda *call_arguments: recorded.setdefault(body, []).append(
            (size, bound_arguments + call_arguments)
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numba.config, "ENABLE_CUDASIM", True)
        patch.setattr(gpu.SimulatedDevice, "bind_kernel", record_launches)
        for keywords in ({"observation": "features"}, {"problems": SHORT_PROBLEMS}):
            envs = gym.make_vec(ENV_ID, 4, device="cuda", **keywords)
            envs.reset(options={"problem": SHORT_PROBLEMS[0]})
            envs.step(actions := torch.zeros(4, dtype=torch.int64))
        gym.make_vec(ENV_ID, 4, device="cuda", caves="random").reset()
        envs.engine.measure_outcomes(envs.gpu.create_empty((4, 4), np.float64))
        memory = cuda_visit_memory.CudaVisitMemory(
            4, 5, envs.gpu, route_features.NUM_ROUTE_FEATURES
        )
        observations = {key: tensor.zero_() for key, tensor in envs.reset()[0].items()}
        memory_outputs = memory.record_observation(observations, actions > 0)
        route_features.GridMap(4, envs.gpu).add_route_features(
            observations, memory.view, *memory_outputs
        )
        memory.record_actions(actions)
    return recorded


@pytest.fixture(autouse=True)
def mock_h100_device(monkeypatch):
    """numba-cuda queries the current GPU when it compiles callees, whatever the kernel's target."""
    device = SimpleNamespace(compute_capability=H100)
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)


@pytest.mark.parametrize("name", KERNEL_BODIES)
def test_a_kernel_compiles(launches, name):
    calls = launches[KERNEL_BODIES[name]]
    (signature,) = set(map(arguments.infer_signature, calls))
    ptx = compiler.compile_ptx(KERNEL_BODIES[name], signature, H100)
    assert ".target sm_90" in ptx
    assert compiler.assemble_ptx(ptx, H100).startswith(b"\x7fELF")

    declared = re.findall(rf"\.param \.(\w+) {compiler.ENTRY_POINT}_param_\d+", ptx)
    ptx_types = {bool: "u8", int: "u64", ctypes.c_int64: "u64", ctypes.c_double: "f64"}
    assert declared == [
        ptx_types[type(parameter)] for parameter in arguments.flatten_arguments(calls[0])
    ]
    assert 8 * len(declared) <= MAX_PARAMETER_BYTES

    # The assembler may fuse a multiplication without an explicit rounding mode. `pow` serves only
    # huge exponents, which never occur, and the agent's auxiliary features need not be exact.
    kernel_ptx = re.sub(r"__internal_accurate_pow\([^;{]*\{.*?\n\}\n", "", ptx, flags=re.DOTALL)
    if name not in ("record_observations", "update_grid_maps"):
        assert not re.findall(r"\b(?:fma\.|mad\.r|mul\.f)\S*", kernel_ptx)


@pytest.mark.parametrize("shape", [(5,), (5, 2), (4, 3, 2), (2, 5, 5, 3)])
def test_an_array_is_passed_as_numba_cuda_would_pass_it(shape):
    from cuda.core.utils import StridedMemoryView
    from numba.cuda.dispatcher import _Kernel

    array, expected = np.zeros(shape, np.int16), []
    view = StridedMemoryView.from_array_interface(array)
    _Kernel._prepare_args(
        SimpleNamespace(extensions=[]), numba.typeof(array), view, 0, [], expected
    )
    assert arguments.flatten_arguments(torch.from_numpy(array)) == expected
    as_bytes = torch.from_numpy(array[..., None].view(np.uint8))
    assert (
        arguments.flatten_arguments(arguments.RecordTensor(as_bytes, np.dtype("u1,u1"))) == expected
    )


def test_cubin_is_cached_on_disk_per_compute_capability(launches, tmp_path, monkeypatch):
    body = kernels.measure_ended_episodes
    monkeypatch.setattr(body._cache, "_cache_path", str(tmp_path))
    signature = arguments.infer_signature(launches[body][0])
    code = compiler.get_cubin(body, signature, H100)
    assert compiler.get_cubin(body, signature, (8, 0)) != code
    monkeypatch.delattr(compiler, "compile_ptx")
    assert compiler.get_cubin(body, signature, H100) == code


def test_numba_cuda_loads_without_the_alias_that_numpy_2_5_removed():
    program = """
import numpy
vars(numpy).pop("row_stack", None)
import gym_atlas.cuda.compiler, numba.cuda.np.arrayobj
"""
    subprocess.run([sys.executable, "-c", program], check=True)
