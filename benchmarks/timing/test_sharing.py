"""A curriculum shared by subprocess workers or RLlib runners, against MiniGrid and Syllabus-RL.

A round trip is one single-step CartPole episode, whose cost is almost entirely the curriculum's.
"""

import multiprocessing
import signal
from contextlib import closing

import gymnasium as gym
import pytest
from minigrid.wrappers import ImgObsWrapper
from test_environments import ATLAS_ENV_ID, MINIGRID_ENV_ID, ROUND_STEPS, create_vector_workload

from gym_atlas.wrappers import CurriculumWrapper, SeedSpace, SharedCurriculum
from gym_atlas.wrappers.curricula import ACCEL, PLR

pytestmark = pytest.mark.filterwarnings("ignore")

NUM_WORKERS, RUNNER_ENVS, NUM_SEEDS, ROUND_TRIP_COUNT = 2, 64, 4000, 100
FORK = multiprocessing.get_context("fork")


def make_minigrid_env():
    return gym.wrappers.FlattenObservation(ImgObsWrapper(gym.make(MINIGRID_ENV_ID)))


def make_one_step_env():
    return gym.make("CartPole-v1", max_episode_steps=1)


def run_round_trips(env):
    for _ in range(ROUND_TRIP_COUNT):
        env.reset()
        env.step(0)


def time_worker_round_trips(record_rate, name, make_env, **target):
    parent_pipe, child_pipe = FORK.Pipe()

    def run_worker():
        env = make_env()
        while child_pipe.recv():
            child_pipe.send(run_round_trips(env))

    worker = FORK.Process(target=run_worker)
    worker.start()
    child_pipe.close()
    try:
        record_rate(
            name,
            lambda: parent_pipe.send(True) or parent_pipe.recv(),
            work=ROUND_TRIP_COUNT,
            unit="episodes/s",
            **target,
        )
    finally:
        worker.kill()
        worker.join()


def test_syllabus_round_trips(record_rate):
    """Measure Syllabus-RL's cheapest curriculum, which needs no per-step updates."""
    core = pytest.importorskip("syllabus.core")
    from syllabus.curricula import DomainRandomization
    from syllabus.task_space import DiscreteTaskSpace

    class SeedTaskWrapper(gym.Wrapper):
        def reset(self, new_task):
            return self.env.reset(seed=int(new_task))

    space, sigint_handler = DiscreteTaskSpace(NUM_SEEDS), signal.getsignal(signal.SIGINT)
    synced = core.make_multiprocessing_curriculum(DomainRandomization(space))
    signal.signal(signal.SIGINT, sigint_handler)

    def make_env():
        return core.GymnasiumSyncWrapper(
            SeedTaskWrapper(make_one_step_env()), space, synced.components
        )

    try:
        time_worker_round_trips(record_rate, "Syllabus-RL trips", make_env, rounds=3)
    finally:
        synced.stop()


def test_shared_curriculum_round_trips(record_rate):
    with SharedCurriculum(PLR(SeedSpace(NUM_SEEDS), seed=0)) as shared:
        time_worker_round_trips(
            record_rate,
            "SharedCurriculum trips",
            lambda: CurriculumWrapper(make_one_step_env(), shared),
            against="Syllabus-RL trips",
        )


@pytest.mark.parametrize("kind", ["MiniGrid", "bare", "shared ACCEL"])
@pytest.mark.parametrize("library", ["AsyncVectorEnv", "SubprocVecEnv"])
def test_workers(record_rate, library, kind):
    with SharedCurriculum(ACCEL(seed=0, warm_up=16)) as shared:

        def make_env():
            if kind == "MiniGrid":
                return make_minigrid_env()
            env = gym.make(ATLAS_ENV_ID, observation="features")
            return env if kind == "bare" else CurriculumWrapper(env, shared)

        if library == "AsyncVectorEnv":
            envs = gym.vector.AsyncVectorEnv([make_env] * NUM_WORKERS, context="fork")
        else:
            vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
            envs = vec_env.SubprocVecEnv([make_env] * NUM_WORKERS, "fork")
        with closing(envs):
            envs.reset()
            steps = 4 * ROUND_STEPS
            target = {} if kind == "MiniGrid" else {"against": f"{library}, MiniGrid"}
            run = create_vector_workload(envs, NUM_WORKERS, steps)
            record_rate(
                f"{library}, {kind}", run, work=NUM_WORKERS * steps, unit="steps/s", **target
            )


@pytest.fixture(scope="module")
def rllib():
    pytest.importorskip("ray")
    from gym_atlas.wrappers.adapters import rllib

    with rllib.local_ray(num_cpus=1):
        yield rllib


def test_ray_round_trips(record_rate, rllib):
    with rllib.RayCurriculum(PLR(SeedSpace(NUM_SEEDS), seed=0)) as shared:
        env, target = (
            CurriculumWrapper(make_one_step_env(), shared),
            {"against": "Syllabus-RL trips"},
        )
        record_rate(
            "RayCurriculum trips",
            lambda: run_round_trips(env),
            work=ROUND_TRIP_COUNT,
            unit="episodes/s",
            **target,
        )


@pytest.fixture(scope="module")
def ray_curriculum(rllib):
    with rllib.RayCurriculum(ACCEL(seed=0)) as shared:
        yield shared


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        ("MiniGrid", "sync"),
        ("shared ACCEL", "sync"),
        ("bare", "vector_entry_point"),
        ("shared ACCEL", "vector_entry_point"),
    ],
)
def test_rllib_runner(record_rate, rllib, ray_curriculum, kind, mode):
    """One runner as PPO samples with it, with RLlib's default network choosing the actions."""
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
    from ray.tune import register_env

    def cast_to_float32(env):
        return gym.wrappers.DtypeObservation(env, "float32")

    register_env("MiniGrid", lambda _: cast_to_float32(make_minigrid_env()))
    register_env("shared ACCEL", rllib.env_creator(ATLAS_ENV_ID, ray_curriculum))
    config = (
        PPOConfig()
        .environment(
            ATLAS_ENV_ID if kind == "bare" else kind, env_config={"observation": "features"}
        )
        .env_runners(
            num_env_runners=0, num_envs_per_env_runner=RUNNER_ENVS, gym_env_vectorize_mode=mode
        )
    )
    runner, steps = SingleAgentEnvRunner(config=config), RUNNER_ENVS * (ROUND_STEPS - 1)
    name = f"RLlib, {kind}, {'native vector' if mode != 'sync' else 'sync vector'}"
    target = {} if kind == "MiniGrid" else {"against": "RLlib, MiniGrid"}
    record_rate(
        name,
        lambda: runner.sample(num_timesteps=steps),
        work=steps,
        unit="steps/s",
        rounds=3,
        **target,
    )
    runner.stop()
