"""Environment throughput in each RL library: the adapter against MiniGrid in its own vector class.

All cases run in one process, with random actions and equal step limits and `num_envs`. Episode ends
are evenly distributed over the steps, as in training, so that nearly every step has a reset.
"""

import itertools
import multiprocessing
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch
from minigrid.wrappers import ImgObsWrapper

from gym_atlas.wrappers import Mutation

# This call fixes the default start method, which importing TorchRL would set to spawn.
multiprocessing.get_start_method()
# The libraries issue these warnings on import and for MiniGrid's spaces.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

ATLAS_ENV_ID, MINIGRID_ENV_ID = "Atlas-MultiRoom-v0", "MiniGrid-MultiRoom-N6-v0"
NUM_ACTIONS, EPISODE_STEPS = 6, 120  # the limit is MiniGrid's
SIZES = (64, 256)


class Library(NamedTuple):
    """The functions that create and step environments in one RL library.

    Attributes:
        adapt: Wraps a native vector environment in the library's adapter.
        vectorise: Builds the library's vector environment from environment factories.
        start: Resets either result, and returns a function that steps it, with resets.
        at_least: The target ratio of the adapter's speed to MiniGrid's.
    """

    adapt: Callable
    vectorise: Callable
    start: Callable
    at_least: int | None = None


def start_array_env(env):
    env.reset()
    return env.step


def start_tensor_env(env):
    env.reset()
    return lambda actions: env.step(torch.from_numpy(actions))


def load_sb3():
    vector_module = pytest.importorskip("stable_baselines3.common.vec_env")
    from gym_atlas.wrappers.adapters.sb3 import AtlasVecEnv

    return Library(AtlasVecEnv, vector_module.DummyVecEnv, start_array_env, at_least=20)


def load_torchrl():
    envs = pytest.importorskip("torchrl.envs")
    from gym_atlas.wrappers.adapters.torchrl import AtlasTorchRLEnv

    def vectorise_envs(env_fns):  # several times as fast as TorchRL's SerialEnv
        vector = gym.vector.SyncVectorEnv(env_fns, autoreset_mode=gym.vector.AutoresetMode.DISABLED)
        return envs.GymWrapper(vector, categorical_action_encoding=True)

    def start_env(env):
        def step(actions):
            latest[0] = env.step_and_maybe_reset(latest[0].set("action", torch.tensor(actions)))[1]

        latest = [env.reset()]
        return step

    return Library(AtlasTorchRLEnv, vectorise_envs, start_env, at_least=20)


def load_tianshou():
    vector_module = pytest.importorskip("tianshou.env")
    from gym_atlas.wrappers.adapters.tianshou import AtlasTianshouEnv

    def start_env(env):
        def step(actions):
            _, _, terminated, truncated, _ = env.step(actions)
            if len(ended := np.flatnonzero(terminated | truncated)):
                env.reset(ended)

        env.reset()
        return step

    return Library(AtlasTianshouEnv, vector_module.DummyVectorEnv, start_env)


def load_skrl():
    wrappers = pytest.importorskip("skrl.envs.wrappers.torch")
    from skrl.agents.torch.ppo import PPO

    from gym_atlas.wrappers.adapters.skrl import AtlasSkrlEnv

    return Library(
        lambda envs: AtlasSkrlEnv(envs, PPO(models={}, cfg={"time_limit_bootstrap": True})),
        lambda env_fns: wrappers.wrap_env(gym.vector.SyncVectorEnv(env_fns), "gymnasium", False),
        start_tensor_env,
    )


def load_pufferlib():
    vector_module = pytest.importorskip("pufferlib.vector")
    from gym_atlas.wrappers.adapters.pufferlib import AtlasPufferEnv

    def vectorise_envs(env_fns):
        def make_emulated_env(buf=None, seed=None):
            return vector_module.GymnasiumPufferEnv(env_creator=env_fns[0], buf=buf)

        return vector_module.make(make_emulated_env, backend="Serial", num_envs=len(env_fns))

    return Library(AtlasPufferEnv, vectorise_envs, start_array_env)


def load_numpy_to_torch():
    pytest.importorskip("array_api_compat")
    convert = gym.wrappers.vector.NumpyToTorch
    return Library(
        convert, lambda env_fns: convert(gym.vector.SyncVectorEnv(env_fns)), start_tensor_env
    )


LIBRARIES = {
    "SB3": load_sb3,
    "TorchRL": load_torchrl,
    "Tianshou": load_tianshou,
    "skrl": load_skrl,
    "PufferLib": load_pufferlib,
    "NumpyToTorch": load_numpy_to_torch,
}


@pytest.fixture(params=LIBRARIES)
def name(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # PufferLib creates a symlink in the working directory
    return request.param


def get_minigrid_row_name(name, num_envs):
    return f"MiniGrid in {name}, {num_envs} environments"


def create_random_workload(step, num_envs, steps):
    actions = itertools.cycle(np.random.default_rng(0).integers(NUM_ACTIONS, size=(251, num_envs)))

    def run_steps():
        for batch in itertools.islice(actions, steps):
            result = step(batch)
        return result

    return run_steps


@pytest.mark.parametrize("num_envs", SIZES)
def test_minigrid(record_rate, name, num_envs):
    def make_env():
        sub_envs.append(gym.make(MINIGRID_ENV_ID))
        return ImgObsWrapper(sub_envs[-1])  # no library takes the mission's text

    library, sub_envs, steps = LIBRARIES[name](), [], 4096 // num_envs
    step = library.start(library.vectorise([make_env] * num_envs))
    for index, sub_env in enumerate(sub_envs):
        sub_env.unwrapped.step_count = index * EPISODE_STEPS // num_envs
    run_steps = create_random_workload(step, num_envs, steps)
    record_rate(
        get_minigrid_row_name(name, num_envs),
        run_steps,
        work=num_envs * steps,
        unit="steps/s",
        rounds=7,
    )


@pytest.mark.parametrize("num_envs", SIZES)
@pytest.mark.parametrize("case", ["dict", "features", "features, Mutation"])
def test_adapter(record_rate, name, case, num_envs):
    if (name, case) == ("PufferLib", "dict"):
        pytest.skip("PufferLib takes one Box")
    library, observation = LIBRARIES[name](), case.split(",")[0]
    envs = gym.make_vec(
        ATLAS_ENV_ID, num_envs, observation=observation, max_episode_steps=EPISODE_STEPS
    )
    envs = Mutation(envs) if "Mutation" in case else envs
    step = library.start(library.adapt(envs))

    envs.reset(seed=0)
    reset_steps = np.arange(num_envs) * EPISODE_STEPS // num_envs
    for step_index in range(6 * EPISODE_STEPS):  # past the curriculum's warm-up
        _, _, terminated, truncated, _ = envs.step(envs.action_space.sample())
        envs.reset(options={"reset_mask": terminated | truncated | (reset_steps == step_index)})

    target = {"against": get_minigrid_row_name(name, num_envs)}
    if "Mutation" not in case:  # MiniGrid has no curriculum here
        target["at_least"] = library.at_least
    run_steps, row = (
        create_random_workload(step, num_envs, EPISODE_STEPS),
        f"{name}, {num_envs} environments, {case}",
    )
    record_rate(row, run_steps, work=num_envs * EPISODE_STEPS, unit="steps/s", rounds=7, **target)
