"""A window equals the filter, rerun on the last few signals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

from intentgym.estimators import Conditional, Filter, NewFavourite, Observer, Windowed, make
from tests.estimators import reference
from tests.estimators.plugin_components import CumulativeLikelihoodDetector

STEPS, BATCH_SIZE = 12, 3
EVIDENCE = reference.sample_switching_log_likelihoods(0, BATCH_SIZE, STEPS, 4)


def scan_updates(estimator, *inputs, masked=False):
    """Return the estimates for `inputs`. Both are `[batch, step, ...]`."""
    inputs = jax.tree.map(lambda x: np.moveaxis(x, 0, -1), inputs)
    initial_state = estimator.init((BATCH_SIZE,), masked=masked)
    estimate = jax.lax.scan(lambda state, step: estimator.update(state, *step), initial_state, inputs)[1]
    return jax.tree.map(lambda x: np.moveaxis(np.asarray(x), -1, 0), estimate)


def evaluate_windows(compute_last_value, window):
    """Return `compute_last_value((batch_index, steps))` for the window that ends at each step."""
    spans = [slice(max(t + 1 - window, 0), t + 1) for t in range(STEPS)]
    return np.array([[compute_last_value((batch_index, span)) for span in spans] for batch_index in range(BATCH_SIZE)])


@pytest.mark.parametrize(
    ("name", "window", "masked"), [("bayes", 3, True), ("kld", 4, False), ("switching", 1, True), ("floor", 20, True)]
)
def test_window_equals_builtin_filter_rerun(name, window, masked):
    active = (np.random.default_rng(0).random(EVIDENCE.shape) < 0.7) | (np.arange(4) == 0) | (not masked)
    estimate = scan_updates(Windowed(make(name, 4), window), EVIDENCE, active if masked else None, masked=masked)
    fields = (
        evaluate_windows(lambda index, i=i: reference.run_filter(name, EVIDENCE[index], active[index])[i][-1], window)
        for i in range(3)
    )
    reference.assert_estimates_close(estimate, reference.FilterTrace(*fields))


def test_observer_passes_each_steps_evidence_to_conditional_transition():
    jumps = np.float32(np.random.default_rng(1).random((BATCH_SIZE, STEPS)))
    transition = Conditional(
        lambda evidence: (1 - evidence["jump"]) * jnp.eye(4) + evidence["jump"] * jnp.roll(jnp.eye(4), 1, 1)
    )
    observer = Observer(lambda evidence: evidence["log_likelihoods"], Windowed(Filter(4, transition), BATCH_SIZE))
    matrices = np.multiply.outer(1 - jumps, np.eye(4)) + np.multiply.outer(jumps, np.roll(np.eye(4), 1, 1))
    expected = evaluate_windows(
        lambda index: reference.run_forward_algorithm(EVIDENCE[index], matrices[index])[-1], BATCH_SIZE
    )
    assert_allclose(scan_updates(observer, {"log_likelihoods": EVIDENCE, "jump": jumps}).belief, expected, atol=1e-5)


def test_plugin_detector_keeps_one_state_from_oldest_copy():
    def compute_marginal_likelihood(index):
        log_likelihoods = np.float64(EVIDENCE[index])
        return softmax(log_likelihoods[:-1].sum(0)) @ np.exp(log_likelihoods[-1] - log_likelihoods[-1].max())

    estimate = scan_updates(Windowed(Filter(4, detector=CumulativeLikelihoodDetector()), 3), EVIDENCE)
    assert_allclose(estimate.score, evaluate_windows(compute_marginal_likelihood, 3).cumsum(1), rtol=1e-4)


@pytest.mark.parametrize("window", [1, 3])
def test_new_favourite_alarms_once_when_no_window_contains_both_intentions(window):
    # Only a full window of signals exceeds the threshold, so no copy of the filter sees both intentions exceed it.
    signals = np.float32(np.eye(4)[np.arange(STEPS) // 6] * 1.8 / window)
    estimate = scan_updates(Windowed(Filter(4, detector=NewFavourite()), window), np.stack(BATCH_SIZE * [signals]))
    assert estimate.changed.tolist() == BATCH_SIZE * [[t == 5 + window for t in range(STEPS)]]


def test_eager_update_accepts_same_arguments_as_filter():
    windowed = Windowed(Filter(2), 2)
    large_offset_evidence = np.array([[0, 0], [np.log(3), 0]]) - 1e9
    state, estimate = windowed.update(windowed.init((2,)), large_offset_evidence, context={"shared": 0.5})
    assert_allclose(estimate.belief, [[0.25, 0.5], [0.75, 0.5]], atol=1e-5)
    state, estimate = windowed.update(state, [[0, 0], [np.nan, 0]], [True, False])
    assert_allclose(estimate.belief, [[1, 1], [0, 0]], atol=1e-6)
    assert_allclose(windowed.update(state, np.zeros((2, 2)))[1].belief, 0.5, atol=1e-6)


WINDOWED = Windowed(Filter(3, detector=NewFavourite()), 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Windowed("kld", 3), "needs a filter.*got 'kld'"),
        (lambda: Windowed(Filter(3), 0), "window must be an integer from 1 to 100, got 0"),
        (lambda: WINDOWED.update(WINDOWED.init(), [0, 0]), r"shape \(3,\), got \(2,\)"),
        (lambda: WINDOWED.update(WINDOWED.init(), [0, np.nan, 0]), r"index \(1,\) is NaN"),
        (lambda: WINDOWED.update(WINDOWED.init(), [0, 0, 0], [True]), r"active has shape \(1,\)"),
    ],
)
def test_invalid_input_raises_with_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
