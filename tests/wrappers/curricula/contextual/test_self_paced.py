"""Tests of SPDL, RACGEN and CEM, and of the behaviour that they share with CURROT."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from paced_cases import SpreadingLearner, report_returns, run_rounds
from scipy import integrate, optimize, stats

from gym_atlas.distributions import Cauchy, Gaussian
from gym_atlas.storage.states import save_state
from gym_atlas.wrappers import ContextSpace, CurriculumWrapper
from gym_atlas.wrappers.curricula import CEM, CURROT, RACGEN, SPDL, TargetSampling
from gym_atlas.wrappers.curricula.contextual.self_paced import objectives
from gym_atlas.wrappers.curricula.contextual.self_paced.cross_entropy import (
    CrossEntropyConfig,
    refit_distribution,
)
from gym_atlas.wrappers.curricula.contextual.self_paced.distribution_history import (
    UniformDistribution,
)
from gym_atlas.wrappers.curricula.contextual.self_paced.pacing import LocalCoordinates

FACTOR = np.array([[1.5, 0], [-0.6, 0.8]])
METHODS = {
    "SPDL": partial(SPDL, threshold=4),
    "SPDL-N": partial(SPDL, threshold=4, family="gaussian", window=0, cautious=False),
    "RACGEN": partial(RACGEN, threshold=4),
    "RACGEN-N": partial(RACGEN, threshold=4, family="gaussian"),
    "CEM": CEM,
    "CURROT": partial(CURROT, threshold=4, particles=40),
}
parametrize_methods = pytest.mark.parametrize("create_curriculum", METHODS.values(), ids=METHODS)
parametrize_families = pytest.mark.parametrize("family", [Gaussian, Cauchy])


def create_2d_space(target=None):
    target = target or Gaussian((7, 7), 0.5)
    return ContextSpace([-10, -10], [10, 10], initial=Gaussian((0, 0), 1.5), target=target)


def create_1d_space(**distributions):
    return ContextSpace(-50, 50, **distributions)


@parametrize_families
def test_gradients_agree_with_finite_differences(family):
    rng, old, target = (
        np.random.default_rng(0),
        family((1, 2), FACTOR),
        Gaussian((3, 0), FACTOR / 2),
    )
    contexts = old.sample(50, rng).clip(-9, 9)
    for objective in (
        objectives.MeanReturnEstimator(old, contexts, *rng.normal(size=(2, 50))),
        objectives.create_trust_region_kl(old, rng),
        objectives.create_gaussian_target_kl(target),
        objectives.create_sampled_target_kl(target, old, contexts),
    ):
        function, point = LocalCoordinates(old).wrap_objective(objective), rng.normal(0, 0.3, 5)
        numerical_gradient = optimize.approx_fprime(point, lambda x, f=function: f(x)[0], 1e-7)
        np.testing.assert_allclose(function(point)[1], numerical_gradient, rtol=1e-4, atol=1e-5)


def test_gaussian_divergences_agree_with_scipy():
    first, second = Gaussian((1, 2), FACTOR), Gaussian((0, 1), [[1, 0], [0.5, 2]])
    p, q = (stats.multivariate_normal(g.location, g.factor @ g.factor.T) for g in (first, second))
    # These four points integrate any quadratic exactly.
    points = first.location + np.sqrt(2) * np.concatenate([FACTOR.T, -FACTOR.T])
    expected = pytest.approx(-p.entropy() - q.logpdf(points).mean())
    assert objectives.create_trust_region_kl(first, None)(second)[0] == expected
    assert objectives.create_gaussian_target_kl(second)(first)[0] == expected


def test_sampled_divergences_agree_with_integrals():
    rng, old, new, target = np.random.default_rng(0), Cauchy(0, 1), Cauchy(0.5, 1.4), Cauchy(2, 0.5)

    def integrate_kl(first, second, low, high):
        p, q = (stats.cauchy(c.location[0], c.factor[0, 0]) for c in (first, second))
        x = np.tan(np.linspace(np.arctan(low), np.arctan(high), 20_001))
        a, b = (
            distribution.pdf(x) / (distribution.cdf(high) - distribution.cdf(low))
            for distribution in (p, q)
        )
        return pytest.approx(integrate.trapezoid(a * np.log(a / b), x), rel=0.08)

    assert objectives.create_trust_region_kl(old, rng)(new)[0] == integrate_kl(old, new, -1e3, 1e3)
    contexts = ContextSpace(-2, 3).sample_inside(old, 4000, rng)
    to_target = objectives.create_sampled_target_kl(target, old, contexts)
    assert to_target(new)[0] == integrate_kl(new, target, -2, 3)
    assert to_target(target)[0] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("threshold", "value"), [(4, 5), (-100, -50), (0, 0)])
def test_mean_advances_to_the_trust_region_boundary(threshold, value):
    space = create_1d_space(initial=Gaussian(0, 1), target=Gaussian(40, 1))
    spdl = SPDL(space, threshold=threshold, family="gaussian", min_scale=1, max_scale=1, seed=0)
    run_rounds(spdl, lambda contexts: value, 5)
    assert spdl.primary.latest.location[0] == pytest.approx(5 * np.sqrt(2 * 0.25), rel=2e-3)


@pytest.mark.parametrize("cautious", [True, False])
@pytest.mark.parametrize(("later_return", "should_move"), [(-103, True), (-110, False)])
def test_negative_threshold_constrains_the_update(cautious, later_return, should_move):
    space = create_1d_space(initial=Gaussian(0, 1), target=Gaussian(40, 1))
    spdl = SPDL(space, threshold=-100, family="gaussian", window=0, cautious=cautious, seed=0)
    run_rounds(spdl, lambda contexts: -50, 1)
    before = spdl.primary.latest
    run_rounds(
        spdl,
        lambda contexts: later_return + 8 * np.tanh(contexts[:, 0] - before.location) * should_move,
        1,
    )
    assert (spdl.primary.latest != before) == should_move


def test_spdl_maximises_return_until_it_reaches_the_threshold():
    space = create_1d_space(initial=Gaussian(0, 1), target=Gaussian(40, 1))
    spdl = SPDL(space, threshold=4, family="gaussian", episodes=200, max_scale=1, seed=0)
    run_rounds(spdl, lambda contexts: -contexts[:, 0], 20, size=200)
    assert spdl.stats()["threshold_reached"]
    assert spdl.primary.latest.location[0] == pytest.approx(-4, abs=0.3)


def test_cautious_update_ignores_noise_and_retreats_on_low_returns():
    rng, update_counts = np.random.default_rng(0), {}
    for cautious in (True, False):
        spdl = SPDL(create_2d_space(), threshold=4, cautious=cautious, seed=0)
        run_rounds(spdl, lambda contexts: rng.normal(size=30), 20)
        update_counts[cautious] = spdl.primary.generation
    assert update_counts[True] < 5 < 15 < update_counts[False]

    spdl = SPDL(create_1d_space(initial=Cauchy(0, 2), target=Cauchy(8, 2)), threshold=4, seed=0)
    run_rounds(spdl, lambda contexts: 8, 10)
    assert spdl.primary.latest.location[0] == pytest.approx(8, abs=0.1)
    run_rounds(spdl, lambda contexts: 8.0 * (contexts[:, 0] < 5), 15)
    assert spdl.primary.latest.location[0] < 6


def test_delayed_episodes_end_only_a_few_rounds():
    space = create_1d_space(initial=Gaussian(0, 1), target=Gaussian(40, 1))
    spdl = SPDL(space, threshold=4, family="gaussian", seed=0)
    for draws in [spdl.sample(30) for _ in range(40)]:
        report_returns(spdl, draws, 5)
    assert 2 < spdl.stats()["rounds"] < 10


@pytest.mark.parametrize("target", [None, UniformDistribution(ContextSpace([6, 6], [8, 8]))])
def test_spdl_converges_to_a_uniform_or_custom_target(target):
    space = ContextSpace([-10, -10], [10, 10], initial=Gaussian((-5, -5), 0.5), target=target)
    spdl = SPDL(space, threshold=4, family="gaussian", seed=0)
    run_rounds(spdl, lambda contexts: 5, 40)
    contexts = spdl.sample(2000).problems
    expected = space.sample_inside(target, 2000, np.random.default_rng(0))
    np.testing.assert_allclose(contexts.mean(axis=0), expected.mean(axis=0), atol=0.6)
    np.testing.assert_allclose(contexts.std(axis=0), expected.std(axis=0), rtol=0.2, atol=0.5)


def test_auxiliary_mean_converges_to_the_tail_mean():
    settings = {"risk": 0.2, "initial_risk": 0.2, "elite_share": 0.2, "family": "gaussian"}
    cem = CEM(
        create_1d_space(target=Gaussian(0, 1)),
        episodes=4000,
        auxiliary_episodes=4000,
        seed=0,
        **settings,
    )
    run_rounds(cem, lambda contexts: -contexts[:, 0], 8, size=8000)
    assert cem.auxiliary.latest.location[0] == pytest.approx(1.40, abs=0.08)


def test_cauchy_refit_recovers_the_parameters():
    contexts = Cauchy((1, 2), FACTOR).sample(20_000, np.random.default_rng(0))
    fit = Cauchy((0, 0), 1)
    for _ in range(30):
        fit = refit_distribution(fit, contexts, np.zeros(len(contexts)))
    np.testing.assert_allclose(fit.location, (1, 2), rtol=0.03)
    np.testing.assert_allclose(fit.factor, FACTOR, rtol=0.03)


@parametrize_families
def test_refit_on_singular_elites_returns_a_valid_distribution(family):
    old, steps = family((0, 0), 1), np.arange(5.0)
    for contexts in (np.ones((5, 2)), np.eye(2), np.column_stack([steps, np.ones(5)])):
        assert refit_distribution(old, contexts, np.zeros(len(contexts))) is old
    near_singular = refit_distribution(old, np.column_stack([steps, 2 * steps]), np.zeros(5))
    assert 0 < near_singular.factor[1, 1] < 0.01


def test_elite_ties_are_broken_randomly_and_risk_decays():
    config, rng = CrossEntropyConfig(20, 0.2, 1, 20, 0.5), np.random.default_rng(0)
    assert [config.compute_risk(rounds) for rounds in (0, 10, 99)] == pytest.approx([1, 0.6, 0.2])
    returns = np.r_[-1, np.zeros(28), 1]
    frequencies = np.mean(
        [config.select_elites(returns, returns < 9, 99, rng) for _ in range(300)], axis=0
    )
    np.testing.assert_allclose(frequencies, np.r_[1, np.full(28, 0.5), 0], atol=0.12)
    assert frequencies.sum() == pytest.approx(15)


def test_auxiliary_episodes_are_interleaved_and_do_not_update_the_primary():
    racgen = RACGEN(create_2d_space(), threshold=4, seed=0)
    assert sum(racgen.sample(1).tickets["is_replay"][0] for _ in range(30)) == 20
    draws = racgen.sample(30)
    report_returns(racgen, draws, np.where(draws.tickets["is_replay"], 100, 1))
    assert (racgen.stats()["return"], racgen.primary.generation) == (1, 0)
    assert racgen.auxiliary.generation == 1


@pytest.mark.parametrize("name", ["SPDL", "RACGEN", "CURROT", "DEFAULT"])
def test_self_paced_methods_solve_a_target_that_target_sampling_does_not(name):
    curriculum, learner = (
        METHODS.get(name, TargetSampling)(create_2d_space(), seed=0),
        SpreadingLearner(),
    )
    run_rounds(curriculum, learner, 150)
    success_rate = learner.succeeds(
        create_2d_space().target.sample(200, np.random.default_rng(0))
    ).mean()
    assert success_rate == 0 if name == "DEFAULT" else success_rate > 0.9


@parametrize_methods
@pytest.mark.parametrize("dimension", [1, 3])
@pytest.mark.parametrize("values", [[0], [4], [-7], [0, 8], [-1e9, -1, 1e9]])
def test_degenerate_returns_give_valid_draws_and_finite_stats(create_curriculum, dimension, values):
    space = ContextSpace(np.zeros(dimension), np.logspace(-3, 3, dimension))
    curriculum, rng = create_curriculum(space, seed=0), np.random.default_rng(0)
    keys = list(curriculum.stats())
    run_rounds(curriculum, lambda contexts: 0, 1, size=0)
    run_rounds(curriculum, lambda contexts: rng.choice(values, 30), 4)
    assert list(curriculum.stats()) == keys
    assert curriculum.stats()["rounds"] == 4
    assert np.isfinite(list(curriculum.stats().values())).all()
    assert space.contains_points(curriculum.sample(50).problems).all()


@parametrize_methods
def test_loaded_curriculum_resumes_exactly_with_pending_episodes(create_curriculum, tmp_path):
    def run_delayed_rounds(curriculum, pending_draws):
        for _ in range(12):
            draws, *pending_draws = *pending_draws, curriculum.sample(17)
            report_returns(curriculum, draws, 7 - np.abs(draws.problems[:, 0]))
        return pending_draws

    first, second = (
        create_curriculum(create_2d_space(), seed=0),
        create_curriculum(create_2d_space(), seed=1),
    )
    pending_draws = run_delayed_rounds(first, [first.sample(17), first.sample(17)])
    first.save(tmp_path / "saved")
    second.load(tmp_path / "saved")
    np.testing.assert_array_equal(
        run_delayed_rounds(first, pending_draws)[-1].problems,
        run_delayed_rounds(second, pending_draws)[-1].problems,
    )
    assert first.stats() == second.stats()


@parametrize_methods
def test_invalid_file_leaves_state_unchanged(create_curriculum, tmp_path):
    trained, fresh = (
        create_curriculum(create_2d_space(), seed=0),
        create_curriculum(create_2d_space(), seed=1),
    )
    run_rounds(trained, lambda contexts: contexts[:, 0], 2)
    state, before = trained.state(), repr(fresh.state())
    for key in state:
        save_state(tmp_path / "bad", "curriculum", 1, state | {key: np.nan})
        with pytest.raises(ValueError, match="bad"):
            fresh.load(tmp_path / "bad")
        assert repr(fresh.state()) == before


@pytest.mark.parametrize(
    "setting",
    [
        {"threshold": np.nan},
        {"family": "student"},
        {"episodes": 1},
        {"auxiliary_episodes": 0},
        {"window": -1},
        {"cautious": "no"},
        {"max_divergence": 0},
        {"min_scale": 0},
        {"max_scale": (1, 2, 3)},
        {"min_scale": 2, "max_scale": 1},
        {"initial_risk": 0.1},
    ],
    ids=str,
)
def test_invalid_setting_raises_with_its_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        RACGEN(create_2d_space(), **{"threshold": 4} | setting)


class ConstantRewardEnv(gym.Env):
    """A one-step environment with a constant reward of 5."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.context = (options or {}).get("context")
        return 0, {}

    def step(self, action):
        return 0, 5.0, True, False, {"context": self.context}


@pytest.mark.parametrize("name", METHODS)
def test_wrapped_curriculum_converges_to_the_target(name):
    settings = {"min_steps": 0, "max_move": 0.2} if name == "CURROT" else {}
    curriculum = METHODS[name](create_2d_space(), discount=0.9, **settings)
    env = CurriculumWrapper(ConstantRewardEnv(), curriculum)
    env.reset(seed=0)
    contexts = []
    for _ in range(600):
        contexts.append(env.step(0)[-1]["context"])
        env.reset()
    assert env.stats()["return"] == 5
    np.testing.assert_allclose(np.median(contexts[-60:], axis=0), (7, 7), atol=1)


@pytest.mark.parametrize("name", ["initial", "target"])
def test_distribution_outside_the_box_raises(name):
    with pytest.raises(ValueError, match=f"{name} distribution lies outside"):
        SPDL(ContextSpace(0, 1, **{name: Gaussian(3, 0.1)}), threshold=1)
