"""Regressions reported for similar environments: imports, workers and Stable-Baselines3."""

import os
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from cases import ENV_ID, ROOM_ENV_IDS, are_identical, run_python

from gym_atlas.engine import cpu


def test_import_compiles_no_kernel_and_core_needs_no_extra(tmp_path):
    script = """
        import sys
        from numba.core import event

        with event.install_recorder("numba:compile") as compiler:
            import gym_atlas
        print(len(compiler.buffer), *{"torch", "pygame", "minigrid", "lark"} & sys.modules.keys())
    """
    assert run_python(script, env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}) == "0"

    script = """
        import sys

        for extra in ("torch", "tyro", "tqdm", "safetensors", "matplotlib", "scipy"):
            sys.modules[extra] = None
        import gymnasium as gym

        for make in (gym.make, gym.make_vec):
            env = make("gym_atlas:Atlas-OneRoom-v0", render_mode="rgb_array")
            env.reset(seed=0)
            env.step(env.action_space.sample())
            env.render()
        print(*{"gym_atlas.wrappers", "gym_atlas.baselines"} & sys.modules.keys())
    """
    assert run_python(script) == ""


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint64", ">i8"])
def test_action_dtype_causes_no_recompilation(dtype):
    def run_steps(convert):
        env, envs = gym.make(ENV_ID), gym.make_vec(ENV_ID, 4)
        env.reset(seed=0), envs.reset(seed=0)
        columns = convert(np.random.default_rng(0).integers(6, size=(4, 20)))
        columns.flags.writeable = False
        return [(env.step(actions[0]), envs.step(actions)) for actions in columns.T]

    assert are_identical(run_steps(partial(np.array, dtype=dtype)), run_steps(np.asarray))
    assert len(cpu.step_single_env.signatures) == len(cpu.step_all.signatures) == 1


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_async_vector_env_matches_sync_vector_env(method):
    """The parent steps first, so that forked workers inherit kernels that have run."""
    script = """
        import sys
        import gymnasium as gym
        from cases import ENV_ID, are_identical, run_random_steps

        runs = []
        for mode, options in [("sync", {}), ("async", {"context": sys.argv[1]})]:
            envs = gym.make_vec(ENV_ID, 2, mode, options, max_episode_steps=7)
            runs.append([envs.reset(seed=0), *run_random_steps(envs, 20), envs.get_attr("problem")])
            envs.close()
        print(are_identical(*runs))
    """
    assert run_python(script, method) == "True"


def test_stable_baselines_workers_step():
    pytest.importorskip("stable_baselines3")
    script = """
        import gymnasium as gym, numpy as np
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.vec_env import SubprocVecEnv

        ID = "gym_atlas:Atlas-MultiRoom-v0"
        env = gym.make(ID)
        env.reset(seed=3)
        expected = env.step(1)[0]["image"]
        for method in ("fork", "forkserver", "spawn"):
            options = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": method}}
            envs = make_vec_env(ID, 1, seed=3, **options)
            envs.reset()
            print(np.array_equal(envs.step([1])[0]["image"][0], expected))
            envs.close()
    """
    assert run_python(script).split() == ["True"] * 3


@pytest.mark.parametrize("observation", ["dict", "features"])
@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("env_id", ROOM_ENV_IDS)
def test_stable_baselines_trains_without_a_wrapper(env_id, recurrent, observation):
    contrib = pytest.importorskip("sb3_contrib")
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.preprocessing import is_image_space

    env = gym.make(env_id, observation=observation, max_episode_steps=10)
    space = env.observation_space
    assert not any(map(is_image_space, space.values() if observation == "dict" else [space]))
    policy = ("MultiInput" if observation == "dict" else "Mlp") + "Lstm" * recurrent + "Policy"
    algorithm = contrib.RecurrentPPO if recurrent else PPO

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)  # multithreading is far slower under CPU contention
    try:
        model = algorithm(policy, env, n_steps=32, batch_size=32, n_epochs=1, seed=0, device="cpu")
        initial_parameters = model.policy.parameters_to_vector().copy()
        trained_parameters = model.learn(32).policy.parameters_to_vector()
    finally:
        torch.set_num_threads(thread_count)
    assert (
        np.isfinite(trained_parameters).all() and (trained_parameters != initial_parameters).any()
    )


def test_separate_environments_have_equal_builtin_spaces():
    first_space, second_space = (
        gym.make(env_id).observation_space for env_id in (ENV_ID, "Atlas-OneRoom-v0")
    )
    assert first_space == second_space
    assert {type(subspace) for subspace in first_space.values()} == {
        gym.spaces.Box,
        gym.spaces.Discrete,
    }
