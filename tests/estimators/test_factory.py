"""Every built-in filter, compared with the reference and tested for defects known from other libraries."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.estimators import FILTER_FACTORIES, make, track
from tests.estimators import reference

N, STEPS = 6, 40
parametrize_filters = pytest.mark.parametrize("name", FILTER_FACTORIES)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in FILTER_FACTORIES),
        ("floor", {"alpha": 0.05, "method": "subtract"}),
        ("kld", {"alpha": 0.01, "method": "subtract"}),
        ("kld", {"threshold": 9.0}),
        ("switching", {"hazard": 0.3, "threshold": 0.8}),
        ("switching", {"hazard": 0}),
        ("switching", {"hazard": 1}),
        ("switching", {"hazard": [0.01, 0.5, 1, 0.1, 0.02, 0.2]}),
        ("switching", {"hazard": [0.01, 0.5, 1, 0, 0.02, 0.2]}),
    ],
    ids=str,
)
def test_filter_equals_reference(name, options):
    evidence = reference.sample_switching_log_likelihoods(0, STEPS, N)
    expected = reference.run_filter(name, evidence, **options)
    if name == "kld" or (name, options) == ("switching", {}):
        assert 0 < expected.changed.sum() < STEPS / 2
    estimate = track(make(name, n=N, **options), evidence)
    reference.assert_estimates_close(estimate, expected)
    assert not estimate.impossible.any()


@parametrize_filters
def test_impossible_signal_is_flagged_and_counts_as_no_evidence(name):
    uninformative = reference.sample_switching_log_likelihoods(1, STEPS, N)
    impossible = uninformative.copy()
    uninformative[[0, 13]], impossible[[0, 13]] = 0, -np.inf
    estimate = track(make(name, n=N), impossible)
    assert np.flatnonzero(estimate.impossible).tolist() == [0, 13]
    reference.assert_estimates_close(estimate, reference.run_filter(name, uninformative))


@parametrize_filters
def test_signal_for_previously_excluded_intention_is_followed(name):
    intention = np.arange(STEPS) // 20
    estimate = track(make(name, n=N), np.where(np.eye(N)[intention], 0, -np.inf))
    assert_allclose(estimate.belief, np.eye(N)[intention], atol=0.01)
    assert np.flatnonzero(estimate.impossible).tolist() == ([20] if name == "bayes" else [])


@parametrize_filters
def test_likelihoods_too_small_for_float32_are_not_impossible(name):
    evidence = reference.sample_switching_log_likelihoods(2, STEPS, N) - np.float32(5000)
    estimate = track(make(name, n=N), evidence)
    reference.assert_estimates_close(estimate, reference.run_filter(name, evidence))
    assert not estimate.impossible.any()


@parametrize_filters
def test_change_is_followed_after_10_000_agreeing_signals(name):
    estimate = track(make(name, n=N), np.where(np.eye(N)[np.repeat([0, 1], [10_000, 10_010])], 0.0, -2.0))
    assert_allclose(np.sum(estimate.belief, -1), 1, atol=1e-5)
    # Bayes' rule alone needs an equal amount of contrary evidence. The others bound the odds.
    signal_count = np.argmax(np.asarray(estimate.belief)[10_000:, 1] > 0.6) + 1
    assert signal_count == 10_001 if name == "bayes" else 1 < signal_count <= 5
    assert estimate.belief[-1, 1] > 0.98


OPTIONS = {"bayes": [], "floor": ["alpha"], "kld": ["alpha", "threshold"], "switching": ["hazard", "threshold"]}


@parametrize_filters
def test_update_is_traced_once_across_states_values_and_weak_types(name):
    traces = []

    @jax.jit
    def update(estimator, state, evidence):
        traces.append(name)
        return estimator.update(state, evidence)

    for value in (0.1, np.float32(0.02), np.float64(0.03), jnp.asarray(0.04), np.array(0.05)):
        estimator = make(name, n=N, **dict.fromkeys(OPTIONS[name], value))
        state = estimator.init()
        for evidence in reference.sample_switching_log_likelihoods(3, 3, N):
            state, _ = update(estimator, state, evidence)
    assert len(traces) == 1


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("kalman", {}, "'kalman'.*bayes, floor, kld, switching"),
        ("kld", {"hazard": 0.1}, "'hazard'.*alpha, method, threshold"),
        ("bayes", {"alpha": 0.1}, "'alpha'.*none"),
        ("floor", {"method": "clip"}, "'clip'.*subtract, multiply"),
        ("floor", {"alpha": 0.2}, r"alpha=0\.2 is above 1/n = 0\.1667"),
        ("kld", {"alpha": 0}, "alpha.*got 0"),
        ("kld", {"threshold": -1}, "threshold.*-1"),
        ("switching", {"threshold": 8}, "threshold.*between 0 and 1.*8"),
        ("switching", {"hazard": 1.5}, r"hazard.*between 0 and 1.*1\.5"),
        ("switching", {"hazard": -0.1}, r"hazard.*-0\.1"),
        ("switching", {"hazard": np.nan}, "hazard.*nan"),
        ("switching", {"hazard": "high"}, "hazard.*'high'"),
        ("switching", {"hazard": [0.1, 0.2]}, r"hazard.*6 of them.*\(2,\)"),
        ("bayes", {"n": 0}, "n must be an integer.*got 0"),
        ("bayes", {"n": 2.5}, r"n must be an integer.*got 2\.5"),
    ],
)
def test_invalid_options_raise(name, options, message):
    with pytest.raises(ValueError, match=message):
        make(name, **{"n": N, **options})
