import jax
import jax.numpy as jnp
import numpy as np
import pytest

from intentgym.estimators import kld_thresholds, symmetric_kld
from tests.estimators import reference


def test_distance_equals_equations_6_and_7_after_normalizing():
    p, q = np.random.default_rng(0).dirichlet(np.full(6, 0.5), size=(2, 20))
    expected = list(map(reference.compute_symmetric_kld, p, q))
    np.testing.assert_allclose(symmetric_kld(3 * p, 1e-60 * q), expected, rtol=1e-5)
    np.testing.assert_allclose(symmetric_kld(q, p), expected, rtol=1e-5)


def test_shared_zero_adds_nothing_and_unshared_zero_is_infinite():
    assert symmetric_kld([0.2, 0.8, 0], [0.2, 0.8, 0]) == 0
    assert symmetric_kld([0.2, 0.8, 0], [0.8, 0.2, 0]) == pytest.approx(2.4)
    assert symmetric_kld([0.2, 0.8, 0], [0.2, 0.7, 0.1]) == np.inf


def test_distance_has_exact_curvature_at_equality_and_keeps_tiny_probabilities():
    compute_curvature = jax.grad(jax.grad(lambda x: symmetric_kld(jnp.array([x, 1 - x]), jnp.array([0.5, 0.5]))))
    assert compute_curvature(0.5) == pytest.approx(8 / np.log(2), rel=1e-4)
    assert symmetric_kld([1, 2.0**-200], [0.5, 0.5]) == pytest.approx(100)


def test_thresholds_match_paper_values():
    thresholds = kld_thresholds(24, 0.01 / 24)
    assert (thresholds.lower, thresholds.threshold, thresholds.upper) == pytest.approx((10.64, 15.12, 22.21), abs=0.005)


@pytest.mark.parametrize(
    ("n", "mass"), [(3, 0.01), (4, 0.01), (7, 0.01), (50, 0.01), (410, 0.01), (5, 0.5), (24, 1e-4), (25, 1e-10)]
)
def test_threshold_is_minimum_distance_over_partitions(n, mass):
    assert kld_thresholds(n, mass / n) == pytest.approx(reference.compute_threshold_bounds(n, mass / n), rel=1e-9)


@pytest.mark.parametrize(("n", "mass"), [(2, 0.01), (411, 0.01), (500, 0.01), (24, 0.5)])
def test_threshold_is_midpoint_when_paper_rule_is_out_of_bounds(n, mass):
    lower, minimum, upper = reference.compute_threshold_bounds(n, mass / n)
    assert not lower < minimum < upper
    assert kld_thresholds(n, mass / n) == pytest.approx((lower, (lower + upper) / 2, upper), rel=1e-9)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (symmetric_kld, ([1, 1], [1, 1, 1]), "p has 2.*q has 3"),
        (symmetric_kld, ([1, 1], [1, np.nan]), "q must.*NaN"),
        (symmetric_kld, ([0, 0], [1, 1]), "p has a row of zeros"),
        (kld_thresholds, (24, 0.05), "above 1/n"),
        (kld_thresholds, (24, 0), "alpha.*got 0"),
        (kld_thresholds, (2.5, 0.01), r"n must be an integer.*2\.5"),
    ],
)
def test_invalid_input_raises(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
