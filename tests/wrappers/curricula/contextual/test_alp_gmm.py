"""Tests of ALP-GMM. test_exploration.py covers what it shares with GoalGAN and VDS."""

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.stats import kstest

from gym_atlas.wrappers import ContextSpace
from gym_atlas.wrappers.curricula import ALPGMM
from gym_atlas.wrappers.curricula.contextual.alp_gmm import Mixture
from gym_atlas.wrappers.records import Episodes

SQUARE = ContextSpace([0, 0], [1, 1])


def report_episodes(curriculum, contexts, returns, length=200):
    draws = curriculum.space.draws_of(contexts)
    curriculum.update(Episodes(draws, returns, np.full(len(returns), length)))


@pytest.mark.parametrize(("high", "scale"), [([1, 1], 1), ([1e4, 1e-3], 1e-9)])
def test_draws_concentrate_where_returns_rise_in_any_units(high, scale):
    curriculum = ALPGMM(ContextSpace([0, 0], high), seed=0)

    def is_rising(contexts):  # 16% of the box
        return (contexts / high > 0.6).all(1)

    for round_index in range(5):
        contexts = curriculum.sample(100).problems
        report_episodes(curriculum, contexts, scale * (is_rising(contexts) * round_index - 5))
    assert is_rising(curriculum.sample(2000).problems).mean() > 0.6


def test_progress_is_the_return_difference_to_the_nearest_earlier_context():
    rng = np.random.default_rng(0)
    curriculum = ALPGMM(SQUARE, fit_every=30, history=20, components=2, seed=0)
    contexts, returns = rng.random((90, 2)), rng.normal(size=90)
    expected = np.zeros(90)
    for index in range(6, 90):
        oldest = max(index - 20, 0)
        nearest = oldest + cKDTree(contexts[oldest:index]).query(contexts[index])[1]
        expected[index] = abs(returns[index] - returns[nearest])
    for start, stop in [(0, 1), (1, 10), (10, 35), (35, 90)]:
        report_episodes(curriculum, contexts[start:stop], returns[start:stop])
        np.testing.assert_allclose(curriculum.progress(), expected[:stop][-30:])


def test_sampling_reverts_to_uniform_without_progress():
    curriculum = ALPGMM(SQUARE, history=50, seed=0)
    report_episodes(curriculum, curriculum.sample(100).problems, np.arange(100.0))
    assert curriculum.stats()["components"] >= 2
    report_episodes(curriculum, curriculum.sample(150).problems, np.full(150, -3.0))
    assert curriculum.stats()["components"] == 0
    assert kstest(curriculum.sample(2000).problems.ravel(), "uniform").pvalue > 0.01


def test_components_are_weighted_by_progress_with_a_uniform_fraction():
    curriculum = ALPGMM(ContextSpace(0, 1), seed=0)
    curriculum.mixture = Mixture(np.array([1, 2]), np.array([[0.25], [2]]), np.zeros((2, 1, 1)))
    contexts = curriculum.sample(20_000).problems
    frequencies = (contexts == 0.25).mean(), (contexts == 1).mean()
    assert frequencies == pytest.approx((0.3, 0.6), abs=0.015)


def test_fit_handles_identical_contexts():
    curriculum = ALPGMM(SQUARE, seed=0)
    report_episodes(curriculum, np.full((100, 2), 0.3), np.arange(100.0))
    assert np.median(curriculum.sample(100).problems) == pytest.approx(0.3, abs=0.01)


@pytest.mark.parametrize(("length", "expected_fits"), [(100, 6), (40, 2)])
def test_min_steps_limits_the_fit_frequency(length, expected_fits):
    curriculum = ALPGMM(SQUARE, fit_every=10, min_steps=1000, components=2, seed=0)
    for _ in range(6):
        report_episodes(curriculum, curriculum.sample(10).problems, np.arange(10.0), length)
    assert curriculum.stats()["fits"] == expected_fits


def test_discount_applies_to_rewards():
    curriculum = ALPGMM(SQUARE, discount=0.5, seed=0)
    rewards = np.array([[0, 0]] * 6 + [[1, 4]])
    curriculum.update(Episodes(curriculum.sample(7), rewards.sum(1), [2] * 7, rewards=rewards))
    assert curriculum.progress()[-1] == 3


@pytest.mark.parametrize("setting", [{"components": (2, 101)}, {"uniform": 2}, {"history": 5}])
def test_invalid_setting_raises_with_its_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        ALPGMM(**setting)
