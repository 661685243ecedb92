"""The vector environment on a GPU, against the CPU's."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch
from cases import ENV_ID, FETCH, FETCH_PLAN, are_identical
from gpu_cases import (
    NEEDS_GPU,
    SHORT_PROBLEMS,
    assert_same_step,
    convert_to_numpy,
    create_cpu_and_cuda_envs,
    forbid_host_sync,
    sample_actions,
)
from recorded_traces import format_rows, read_traces

from gym_atlas import Level, Problem, RewardMachine, load_problems
from gym_atlas.utils.extras import MissingExtraError

pytestmark = pytest.mark.filterwarnings("ignore:Synchronization debug mode is a prototype")

MODES = ["next_step", "same_step", "disabled"]
SETTINGS = {
    "default": {},
    "independent": {"sampler": "independent", "task_kind": "dag", "reward": "edge"},
    "level": {"sampler": "level", "task_kind": "mixed", "view_size": 7, "rooms": (1, 9)},
    "task": {"sampler": "task", "task_length": (2, 8), "task_kind": "dag", "reward": "potential"},
    "crowded": {"rooms": 1, "objects": 20, "reward": "potential", "observation": "features"},
    "pool": {"problems": SHORT_PROBLEMS, "reward": "edge", "edge_bonus": 0.1, "view_size": 3},
}


def compare_steps(cpu, gpu, steps):
    """Assert equal steps, resetting by mask if autoreset is off. Return the episode count."""
    endings = 0
    for actions in sample_actions(gpu, steps):
        expected, result = cpu.step(convert_to_numpy(actions)), gpu.step(actions)
        assert_same_step(expected, result)
        ended = result[2] | result[3]
        endings += int(ended.sum())
        if cpu.autoreset_mode.name == "DISABLED" and ended.any():
            expected_reset = cpu.reset(options={"reset_mask": convert_to_numpy(ended)})
            assert are_identical(
                expected_reset, convert_to_numpy(gpu.reset(options={"reset_mask": ended}))
            )
    return endings


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", SETTINGS)
def test_equal_seeds_match_the_cpu(size, mode, name):
    cpu, gpu = create_cpu_and_cuda_envs(
        size, autoreset_mode=mode, max_episode_steps=12, **SETTINGS[name]
    )
    assert are_identical(cpu.reset(seed=2**63 - 3), convert_to_numpy(gpu.reset(seed=2**63 - 3)))
    assert compare_steps(cpu, gpu, 40) >= 3 * size
    assert (gpu.problems, gpu.labels()) == (cpu.problems, cpu.labels())
    assert gpu.observation_space == cpu.observation_space


def test_branches_and_dead_states_match_the_cpu(size):
    settings = {"end_on_dead_state": True, "observation": "features", "reward": "potential"}
    cpu, gpu = create_cpu_and_cuda_envs(
        size, problems=load_problems("challenge"), max_episode_steps=30, **settings
    )
    assert are_identical(cpu.reset(seed=0), convert_to_numpy(gpu.reset(seed=0)))
    assert compare_steps(cpu, gpu, 100)


def test_reset_options_match_the_cpu(size):
    cpu, gpu = create_cpu_and_cuda_envs(size, max_episode_steps=3)
    mask = np.arange(size) % 3 == 0
    for arguments in [
        {"seed": 5},
        {"options": {"problem": FETCH}},
        {"seed": [None, 7] * (size // 2), "options": {"reset_mask": mask}},
        {"options": {"reset_mask": ~mask, "problems": SHORT_PROBLEMS * (size // 4)}},
        {"options": {"reset_mask": np.zeros_like(mask)}},
    ]:
        assert are_identical(cpu.reset(**arguments), convert_to_numpy(gpu.reset(**arguments)))
        compare_steps(cpu, gpu, 3)


def test_recorded_traces_are_reproduced(size, atlas_data):
    traces = read_traces(atlas_data)
    problems = [
        Problem(Level.from_yaml(trace["level"]), RewardMachine.from_yaml(trace["task"]))
        for trace in traces
    ]
    envs = gym.make_vec(ENV_ID, len(traces), problems=problems, device="cuda")
    observations, _ = convert_to_numpy(envs.reset(options={"problems": problems}))
    rewards = np.zeros(len(traces))
    for step in range(max(len(trace["steps"]) for trace in traces)):
        active_traces = {
            env: trace for env, trace in enumerate(traces) if step < len(trace["steps"])
        }
        if step:
            actions = np.zeros(len(traces), np.int64)
            actions[list(active_traces)] = [
                trace["actions"][step - 1] for trace in active_traces.values()
            ]
            observations, rewards, *_ = convert_to_numpy(envs.step(actions))
        for env, trace in active_traces.items():
            expected, location = trace["steps"][step], f"{trace['name']}, step {step}"
            assert format_rows(observations["image"][env]) == expected["view"], location
            assert rewards[env] == expected["reward"], location
            assert (observations["rm_state"][env] == 1) == expected["accepted"], location


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["crowded", "pool"])
def test_step_does_not_synchronize(size, mode, name):
    settings = SETTINGS[name] | {"problems": [FETCH] if name == "pool" else None}
    limit = None if mode == "disabled" else 2
    envs = gym.make_vec(
        ENV_ID, size, device="cuda", autoreset_mode=mode, max_episode_steps=limit, **settings
    )
    envs.reset(seed=0)
    actions = sample_actions(envs, 1)[0]
    with forbid_host_sync(envs):
        for _ in range(1 if mode == "disabled" else 4):
            result = envs.step(actions)
        with pytest.raises((AssertionError, RuntimeError), match=r"wait|synchroniz"):
            result[1].sum().item()


@pytest.mark.parametrize("invalid", [-1, 6, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("call", ["synchronize", "reset", "labels", "close", "step"])
def test_invalid_action_is_applied_as_0_and_reported_once(size, invalid, call):
    cpu, gpu = create_cpu_and_cuda_envs(size)
    cpu.reset(seed=0), gpu.reset(seed=0)
    actions = sample_actions(gpu, 1)[0]
    actions[[3, 5]] = 0
    expected = cpu.step(convert_to_numpy(actions))
    actions[[3, 5]] = invalid
    assert_same_step(expected, gpu.step(actions))
    with pytest.raises(ValueError, match=f"got {invalid} for environment 3 in an earlier step"):
        getattr(gpu, call)(*[actions] * (call == "step"))
    compare_steps(cpu, gpu, 2)
    gpu.synchronize()


def test_stepping_past_the_end_without_autoreset_is_reported(size):
    envs = gym.make_vec(ENV_ID, size, device="cuda", autoreset_mode="disabled", problems=[FETCH])
    envs.reset(seed=0)
    for action in [*FETCH_PLAN, 0]:
        envs.synchronize()
        envs.step([0, action] + [0] * (size - 2))
    with pytest.raises(gym.error.ResetNeeded, match="environment 1 was stepped after"):
        envs.synchronize()


def test_actions_of_any_library_and_integer_type(size):
    cpu, gpu = create_cpu_and_cuda_envs(size)
    cpu.reset(seed=0), gpu.reset(seed=0)
    actions = sample_actions(gpu, 2)
    strided, array = actions.T.contiguous()[:, 0], convert_to_numpy(actions[0])

    class DLPackArray:
        __dlpack__, __dlpack_device__ = strided.__dlpack__, strided.__dlpack_device__

    array.flags.writeable = False
    for argument in [
        strided,
        strided.to(torch.uint8),
        strided.cpu(),
        DLPackArray(),
        array,
        list(array),
    ]:
        assert_same_step(cpu.step(array), gpu.step(argument))


def test_malformed_actions_raise_immediately(size):
    envs = gym.make_vec(ENV_ID, size, device="cuda")
    valid = sample_actions(envs, 1)[0]
    with pytest.raises(gym.error.ResetNeeded):
        envs.step(valid)
    envs.reset(seed=0)
    for invalid in [
        valid[1:],
        valid[None],
        valid.float(),
        valid > 0,
        None,
        0,
        ["left"] * size,
        [[0], 1],
    ]:
        with pytest.raises(ValueError, match="actions must"):
            envs.step(invalid)


@pytest.mark.parametrize("observation", ["dict", "features"])
def test_results_are_overwritten_only_with_copy_false(size, observation):
    settings = {
        "problems": SHORT_PROBLEMS,
        "observation": observation,
        "autoreset_mode": "same_step",
    }
    copying, reusing = (
        gym.make_vec(ENV_ID, size, device="cuda", copy=flag, **settings) for flag in (True, False)
    )
    copying.reset(seed=0), reusing.reset(seed=0)
    results, copies, addresses = [], [], set()
    for actions in sample_actions(copying, 6):
        results.append(copying.step(actions))
        result = reusing.step(actions)
        copies.append(convert_to_numpy(result))
        addresses.add((result[0]["image"] if observation == "dict" else result[0]).data_ptr())
    assert are_identical(convert_to_numpy(results), copies) and len(addresses) == 1


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda envs: pickle.loads(pickle.dumps(envs))])
def test_copy_resumes_identically(size, clone):
    cpu, gpu = create_cpu_and_cuda_envs(size, problems=SHORT_PROBLEMS, max_episode_steps=4)
    assert are_identical(cpu.reset(seed=0), convert_to_numpy(clone(gpu).reset(seed=0)))
    gpu.reset(seed=0)
    compare_steps(cpu, gpu, 4)
    compare_steps(cpu, clone(gpu), 9)


def test_rendering_matches_the_cpu(size):
    cpu, gpu = create_cpu_and_cuda_envs(4, render_mode="ansi")
    cpu.reset(seed=0), gpu.reset(seed=0)
    compare_steps(cpu, gpu, 5)
    assert gpu.render() == cpu.render()


def test_solvable_only_requires_fixed_problems(size):
    with pytest.raises(ValueError, match="needs device='cpu'"):
        gym.make_vec(ENV_ID, size, device="cuda", solvable_only=True)


def test_missing_extra_raises(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    with pytest.raises(MissingExtraError, match=r"needs numba_cuda: pip install '\.\[cuda\]'"):
        gym.make_vec(ENV_ID, device="cuda")


@pytest.mark.parametrize(("build", "reason"), [(None, "built without CUDA"), ("13", "finds none")])
def test_missing_gpu_raises(monkeypatch, build, reason):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    with pytest.raises(ValueError, match=f"needs an NVIDIA GPU.*{reason}"):
        gym.make_vec(ENV_ID, device=torch.device("cuda:0"))


@NEEDS_GPU
class TestOnHardware:
    def test_more_environments_than_threads(self):
        cpu, gpu = create_cpu_and_cuda_envs(300_001, max_episode_steps=3)
        assert are_identical(cpu.reset(seed=0), convert_to_numpy(gpu.reset(seed=0)))
        compare_steps(cpu, gpu, 5)

    def test_step_is_enqueued_on_the_current_stream(self):
        cpu, gpu = create_cpu_and_cuda_envs(1000)
        cpu.reset(seed=0), gpu.reset(seed=0)
        compare_steps(cpu, gpu, 1)
        actions = torch.zeros(1000, dtype=torch.int64, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            actions.fill_(0)  # loading a kernel can wait for the GPU
            torch.cuda._sleep(10**9)
            result = gpu.step(actions.fill_(1))
            assert not stream.query()
            assert_same_step(cpu.step(np.ones(1000, np.int64)), result)

    def test_another_thread_can_step(self):
        cpu, gpu = create_cpu_and_cuda_envs(100)
        cpu.reset(seed=0), gpu.reset(seed=0)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(compare_steps, cpu, gpu, 3).result()

    @pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
    @pytest.mark.filterwarnings("ignore::DeprecationWarning")
    def test_dlpack_import_and_export(self, name, monkeypatch):
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        library = pytest.importorskip(name)
        if library.zeros(1).__dlpack_device__()[0] != torch.utils.dlpack.DLDeviceType.kDLCUDA:
            pytest.skip(f"{name} has no GPU")
        cpu, gpu = create_cpu_and_cuda_envs(100)
        cpu.reset(seed=0), gpu.reset(seed=0)
        image = library.from_dlpack(gpu.step(library.arange(100) % 6)[0]["image"])
        assert image.tolist() == cpu.step(np.arange(100) % 6)[0]["image"].tolist()

    def test_nonexistent_gpu_raises(self):
        with pytest.raises(ValueError, match="there is no GPU 'cuda:99'"):
            gym.make_vec(ENV_ID, device="cuda:99")
