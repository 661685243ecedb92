"""Tests of the `Staged` curriculum."""

from itertools import groupby

import gymnasium as gym
import numpy as np
import pytest
from cases import ENV_ID, FETCH

from gym_atlas import Problem, RewardMachine
from gym_atlas.baselines.sarsa.agent import Sarsa
from gym_atlas.key_lock import TARGET, Layout
from gym_atlas.wrappers import CurriculumWrapper, Episodes, ProblemSpace, SeedSpace
from gym_atlas.wrappers.curricula import KeyLockSources, Stage, Staged, TaskSequencer
from gym_atlas.wrappers.spaces import KeyLockSpace

EASY_PROBLEM = Problem(FETCH.level, RewardMachine.parse("carrying_key"))


class PointSpace(ProblemSpace):
    def sample(self, n, rng):
        return rng.random((n, 2), np.float32)


def report_episodes(curriculum, successes, length=10, draws=None):
    draws, size = draws or curriculum.sample(len(successes)), len(successes)
    curriculum.update(Episodes(draws, np.zeros(size), np.full(size, length), np.array(successes)))


def test_stages_advance_on_steps_or_success_and_stay_on_the_last():
    stages = [Stage([0, 1], steps=30), Stage([2], 1000, success=0.75), Stage([3], steps=1)]
    curriculum = Staged(stages, SeedSpace(), seed=0, window=4)
    delayed_draws = curriculum.sample(50)
    assert set(delayed_draws.problems) == {0, 1}
    report_episodes(curriculum, [1, 0])
    expected = {"episodes": 2, "stage": 0, "stage_steps": 20, "success": 0.5, "finished": 0}
    assert curriculum.stats() == expected
    report_episodes(curriculum, [0])
    report_episodes(curriculum, [1] * 50, draws=delayed_draws)
    expected |= {"episodes": 53, "stage": 1, "stage_steps": 0, "success": 0}
    assert curriculum.stats() == expected
    for success, stage in [(1, 1), (0, 1), (0, 1), (1, 1), (1, 1), (1, 2), (1, 2)]:
        report_episodes(curriculum, [success])
        assert curriculum.stats()["stage"] == stage
    assert curriculum.problems() == [3]


def test_search_result_is_replayed_through_the_wrapper():
    result = TaskSequencer(KeyLockSources(), seed=0).run(Sarsa("rope", seed=101), TARGET)
    env = CurriculumWrapper(gym.make("Atlas-KeyLock-v0"), result.curriculum(KeyLockSpace()))
    env.reset(seed=0), env.action_space.seed(0)
    played = []
    while played[-1:] != [TARGET]:
        played.append(env.unwrapped.problem)
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    runs = [(layout, len(list(steps))) for layout, steps in groupby(played)]
    assert [layout for layout, _ in runs] == result.tasks
    for (_, steps), stage in zip(runs[:-1], result.stages[:-1], strict=True):
        assert stage.steps <= steps < stage.steps + 200


def test_key_lock_vector_environment_follows_the_stages():
    stages = [Stage([Layout.parse("A K")], steps=4), Stage([Layout.parse("A L")])]
    envs = gym.make_vec("Atlas-KeyLock-v0", 2)
    envs = CurriculumWrapper(envs, Staged(stages, KeyLockSpace()))
    envs.reset(seed=0)
    assert [envs.step(np.array([4, 4]))[1][0] for _ in range(5)] == [500, 0, 500, 0, -10]


def test_a_run_resumes_exactly(tmp_path):
    def create_envs():
        envs = gym.make_vec(ENV_ID, 4, max_episode_steps=12)
        stages = [
            Stage({"a": EASY_PROBLEM, "b": FETCH}, success=0.3),
            Stage([EASY_PROBLEM], 300),
            Stage([FETCH]),
        ]
        return CurriculumWrapper(envs, Staged(stages, window=20))

    def run_steps(envs, actions):
        return [(envs.step(row)[4]["problem_id"].tolist(), envs.stats()) for row in actions]

    envs, other, actions = (
        create_envs(),
        create_envs(),
        np.random.default_rng(0).integers(6, size=(1500, 4)),
    )
    envs.reset(seed=0), other.reset(seed=1)
    run_steps(envs, actions[:40])
    envs.save(tmp_path / "run.npz")
    other.load(tmp_path / "run.npz")
    assert envs.stats()["stage"] == 0
    assert run_steps(envs, actions[40:]) == run_steps(other, actions[40:])
    assert envs.stats()["stage"] == 2


def test_file_with_other_stages_raises_and_leaves_state_unchanged(tmp_path):
    saved, other = (Staged([Stage([first], 5), Stage([9])], SeedSpace()) for first in (0, 1))
    report_episodes(saved, [1])
    saved.save(tmp_path / "staged.npz")
    with pytest.raises(ValueError, match="other problems"):
        other.load(tmp_path / "staged.npz")
    assert other.stats()["stage"] == 0


def test_custom_space_accepts_problems_as_plain_numbers():
    draws = Staged([Stage([(0.5, 1)])], PointSpace()).sample(2)
    assert draws.problems.dtype == np.float32 and draws.problems.tolist() == [[0.5, 1]] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Stage([]), "list of problems"),
        (lambda: Stage(FETCH), "list of problems"),
        (lambda: Stage([0], steps=0), "steps"),
        (lambda: Stage([0], success=90), "success"),
        (lambda: Staged([]), "one Stage or more"),
        (lambda: Staged([FETCH]), "one Stage or more"),
        (lambda: Staged([Stage([0]), Stage([1])]), "stage 0 would never end"),
        (lambda: Staged([Stage([0])]).sample(1), "no problem space"),
        (lambda: Staged([Stage([0.5])], SeedSpace()), "not problems of a SeedSpace"),
        (lambda: Staged([Stage([7])], SeedSpace(5)), "not one of this space's"),
        (lambda: Staged([Stage([TARGET])], SeedSpace()), "give space="),
        (lambda: Staged([Stage([(1, 2, 3)])], PointSpace()), "of shape"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
