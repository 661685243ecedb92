"""The environments against EnvPool and MiniGrid: public `step`, defaults, random actions."""

import itertools
import os
import subprocess
import sys
import time
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest

from gym_atlas.envs.config import EnvConfig
from gym_atlas.problems.sampler import SAMPLERS

ATLAS_ENV_ID, MINIGRID_ENV_ID = "Atlas-MultiRoom-v0", "MiniGrid-MultiRoom-N6-v0"
NUM_ACTIONS = 6
EPISODE_STEPS = gym.spec(ATLAS_ENV_ID).max_episode_steps

# A round spans whole episodes, so that it includes resets at their true frequency. Most random
# episodes reach the step limit, and so end together.
ROUND_STEPS = EPISODE_STEPS + 1


def create_vector_workload(envs, num_envs, steps=ROUND_STEPS):
    """Return a function that takes `steps` random steps, holding each result as a trainer does."""
    # Too many action batches for the branch predictor to learn, and few enough to keep in memory.
    batches = np.random.default_rng(0).integers(NUM_ACTIONS, size=(251, num_envs))
    actions = itertools.cycle(list(batches))

    def run_workload():
        for batch in itertools.islice(actions, steps):
            result = envs.step(batch)
        return result

    return run_workload


def create_single_workload(env, steps):
    actions = np.random.default_rng(0).integers(NUM_ACTIONS, size=steps).tolist()
    env.reset(seed=0)

    def run_workload():
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()

    return run_workload


@pytest.mark.parametrize("num_envs", [64, 256, 1024, 4096])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_envpool(record_rate, num_envs):
    envpool = pytest.importorskip("envpool")
    envs = envpool.make_gymnasium(MINIGRID_ENV_ID, num_envs=num_envs, num_threads=2, seed=0)
    envs.reset()
    steps = envs.config["max_episode_steps"] + 1
    name, run_workload = (
        f"EnvPool, {num_envs:,} environments",
        create_vector_workload(envs, num_envs, steps),
    )
    record_rate(
        name, run_workload, work=num_envs * steps, unit="steps/s", rounds=3 if num_envs > 256 else 9
    )


def test_minigrid(record_rate):
    steps = 5000
    record_rate(
        "MiniGrid",
        create_single_workload(gym.make(f"minigrid:{MINIGRID_ENV_ID}"), steps),
        work=steps,
        unit="steps/s",
    )


def test_plain_loop(record_rate):
    steps = 50_000
    run_workload = create_single_workload(gym.make(ATLAS_ENV_ID), steps)
    record_rate(
        "a plain gym.make loop",
        run_workload,
        work=steps,
        unit="steps/s",
        against="MiniGrid",
        at_least=10,
    )


VECTOR_CASES = [
    ("64 environments", 64, {}, "EnvPool", 30),
    ("1,024 environments", 1024, {}, "EnvPool", 50),
    ("4,096 environments", 4096, {}, "EnvPool", 50),
    ("65,536 environments", 65_536, {}, "4,096 environments", 0.5),
    ("features, 1,024 environments", 1024, {"observation": "features"}, "EnvPool", 10),
    ("features, 4,096 environments", 4096, {"observation": "features"}, "EnvPool", 10),
    ("two threads, 4,096 environments", 4096, {"num_threads": 2}, "EnvPool", 100),
]


@pytest.mark.parametrize("case", VECTOR_CASES, ids=lambda case: case[0])
def test_vector(record_rate, case):
    name, num_envs, keywords, baseline, min_ratio = case
    envs = gym.make_vec(ATLAS_ENV_ID, num_envs, **keywords)
    envs.reset(seed=0)
    steps = ROUND_STEPS * max(1, 1024 // num_envs)
    run_workload, rounds = (
        create_vector_workload(envs, num_envs, steps),
        3 if num_envs > 4096 else 9,
    )
    work = num_envs * steps
    record_rate(
        name,
        run_workload,
        work=work,
        unit="steps/s",
        rounds=rounds,
        against=baseline,
        at_least=min_ratio,
    )


def test_caves(record_rate):
    num_envs = 1024
    envs = gym.make_vec("Atlas-Cave-v0", num_envs)
    envs.reset(seed=0)
    run_workload, work = create_vector_workload(envs, num_envs), num_envs * ROUND_STEPS
    record_rate("caves, 1,024 environments", run_workload, work=work, unit="steps/s", rounds=9)


def test_memory(record_metric):
    """Measure peak allocation across an autoreset, including the outputs that the loop retains."""
    num_envs = 65_536
    actions = np.zeros(num_envs, np.int64)

    def run_steps(size):
        envs = gym.make_vec(ATLAS_ENV_ID, size, max_episode_steps=3)
        result = envs.reset(seed=0)
        for _ in range(8):
            result = envs.step(actions[:size])
        return result

    run_steps(1)  # loads the kernels
    tracemalloc.start()
    try:
        run_steps(num_envs)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    record_metric("memory, 65,536 environments", [peak / num_envs], "bytes each", at_most=2048)


@pytest.mark.parametrize("task_kind", ["sequential", "dag"])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_sampling(record_rate, sampler, task_kind):
    engine = EnvConfig(sampler=sampler, task_kind=task_kind).make_engine(16_384)

    def run_workload():
        engine.source.fill_batch(engine.problems, engine.env_indices, engine.streams)

    name = f"sampling, {sampler}, {task_kind}"
    record_rate(name, run_workload, work=engine.size, unit="problems/s", at_least=300_000)


@pytest.mark.parametrize("make", ["make(ID)", "make_vec(ID, 64)"])
def test_start_up(record_metric, tmp_path, make):
    script = (
        f"import gymnasium as gym; ID = 'gym_atlas:{ATLAS_ENV_ID}'; env = gym.{make}; "
        "env.reset(); env.step(env.action_space.sample())"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}

    def measure_seconds():
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        return time.perf_counter() - start

    name = f"import to first step, {make.partition('(')[0]}"
    record_metric(f"{name}, cold", [measure_seconds()], "s", at_most=30)
    record_metric(f"{name}, cached", [measure_seconds() for _ in range(3)], "s", at_most=1.5)
