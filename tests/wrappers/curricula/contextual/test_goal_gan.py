"""Tests of GoalGAN. test_exploration.py covers what it shares with ALP-GMM and VDS."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import expit

from gym_atlas.wrappers import ContextSpace
from gym_atlas.wrappers.curricula import GoalGAN
from gym_atlas.wrappers.curricula.contextual import goal_gan
from gym_atlas.wrappers.records import NO_ID, Episodes

SQUARE = ContextSpace([-1, -1], [1, 1])


def create_untrained_curriculum(space=SQUARE, **settings):
    return GoalGAN(space, seed=0, **{"pretraining": 0, "iterations": 1} | settings)


def report_episodes(curriculum, draws, successes, length=200):
    zeros = np.zeros(draws.size)
    curriculum.update(Episodes(draws, zeros, zeros + length, zeros + successes))


@pytest.mark.parametrize("steepness", [15, 1e9], ids=["chance", "certain"])
def test_draws_start_uniform_and_concentrate_at_intermediate_success_rates(steepness):
    curriculum, rng = GoalGAN(SQUARE, seed=0, min_steps=0), np.random.default_rng(0)

    def measure_boundary_fraction():
        radii = np.linalg.norm(curriculum.sample(2000).problems, axis=1)
        return (abs(radii - 0.5) < 0.2).mean()

    assert curriculum.sample(2000).problems.std(0) == pytest.approx(3**-0.5, abs=0.1)
    assert measure_boundary_fraction() < 0.45  # the annulus covers 31% of the box
    for _ in range(3):
        draws = curriculum.sample(500)
        success_probabilities = expit(steepness * (0.5 - np.linalg.norm(draws.problems, axis=1)))
        report_episodes(curriculum, draws, rng.random(500) < success_probabilities)
    assert measure_boundary_fraction() > 0.55


def test_trials_are_grouped_in_any_order_when_clipped_contexts_are_equal():
    curriculum = create_untrained_curriculum(ContextSpace(0, 1), noise=1, fit_every=100)
    draws = curriculum.sample(200)
    np.testing.assert_array_equal(draws.problems[::2], draws.problems[1::2])
    assert len(np.unique(draws.problems)) < 60
    successes = np.array([[1, 0]] * 30 + [[0, 0]] * 70).ravel()
    for row in np.random.default_rng(0).permutation(200):
        assert not curriculum.stats()["fits"]
        report_episodes(curriculum, draws.cut(row, row + 1), successes[row])
    assert [curriculum.stats()[key] for key in ("fits", "positive", "mastered")] == [1, 0.3, 0]


@pytest.mark.parametrize("success", [0, 1])
def test_gan_is_not_trained_without_a_positive_label(success):
    curriculum = create_untrained_curriculum()
    report_episodes(curriculum, curriculum.sample(400), success)
    assert curriculum.stats()["fits"] == curriculum.state()["generator"]["steps"] == 0


def test_mastered_contexts_are_spaced_and_replayed_once_within_the_box():
    curriculum = create_untrained_curriculum(noise=0.5, replay=0.5)
    report_episodes(curriculum, curriculum.sample(512), 1)
    assert 100 < len(curriculum.mastered) < 256
    assert pdist(curriculum.mastered).min() > 0.01 * 8**0.5
    curriculum.seed(0)  # discards the prefetched draws
    draws = curriculum.sample(3000)
    assert draws.tickets["is_replay"].mean() == pytest.approx(1 / 3, abs=0.04)
    assert SQUARE.contains_points(draws.problems).all()
    np.testing.assert_array_equal(draws.tickets["parent"] == NO_ID, draws.tickets["is_replay"])


def test_threshold_overrides_the_success_signal():
    curriculum = create_untrained_curriculum(threshold=-5)
    draws = curriculum.sample(4)
    curriculum.update(Episodes(draws, np.array([-5, -4, -6, -6]), np.ones(4), np.ones(4)))
    np.testing.assert_array_equal(curriculum.mastered, draws.problems[:1])


def test_incomplete_trial_groups_are_evicted(monkeypatch):
    monkeypatch.setattr(goal_gan, "_MAX_PENDING_GROUPS", 16)
    curriculum = create_untrained_curriculum()
    draws = curriculum.sample(200)
    report_episodes(curriculum, draws.take(np.arange(0, 200, 2)), 1)
    assert len(curriculum.state()["waiting"]) <= 16
    report_episodes(curriculum, draws.cut(199), 1)
    assert len(curriculum.mastered) == 1


@pytest.mark.parametrize(("length", "expected_fits"), [(50, 6), (20, 2)])
def test_min_steps_limits_the_fit_frequency(length, expected_fits):
    curriculum = create_untrained_curriculum(fit_every=10, min_steps=1000)
    for _ in range(6):
        report_episodes(curriculum, curriculum.sample(20), np.arange(20) % 2, length)
    assert curriculum.stats()["fits"] == expected_fits


@pytest.mark.parametrize("setting", [{"trials": 1}, {"noise": -1}, {"threshold": np.nan}])
def test_invalid_setting_raises_with_its_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        GoalGAN(**setting)


def test_reseeding_reproduces_the_first_draws():
    curriculum = create_untrained_curriculum(pretraining=2)
    first = curriculum.sample(6).problems
    curriculum.seed(0)
    np.testing.assert_array_equal(curriculum.sample(6).problems, first)
