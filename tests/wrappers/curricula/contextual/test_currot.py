"""Tests of CURROT. test_self_paced.py covers what it shares with SPDL, RACGEN and CEM."""

from itertools import permutations

import numpy as np
import pytest
from paced_cases import run_rounds
from scipy.spatial.distance import cdist
from scipy.special import softmax

from gym_atlas.distributions import Cauchy, Gaussian
from gym_atlas.wrappers import ContextSpace
from gym_atlas.wrappers.curricula import CURROT
from gym_atlas.wrappers.curricula.contextual.currot import _first_feasible
from gym_atlas.wrappers.curricula.contextual.self_paced.margins import MarginRegressor
from gym_atlas.wrappers.curricula.contextual.self_paced.success_buffer import (
    SuccessBuffer,
    solve_assignment,
)
from gym_atlas.wrappers.records import Episodes

SPACE = ContextSpace([-10, -10], [10, 10], target=Gaussian((9, 0), 0.2))


def test_particles_track_the_boundary_of_the_success_region():
    currot = CURROT(SPACE, threshold=0.5, particles=60, seed=0)
    for radius in (3, 5, 7):
        run_rounds(currot, lambda contexts, r=radius: np.linalg.norm(contexts, axis=1) < r, 30)
        x, y = currot.particles.T
        assert np.median(np.hypot(x, y)) == pytest.approx(radius, abs=0.6)
        assert np.median(np.abs(np.arctan2(y, x))) < np.pi / 6


def test_particles_are_invariant_to_axis_units():
    particles = []
    for units in (np.ones(2), np.array([1024, 1 / 64])):
        space = ContextSpace(-units, units, target=Cauchy(units / 2, units / 8))
        currot = CURROT(space, threshold=0, particles=30, seed=0)
        run_rounds(currot, lambda contexts, u=units: -(contexts / u).sum(axis=1), 5)
        particles.append(currot.particles / units)
    np.testing.assert_allclose(*particles)


def test_feasible_particle_moves_at_most_max_move():
    currot = CURROT(SPACE, threshold=0, particles=30, seed=0)
    run_rounds(currot, lambda contexts: 1, 1)
    before = currot.particles
    run_rounds(currot, lambda contexts: 1, 1)
    assert 0.9 < np.linalg.norm(currot.particles - before, axis=1).max() <= 1


def test_later_rounds_do_not_mutate_a_returned_state():
    currot = CURROT(SPACE, threshold=1, particles=10, seed=0)
    run_rounds(currot, lambda contexts: 0, 1)
    state, particles = currot.state(), currot.particles
    run_rounds(currot, lambda contexts: 0, 1)
    assert (SPACE.low + 20 * state["particles"] == particles).all()


def test_round_ends_only_after_min_steps():
    currot, rounds = CURROT(SPACE, threshold=0, particles=10, seed=0), []
    for _ in range(5):
        currot.update(Episodes(currot.sample(30), np.ones(30), np.full(30, 20)))
        rounds.append(currot.stats()["rounds"])
    assert rounds == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("size", [3, 6])
def test_assignment_has_minimum_cost(size):
    rng = np.random.default_rng(0)
    sources, destinations = rng.random((size, 2)), 3 + 5 * rng.random((6, 2))
    costs = cdist(sources, destinations, "sqeuclidean")
    min_cost = min(costs[range(size), order].sum() for order in permutations(range(6), size))
    assert costs[solve_assignment(sources, destinations)].sum() == pytest.approx(min_cost)


@pytest.mark.parametrize("bandwidth", [0.1, 0.015, 3e-5])
def test_regression_and_lazy_search_match_brute_force(bandwidth):
    rng = np.random.default_rng(0)
    episode_rows = rng.random((80, 3))
    candidates = rng.random((40, 1, 2)) + rng.uniform(-3, 3, (40, 100, 2)) * bandwidth
    squared_distances = cdist(candidates.reshape(-1, 2), episode_rows[:, :2], "sqeuclidean")
    margins = softmax(-squared_distances / (2 * bandwidth**2), axis=1) @ (episode_rows[:, 2] - 0.6)
    margins, model = margins.reshape(40, 100), MarginRegressor(episode_rows, 0.6, bandwidth)
    np.testing.assert_allclose(
        model.predict_grouped_margins(candidates) * model.unit, margins, atol=1e-4
    )
    for row, selected, row_margins in zip(
        candidates, _first_feasible(candidates, model), margins, strict=True
    ):
        index = (row == selected).all(axis=1).argmax()
        if row_margins.max() >= 0:
            assert index == (row_margins >= 0).argmax()
        else:
            assert row_margins[index] == pytest.approx(row_margins.max(), abs=1e-4)


def test_buffer_selects_by_return_and_then_by_distance_to_target():
    targets, empty_rows = np.full((3, 1), 9.0), np.zeros((0, 2))
    buffer = SuccessBuffer(3, 5, empty_rows, empty_rows)
    for episode_rows, expected_points, expected_reached in [
        ([[0, 1], [1, 2], [2, 3]], [0, 1, 2], False),
        ([[3, 1.5], [4, 6]], [1, 2, 4], False),
        ([[5, 7]], [2, 4, 5], True),
        ([[6, 4.9], [7, 5]], [7, 4, 5], True),
        ([[0, 99], [8, 5]], [7, 8, 5], True),
    ]:
        buffer = buffer.add_episodes(np.array(episode_rows, float), targets)
        assert (buffer.best_episodes[:, 0].tolist(), buffer.has_reached_threshold) == (
            expected_points,
            expected_reached,
        )
    assert buffer.rejected_episodes[:, 0].tolist() == [3, 6, 0]


def test_early_anchors_are_weighted_by_excess_return_over_the_lower_half():
    best_episodes = np.array([[0, 0], [1, 1], [2, 2], [3, 4.0]])
    anchors = SuccessBuffer(4000, 9, best_episodes, best_episodes[:0]).sample_anchors(
        np.random.default_rng(0)
    )
    frequencies = np.bincount(anchors[:, 0].astype(int)) / 4000
    np.testing.assert_allclose(frequencies, [0, 0, 0.25, 0.75], atol=0.03)


@pytest.mark.parametrize(
    "setting", [{"particles": 0}, {"max_move": 0}, {"episodes": 0}, {"min_steps": -1}], ids=str
)
def test_invalid_setting_raises_with_its_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        CURROT(threshold=0, **setting)
