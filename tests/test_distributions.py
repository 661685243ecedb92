"""The Gaussian and Cauchy context distributions, compared with SciPy."""

import pickle

import numpy as np
import pytest
from scipy import stats

from gym_atlas.distributions import Cauchy, Gaussian

LOCATION = np.array([1.0, -2.0, 0.5])
FACTOR = np.array([[2.0, 0, 0], [-1, 0.5, 0], [0.3, 0.2, 1.5]])
SHAPE = FACTOR @ FACTOR.T


@pytest.mark.parametrize(
    ("family", "reference", "radii"),
    [
        (Gaussian, stats.multivariate_normal(LOCATION, SHAPE), stats.chi2(3)),
        (Cauchy, stats.multivariate_t(LOCATION, SHAPE, df=1), stats.f(3, 1, scale=3)),
    ],
)
def test_densities_and_samples_agree_with_scipy(family, reference, radii):
    distribution = family(LOCATION, FACTOR)
    points = distribution.sample(5000, np.random.default_rng(0))
    np.testing.assert_allclose(distribution.log_density(points), reference.logpdf(points))
    offsets = points - LOCATION
    squared_norms = (offsets @ np.linalg.inv(SHAPE) * offsets).sum(axis=1)
    assert stats.kstest(squared_norms, radii.cdf).pvalue > 0.01


def test_one_dimensional_cauchy_matches_scipy():
    points = np.linspace(-50, 50, 11)
    np.testing.assert_allclose(
        Cauchy(3, 2).log_density(points[:, None]), stats.cauchy(3, 2).logpdf(points)
    )


def test_scalar_vector_and_matrix_scales_are_equivalent():
    forms = {Gaussian([0, 1], scale) for scale in (2, [2, 2], 2 * np.eye(2))}
    assert forms == {Gaussian((0.0, 1.0), 2.0)}
    assert Cauchy([0, 1], 2) not in forms
    assert repr(Cauchy([0, 1], 2)) == "Cauchy([0.0, 1.0], [2.0, 2.0])"


def test_distribution_and_its_copies_are_immutable():
    location = LOCATION.copy()
    original = Cauchy(location, FACTOR)
    location[0] = 9
    for distribution in (original, pickle.loads(pickle.dumps(original))):
        assert distribution == Cauchy(LOCATION, FACTOR)
        with pytest.raises(ValueError, match="read-only"):
            distribution.factor[0, 0] = 1
        with pytest.raises(AttributeError):
            distribution.location = location


@pytest.mark.parametrize(
    ("location", "scale", "message"),
    [
        ([], 1, "one number for each axis"),
        ([[0, 0]], 1, "one number for each axis"),
        ([0, np.nan], 1, "finite"),
        ("0", 1, "finite"),
        ([0, 0], [1, 0], "positive"),
        ([0, 0], [1, 1, 1], "2 numbers"),
        ([0, 0], [[2, 1], [1, 2]], "lower-triangular"),
    ],
)
def test_invalid_parameters_raise(location, scale, message):
    with pytest.raises(ValueError, match=message):
        Gaussian(location, scale)


def test_log_density_requires_two_dimensional_points():
    with pytest.raises(ValueError, match=r"shape \(n, 1\)"):
        Gaussian(0, 1).log_density([0, 1])
