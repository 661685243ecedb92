"""Helpers for the CUDA back end's tests, which run in the simulator and on any physical GPU."""

import re
from contextlib import contextmanager

import gymnasium as gym
import numpy as np
import pytest
import torch
from cases import CORRIDOR, ENV_ID, are_identical
from torch.overrides import TorchFunctionMode

from gym_atlas import Problem, RewardMachine

pytest.importorskip("numba_cuda")
# Import before any test enables the simulator, since `numba.cuda` fixes its mode at import.
pytest.importorskip("gym_atlas.cuda.gpu")

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

# With random actions, these end in one step, in a few steps, or rarely.
SHORT_PROBLEMS = [
    Problem(CORRIDOR, RewardMachine.chain(*literals))
    for literals in (["-front_key"], ["front_key"], ["front_key", "carrying_key"], ["front_ball"])
]


def create_cpu_and_cuda_envs(size, **keywords):
    return [gym.make_vec(ENV_ID, size, device=name, **keywords) for name in ("cpu", "cuda")]


def sample_actions(envs, steps, seed=0):
    """Return random actions of shape `(steps, num_envs)` on the device of `envs`."""
    actions = np.random.default_rng(seed).integers(6, size=(steps, envs.num_envs))
    return torch.as_tensor(actions, device=envs.unwrapped.device)


def convert_to_numpy(nested):
    """Copy nested results to NumPy arrays on the host. Every leaf must be a tensor."""
    if isinstance(nested, dict):
        return {key: convert_to_numpy(value) for key, value in nested.items()}
    if isinstance(nested, tuple | list):
        return type(nested)(map(convert_to_numpy, nested))
    return nested.numpy(force=True).copy()


def assert_same_step(expected, result):
    """Compare with the CPU's step, which has final observations only for ended episodes."""
    *outcome, infos = convert_to_numpy(result)
    if "final_obs" in infos:
        final, ended = infos.pop("final_obs"), infos["_final_obs"]
        expected_final = expected[-1].pop("final_obs", None)
        for env in np.flatnonzero(ended):
            is_dict = isinstance(final, dict)
            row = {key: value[env] for key, value in final.items()} if is_dict else final[env]
            assert are_identical(expected_final[env], row)
        if not ended.any():
            infos = {key: value for key, value in infos.items() if "final" not in key}
    assert are_identical(expected, (*outcome, infos))


class _ForbidHostReads(TorchFunctionMode):
    """Raises on operations outside simulated kernels that would synchronize or copy to the host."""

    NAMES = re.compile(
        "item|tolist|numpy|cpu|nonzero|unique|masked_select|tensor|"
        "__(array|bool|int|index|float|iter)__"
    )

    def __init__(self, allowed):
        super().__init__()
        self.allowed = allowed

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        if self.NAMES.fullmatch(name) and args[0] is not self.allowed:
            raise AssertionError(f"{name} would wait for the GPU")
        if name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            assert not any(getattr(index, "dtype", None) is torch.bool for index in indices)
        return function(*args, **kwargs or {})


@contextmanager
def forbid_host_sync(envs):
    """Fail on anything that makes the host wait for the GPU."""
    from gym_atlas.cuda import arguments, gpu

    def raise_on_copy(*_):
        raise AssertionError("a copy to or from the host would wait for the GPU")

    def as_array_unchecked(value):
        with torch._C.DisableTorchFunction():
            return arguments.as_array(value)

    base_env = envs.unwrapped
    with pytest.MonkeyPatch.context() as patch:
        for name in ("copy_to_device", "copy_to_host", "copy_into"):
            patch.setattr(gpu.Gpu, name, raise_on_copy)
        if base_env.device.type == "cpu":
            patch.setattr(gpu, "as_array", as_array_unchecked)
            with _ForbidHostReads(allowed=base_env.engine._has_fault):
                yield
            return
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")
