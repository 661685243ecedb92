"""Curricula, wrappers and evaluation, each at a base size and at ten times that size."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from scaling import (
    SCALE_FACTOR,
    create_random_policy,
    measure_scaling,
    sample_problems,
    stagger_episodes,
)
from test_environments import ATLAS_ENV_ID, create_vector_workload
from test_libraries import EPISODE_STEPS, LIBRARIES, create_random_workload

from gym_atlas.baselines.evaluation import evaluate
from gym_atlas.wrappers import (
    AtlasSpace,
    ContextSpace,
    Episodes,
    HindsightRelabel,
    LevelReplay,
    Mission,
    Mutation,
    Recorder,
    curricula,
)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # from the RL libraries

BATCH_SIZE, ROLLOUT_STEPS, MAX_EPISODE_LENGTH = 1024, 32, 256


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Method(NamedTuple):
    """A curriculum that `make(size)` creates. `base_size` is the curriculum's default size.

    Attributes:
        get_batch_size: Maps the size to the number of episodes to time, which is one round for a
            method that has rounds.
        work_factor: The factor by which the work per batch grows at ten times the size.
    """

    make: Callable
    base_size: int
    unit: str
    get_batch_size: Callable = lambda size: BATCH_SIZE
    work_factor: int = 1


def create_context_factory(curriculum_class, keyword, **settings):
    return lambda size: curriculum_class(
        ContextSpace([0, 0], [1, 1]), **settings, **{keyword: size}
    )


def create_level_replay(curriculum_class, size):
    return curriculum_class(AtlasSpace(), capacity=size)


def create_sfl(size):
    return curricula.SFL(AtlasSpace(), capacity=size, candidates=10 * size)


def create_dred(size):
    space = AtlasSpace(caves="training")
    return curricula.DRED(space, generator="edits", capacity=size, replay=0.2, screen=False)


def create_staged(size):
    return curricula.Staged([curricula.Stage(sample_problems(size))], AtlasSpace())


def create_recorder(size):
    return Recorder(curricula.TargetSampling(ContextSpace([0, 0], [1, 1])), capacity=size)


def create_round_based_method(make, base_size, unit, episodes_per_item):
    return Method(make, base_size, unit, lambda size: episodes_per_item * size, SCALE_FACTOR)


METHODS = {
    "PLR": Method(partial(create_level_replay, curricula.PLR), 10_000, "problems"),
    "ACCEL": Method(partial(create_level_replay, curricula.ACCEL), 10_000, "problems"),
    "DRED": Method(create_dred, 3488, "problems"),
    "Staged": Method(create_staged, 1000, "problems"),
    "Recorder": Method(create_recorder, 200_000, "episodes"),
    "ALPGMM": Method(
        create_context_factory(curricula.ALPGMM, "history"),
        500,
        "episodes",
        work_factor=SCALE_FACTOR,
    ),
    "CURROT": Method(  # it matches every particle against every other
        create_context_factory(curricula.CURROT, "particles", threshold=0.5),
        200,
        "particles",
        work_factor=SCALE_FACTOR**2,
    ),
    "SFL": create_round_based_method(create_sfl, 100, "problems", 80),
    "GoalGAN": create_round_based_method(
        create_context_factory(curricula.GoalGAN, "fit_every"), 200, "goals", 3
    ),
    "SPDL": create_round_based_method(
        create_context_factory(curricula.SPDL, "episodes", threshold=0.5), 30, "a round", 1
    ),
    "CEM": create_round_based_method(
        create_context_factory(curricula.CEM, "auxiliary_episodes"), 20, "a round", 2
    ),
    "RACGEN": create_round_based_method(
        create_context_factory(curricula.RACGEN, "auxiliary_episodes", threshold=0.5),
        20,
        "a round",
        2,
    ),
}


def report_random_episodes(curriculum, draws, rng):
    """Update `curriculum` with one random episode per draw."""
    successes, lengths = (
        rng.random(draws.size) < 0.6,
        rng.integers(1, MAX_EPISODE_LENGTH, draws.size),
    )
    arrays = sorted(curriculum.needs - {"plans"})
    steps = {
        name: rng.integers(3, size=(draws.size, MAX_EPISODE_LENGTH), dtype=np.uint8)
        for name in arrays
    }
    curriculum.update(Episodes(draws, successes, lengths, successes, **steps))


@cache
def get_filled_curriculum(name, size):
    """Return a curriculum that has received enough episodes to reach its capacity."""
    method, rng = METHODS[name], np.random.default_rng(0)
    curriculum = method.make(size)
    curriculum.seed(0)
    draws = curriculum.sample(max(size, method.get_batch_size(size)))
    if name in ("PLR", "ACCEL", "DRED"):  # their `sample` returns too few new problems
        space = AtlasSpace(caves="random") if name == "DRED" else curriculum.space
        draws = space.draw(2 * size, rng)
        draws.tickets["plan_length"] = rng.integers(5, 80, draws.size)
    report_random_episodes(curriculum, draws, rng)
    return curriculum


@pytest.mark.parametrize("name", METHODS)
def test_sample_and_update(record_metric, name):
    method, rng = METHODS[name], np.random.default_rng(1)

    def create_workload(size):
        curriculum = get_filled_curriculum(name, size)
        return lambda: report_random_episodes(
            curriculum, curriculum.sample(method.get_batch_size(size)), rng
        )

    measure_scaling(
        record_metric,
        f"{name} sample and update",
        create_workload,
        method.base_size,
        method.unit,
        work_factor=method.work_factor,
    )


def prepare_load(curriculum):
    curriculum.save("curriculum.npz")
    return partial(curriculum.load, "curriculum.npz")


OPERATIONS = {
    "stats": lambda curriculum: curriculum.stats,
    "save": lambda curriculum: partial(curriculum.save, "curriculum.npz"),
    "load": prepare_load,
}


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("name", [name for name in METHODS if name != "ACCEL"])  # as PLR
def test_stats_save_and_load(record_metric, name, operation):
    base_size, unit = METHODS[name].base_size, METHODS[name].unit
    measure_scaling(
        record_metric,
        f"{name} {operation}",
        lambda size: OPERATIONS[operation](get_filled_curriculum(name, size)),
        base_size,
        unit,
    )


def test_vds(record_metric):
    def create_workload(steps):
        rng = np.random.default_rng(0)
        observations, ended = rng.random((steps, 4)), rng.random(steps) < 0.02
        actions, rewards = rng.integers(3, size=steps), rng.random(steps)
        rollout = curricula.Rollout(
            observations, actions, rewards, observations[::-1], ended, ended[::-1]
        )
        space, starts = ContextSpace([0, 0], [1, 1]), partial(np.tile, reps=2)
        vds = curricula.VDS(space, start_observations=starts, seed=0)
        return partial(
            vds.learn,
            rollout,
            lambda observations: observations.argmax(1) % 3,
            gym.spaces.Discrete(3),
        )

    measure_scaling(record_metric, "VDS learn", create_workload, 2048, "steps")


def prepare_value_reports(envs):
    envs = stagger_episodes(LevelReplay(envs, score="max_mc"), EPISODE_STEPS)
    envs.report_values(np.zeros((EPISODE_STEPS, envs.num_envs)))
    step = create_vector_workload(envs, envs.num_envs, ROLLOUT_STEPS)
    values = np.random.default_rng(0).random((ROLLOUT_STEPS, envs.num_envs))
    return lambda: (step(), envs.report_values(values))


def prepare_save_and_load(envs):
    envs = stagger_episodes(Mutation(envs), EPISODE_STEPS)
    return lambda: (envs.save("run.npz"), envs.load("run.npz"))


def prepare_hindsight(method, envs):
    envs = stagger_episodes(HindsightRelabel(envs), EPISODE_STEPS)
    create_vector_workload(envs, envs.num_envs, EPISODE_STEPS)()
    return partial(getattr(envs, method), envs.num_envs // 8, seed=0)


def prepare_steps(wrap, envs):
    return create_vector_workload(
        stagger_episodes(wrap(envs), EPISODE_STEPS), envs.num_envs, ROLLOUT_STEPS
    )


WRAPPERS = {
    f"{ROLLOUT_STEPS} bare steps": partial(prepare_steps, lambda envs: envs),
    f"{ROLLOUT_STEPS} steps of Mission": partial(prepare_steps, Mission),
    f"{ROLLOUT_STEPS} steps and report_values": prepare_value_reports,
    "a wrapper's save and load": prepare_save_and_load,
    "relabeled, an episode in 8": partial(prepare_hindsight, "relabeled"),
    "counterfactual, an episode in 8": partial(prepare_hindsight, "counterfactual"),
    "scout, an episode each": lambda envs: partial(
        LevelReplay(envs).scout, create_random_policy(), envs.num_envs
    ),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_wrappers(record_metric, name):
    def create_workload(size):
        return WRAPPERS[name](gym.make_vec(ATLAS_ENV_ID, size, max_episode_steps=EPISODE_STEPS))

    measure_scaling(record_metric, name, create_workload, 256, "environments")


@pytest.mark.parametrize("name", LIBRARIES)
def test_adapters(record_metric, name):
    def create_workload(size):
        library = LIBRARIES[name]()
        envs = gym.make_vec(
            ATLAS_ENV_ID, size, observation="features", max_episode_steps=EPISODE_STEPS
        )
        step = library.start(library.adapt(envs))
        stagger_episodes(envs, EPISODE_STEPS)
        return create_random_workload(step, size, ROLLOUT_STEPS)

    measure_scaling(
        record_metric, f"{ROLLOUT_STEPS} steps through {name}", create_workload, 256, "environments"
    )


def test_evaluation(record_metric):
    def create_workload(count):
        return partial(evaluate, create_random_policy(), sample_problems(count), episodes=4)

    measure_scaling(record_metric, "evaluate a random policy", create_workload, 150, "problems")
