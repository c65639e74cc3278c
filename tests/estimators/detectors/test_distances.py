"""The floor and the KL test on the paper's figures 3, 4 and 6."""

import numpy as np
import pytest

from intentgym import estimators
from intentgym.estimators import Filter, KLTest, make, track
from tests.estimators import reference

BINS = (np.arange(50) + 0.5) * 15 / 50


def run_figure_3(estimator, prior_mean=3):
    """Return the estimates for 100 signals g, after a first signal that sets the prior f."""
    f, g = -0.5 * ((BINS - prior_mean) / 0.5) ** 2, -0.5 * ((BINS - 10) / 2.5) ** 2
    return estimators.Estimate(*(np.asarray(field)[1:] for field in track(estimator, [f] + 100 * [g])))


def has_converged(estimate):
    return abs(BINS[estimate.belief.argmax(-1)] - 10) <= 0.31


@pytest.mark.parametrize(("mass", "updates"), [(0.01, 2), (1e-10, 9), (1e-30, 68)])
def test_higher_floor_converges_sooner(mass, updates):
    assert has_converged(run_figure_3(make("floor", n=50, alpha=mass / 50))).argmax() + 1 == updates


def test_filter_without_floor_does_not_converge_in_100_updates():
    estimate = run_figure_3(make("bayes", n=50))
    assert not has_converged(estimate).any()
    # A product of Gaussians has the precision-weighted mean.
    assert BINS[estimate.belief[-1].argmax()] == pytest.approx((3 * 4 + 10 * 16) / (4 + 16), abs=0.15)


@pytest.mark.parametrize(("prior_mean", "bits", "expects_alarm"), [(3, 14.3, True), (7, 7.8, False), (8, 6.3, False)])
def test_threshold_8_alarms_only_for_distant_prior(prior_mean, bits, expects_alarm):
    estimate = run_figure_3(make("kld", n=50, threshold=8), prior_mean)
    assert estimate.score[0] == pytest.approx(bits, abs=0.05)
    assert estimate.changed[0] == expects_alarm
    assert has_converged(estimate)[0] == expects_alarm


@pytest.mark.parametrize("n", [2, 24, 411])
def test_kl_test_alarms_at_upper_bound_but_not_at_lower_bound(n):
    first, second = np.where(np.eye(n)[:2], 0, -np.inf)
    estimate = track(make("kld", n=n), [first, np.zeros(n), first, second])
    lower, _, upper = reference.compute_threshold_bounds(n, 0.01 / n)
    np.testing.assert_allclose(estimate.score, [lower, lower, 0, upper], atol=1e-3)
    assert estimate.changed.tolist() == [False, False, False, True]


def test_kl_test_floors_its_inputs_in_filter_without_floor():
    first, second = np.where(np.eye(6)[:2], 0.0, -50.0)
    estimate = track(Filter(6, detector=KLTest()), [first, first, first, second])
    assert estimate.changed.tolist() == [False, False, False, True]
    assert estimate.score[-1] == pytest.approx(reference.compute_threshold_bounds(6, 0.01 / 6)[2], rel=1e-5)
    np.testing.assert_allclose(estimate.belief[-1], np.exp(second), rtol=1e-4)
