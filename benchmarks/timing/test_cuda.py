"""The CUDA back end against XLand-MiniGrid, on one GPU: random actions, with resets."""

import itertools
import os

import gymnasium as gym
import pytest
import torch

from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.training.trainer import Trainer, compile_kernels
from gym_atlas.wrappers import Mutation

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")

ATLAS_ENV_ID = "Atlas-MultiRoom-v0"
SIZES = [2**12, 2**16, 2**20]
ROUND_STEPS = gym.spec(ATLAS_ENV_ID).max_episode_steps + 1  # whole episodes, including resets
XLAND_STEPS = 64  # XLand-MiniGrid computes a reset at every step, needed or not

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX shares the GPU with torch


def create_vector_workload(envs):
    """Return a function that steps through the public API, holding each result."""
    device = envs.unwrapped.device
    generator = torch.Generator(device).manual_seed(0)
    batches = torch.randint(6, (251, envs.num_envs), generator=generator, device=device)
    actions = itertools.cycle(batches.unbind())
    envs.reset(seed=0)

    def run_steps():
        for batch in itertools.islice(actions, ROUND_STEPS):
            result = envs.step(batch)
        torch.cuda.synchronize()
        return result

    return run_steps


def create_xland_workload(name, num_envs):
    """Return a function that steps in one compiled loop, as XLand-MiniGrid's users do."""
    import jax
    import xminigrid
    from xminigrid.wrappers import GymAutoResetWrapper

    env, params = xminigrid.make(name)
    env = GymAutoResetWrapper(env)
    keys = jax.random.split(jax.random.key(0), num_envs)
    actions = jax.random.randint(jax.random.key(1), (XLAND_STEPS, num_envs), 0, 6)
    timesteps = jax.jit(jax.vmap(lambda key: env.reset(params, key)))(keys)

    @jax.jit
    def scan_steps(timesteps, actions):
        def step(timesteps, batch):
            timesteps = jax.vmap(lambda *arguments: env.step(params, *arguments))(timesteps, batch)
            return jax.lax.optimization_barrier(timesteps), None  # every step makes observations

        return jax.lax.scan(step, timesteps, actions)[0]

    def run_steps():
        nonlocal timesteps
        timesteps = jax.block_until_ready(scan_steps(timesteps, actions))

    return run_steps


@pytest.mark.parametrize("num_envs", SIZES)
def test_stepping(record_rate, record_metric, benchmark, num_envs):
    workload, name = (
        create_vector_workload(gym.make_vec(ATLAS_ENV_ID, num_envs, device="cuda")),
        f"GPU, {num_envs:,} environments",
    )
    targets = {"against": "XLand", "at_least": 10} if num_envs == SIZES[-1] else {}
    record_rate(name, workload, work=num_envs * ROUND_STEPS, unit="steps/s", rounds=5, **targets)
    if targets and benchmark.stats is not None:
        rates = [num_envs * ROUND_STEPS / seconds for seconds in benchmark.stats.stats.data]
        record_metric(name, rates, "steps/s", at_least=10**9)


@pytest.mark.parametrize("kind", ["features", "Mutation"])
def test_variants(record_rate, kind):
    num_envs, observation = SIZES[1], "features" if kind == "features" else "dict"
    envs = gym.make_vec(ATLAS_ENV_ID, num_envs, device="cuda", observation=observation)
    workload = create_vector_workload(Mutation(envs) if kind == "Mutation" else envs)
    name = f"GPU, {num_envs:,} environments, {kind}"
    record_rate(name, workload, work=num_envs * ROUND_STEPS, unit="steps/s", rounds=3)


def test_training(record_metric):
    config = TrainConfig(device="cuda", envs=2**15)
    trainer = Trainer(config)
    compile_kernels(config)
    rows = [trainer.run_iteration() for _ in range(24)][8:]
    rates = [row["steps_per_second"] for row in rows]
    record_metric(
        f"GPU training, {config.envs:,} environments", rates, "steps/s", at_least=2 * 10**6
    )


@pytest.mark.parametrize("num_envs", SIZES)
@pytest.mark.parametrize("name", ["MiniGrid-Empty-8x8", "MiniGrid-FourRooms"])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_xland(record_rate, name, num_envs):
    pytest.importorskip("xminigrid")
    if pytest.importorskip("jax").default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    torch.cuda.empty_cache()
    workload, name = (
        create_xland_workload(name, num_envs),
        f"XLand's {name}, {num_envs:,} environments",
    )
    record_rate(name, workload, work=num_envs * XLAND_STEPS, unit="steps/s", rounds=3)
