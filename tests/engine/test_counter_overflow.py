"""Counters that start just below the overflow boundary of a narrow integer type.

The long-running equivalent is `benchmarks/endurance/soak.py`.
"""

import gymnasium as gym
import numpy as np
import pytest
from cases import CORRIDOR, ENV_ID, LEFT, are_identical
from fixture_writer import (
    BATCH_SIZE,
    CURRICULA,
    FORMATS_DIRECTORY,
    advance_env,
    create_vector_run,
    report_episodes,
)

from gym_atlas import Problem, RewardMachine
from gym_atlas.baselines.config import TrainConfig
from gym_atlas.baselines.networks.base import AgentConfig
from gym_atlas.baselines.training.trainer import Trainer
from gym_atlas.storage.archives import load_arrays, save_arrays
from gym_atlas.wrappers import CurriculumWrapper, SeedSpace
from gym_atlas.wrappers.curricula import PLR, DomainRandomisation

pytestmark = pytest.mark.parametrize("boundary", [2**31, 2**32, 10**11])

# The arrays in each curriculum's file that hold unbounded counters, and the counters' indices.
ALL = ...
EXPLORER_COUNTERS = {"counts": [1, 2, 3]}
COUNTERS = {
    "PLR": {"episodes": ALL},
    "ACCEL": {"episodes": ALL},
    "SFL": {"counts": ALL},
    "DRED": {"generated/episodes": ALL, "counts": [0, 1, 2]},
    "DomainRandomisation": {"episodes": ALL},
    "Staged": {"counts": [1, 2]},
    "SPDL": {"episodes": ALL, "rounds": ALL},
    "RACGEN": {"episodes": ALL, "rounds": ALL},
    "CURROT": {"episodes": ALL, "rounds": ALL},
    "ALPGMM": EXPLORER_COUNTERS,
    "GoalGAN": EXPLORER_COUNTERS | {"groups": ALL},
    "VDS": EXPLORER_COUNTERS,
    "Recorder": {"curriculum/episodes": ALL, "counts": [0, 1]},
}


@pytest.mark.parametrize("name", COUNTERS)
def test_curriculum_counters_pass_the_boundary(name, boundary, tmp_path):
    arrays, _ = load_arrays(FORMATS_DIRECTORY / "curricula" / f"{name}.npz", "curriculum", 1)
    for counter, indices in COUNTERS[name].items():
        arrays[counter][indices] = boundary - 3
    save_arrays(tmp_path / "old", "curriculum", 1, arrays, {})
    curriculum, reloaded = CURRICULA[name](), CURRICULA[name]()
    curriculum.load(tmp_path / "old")
    initial_count = curriculum.stats()["episodes"]
    report_episodes(curriculum)
    curriculum.save(tmp_path / "older")
    reloaded.load(tmp_path / "older")
    assert reloaded.stats()["episodes"] == initial_count + BATCH_SIZE > boundary
    if name == "Recorder":
        assert reloaded.steps == boundary - 3 + 9 * BATCH_SIZE


def test_staleness_is_proportional_to_age_at_large_episode_counts(boundary):
    report_episodes(
        curriculum := PLR(SeedSpace(), capacity=BATCH_SIZE, staleness=1, warm_up=0, seed=0)
    )
    state = curriculum.state()
    state["episodes"] += boundary - BATCH_SIZE - 3
    state["buffer"]["history"]["played_at"] += boundary - BATCH_SIZE - 3
    curriculum.restore(state)
    report_episodes(curriculum)
    buffer = curriculum.buffer
    ages = buffer.episodes - buffer.history["played_at"]
    assert (
        buffer.episodes == boundary + BATCH_SIZE - 3
        and 0 <= ages.min() < ages.max() < 2 * BATCH_SIZE
    )
    sampled_ids = buffer.sample_entries(20_000, np.random.default_rng(0)).ids
    frequencies = (sampled_ids[:, None] == buffer.entries.ids).mean(0)
    assert frequencies == pytest.approx(ages / ages.sum(), abs=0.01)


def test_wrapper_with_large_step_count_matches_fresh_wrapper(boundary, tmp_path):
    fresh_run, aged_run, loaded_run = create_vector_run(), create_vector_run(), create_vector_run()
    aged_run.driver.tracker.step_count = boundary - 13
    for env in (fresh_run, aged_run):
        env.reset(seed=0)
        advance_env(env, 20)
    aged_run.save(tmp_path / "run")
    loaded_run.load(tmp_path / "run")
    assert are_identical(advance_env(fresh_run, 20), advance_env(loaded_run, 20))
    for env in (fresh_run, loaded_run):
        env.report_values(np.linspace(0, 1, 80).reshape(40, 2))
    assert loaded_run.driver.tracker.step_count == boundary + 27
    assert (
        fresh_run.curriculum.buffer.history.tolist()
        == loaded_run.curriculum.buffer.history.tolist()
    )
    assert fresh_run.stats()["episodes"] == 8


def test_long_episode_has_exact_return_and_truncation_step(boundary):
    updates = []
    (curriculum := DomainRandomisation()).update = updates.append
    problem = Problem(CORRIDOR, RewardMachine([(0, 0, [], 0.25)]))
    base_envs = gym.make_vec(ENV_ID, 1, problems=[problem], max_episode_steps=boundary + 2)
    (envs := CurriculumWrapper(base_envs, curriculum)).reset(seed=0)
    status = base_envs.engine.env_states.status
    envs.driver.tracker.step_count = status["steps"] = boundary - 2
    status["task_return"] = (boundary - 2) / 4
    assert [envs.step([LEFT])[3].item() for _ in range(4)] == [False, False, False, True]
    (episodes,) = updates
    assert (episodes.lengths.item(), episodes.returns.item()) == (boundary + 2, (boundary + 2) / 4)


def test_trainer_step_count_passes_the_boundary(boundary):
    agent = AgentConfig(width=4, head_width=4, memory=2)
    trainer = Trainer(TrainConfig(steps=boundary + 12, envs=2, rollout_steps=4, agent=agent))
    trainer.steps = boundary - 4
    assert trainer.run_iteration()["steps"] == boundary + 4 and trainer.progress < 1
    assert trainer.run_iteration()["steps"] == boundary + 12 and trainer.progress == 1
