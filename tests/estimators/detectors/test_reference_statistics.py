"""The alternatives to the KL test, compared with float64 references."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2_contingency

from intentgym.estimators import CUSUM, ChiSquare, ConsecutiveLow, Filter, Hazard, MeanLikelihood, Windowed, track
from tests.estimators import reference

HAZARD = 0.05


def compute_surprisals(history):
    return [-np.log2(predicted @ likelihood) for predicted, likelihood in history]


def compute_mean_likelihood_score(history):
    return compute_surprisals(history)[-1]


def compute_consecutive_low_score(history):
    return min(compute_surprisals(history[-3:])) if len(history) >= 3 else -1e6


def compute_chi_square_score(history):
    predicted, likelihood = history[-1]
    return chi2_contingency([predicted, likelihood / likelihood.sum()], correction=False).statistic


def compute_cusum_score(history):
    """Return the maximum log-likelihood ratio over all change times, which the recursion computes."""
    ratios = [np.log2(likelihood.mean() / (predicted @ likelihood)) for predicted, likelihood in history]
    return max(sum(ratios[start:]) for start in range(len(ratios) + 1))


CASES = {
    "mean": (MeanLikelihood(3.0), compute_mean_likelihood_score),
    "consecutive": (ConsecutiveLow(0.5, count=3), compute_consecutive_low_score),
    "chi-square": (ChiSquare(1.2), compute_chi_square_score),
    "cusum": (CUSUM(2.0), compute_cusum_score),
}
parametrize_detectors = pytest.mark.parametrize(("detector", "compute_score"), CASES.values(), ids=CASES)


def sample_signals(seed):
    return reference.sample_switching_log_likelihoods(seed, 3, 32, 5) / np.float32(3)


def run_reference(sequence, compute_score, threshold):
    """Return the scores and the beliefs. `compute_score` receives the history since the last alarm."""
    n = sequence.shape[-1]
    belief, history, scores, beliefs = np.full(n, 1 / n), [], [], []
    for likelihood in np.exp(sequence.astype(float)):
        predicted = (1 - HAZARD) * belief + HAZARD / n
        history.append((predicted, likelihood))
        scores.append(compute_score(history))
        if scores[-1] > threshold:
            predicted, history = np.ones(n), []
        belief = predicted * likelihood / (predicted @ likelihood)
        beliefs.append(belief)
    return np.array(scores), np.array(beliefs)


def run_detector(detector, evidence, active=None):
    return track(Filter(5, Hazard(HAZARD), detector=detector), evidence, active)


@parametrize_detectors
@pytest.mark.parametrize("seed", range(3))
def test_scores_alarms_and_restarts_match_reference(detector, compute_score, seed):
    estimate = run_detector(detector, sample_signals(seed))
    scores, beliefs = zip(
        *(run_reference(sequence, compute_score, detector.threshold) for sequence in sample_signals(seed)), strict=True
    )
    assert_allclose(estimate.score, scores, rtol=1e-4, atol=1e-4)
    assert_allclose(estimate.belief, beliefs, rtol=1e-3)
    assert_array_equal(estimate.changed, np.array(scores) > detector.threshold)
    assert 0 < estimate.changed.mean() < 0.5


@parametrize_detectors
def test_inactive_intention_does_not_affect_score(detector, compute_score):
    active = np.array([True, False, True, True, False])
    scores = [
        run_reference(sequence[:, active], compute_score, detector.threshold)[0] for sequence in sample_signals(3)
    ]
    assert_allclose(run_detector(detector, sample_signals(3), active).score, scores, rtol=1e-4, atol=1e-4)


@parametrize_detectors
def test_window_longer_than_sequence_changes_no_score(detector, compute_score):
    windowed, sequence = Windowed(Filter(5, Hazard(HAZARD), detector=detector), 13), sample_signals(4)[0, :12]
    _, estimate = jax.lax.scan(windowed.update, windowed.init(), sequence)
    assert_allclose(estimate.score, run_reference(sequence, compute_score, detector.threshold)[0], rtol=1e-4, atol=1e-4)


@parametrize_detectors
def test_impossible_signals_give_finite_score(detector, compute_score):
    evidence = sample_signals(5)
    evidence[:, 10], evidence[:, 20, 1:], evidence[:, 21, :-1] = -np.inf, -np.inf, -np.inf
    assert np.isfinite(run_detector(detector, evidence).score).all()


def test_only_likelihood_detectors_depend_on_likelihood_scale():
    evidence, two_bits = sample_signals(6), np.float32(np.log(4))
    lowered = run_detector(MeanLikelihood(5.0), evidence - two_bits)
    assert_allclose(lowered.score, run_detector(MeanLikelihood(3.0), evidence).score + 2, atol=1e-4)
    for detector in ChiSquare(1.2), CUSUM(2.0):
        assert_allclose(
            run_detector(detector, evidence - two_bits).score, run_detector(detector, evidence).score, atol=1e-4
        )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ChiSquare(2.5), "threshold must be between 0 and 2"),
        (lambda: CUSUM(-1), "threshold must be between 0 and inf"),
        (lambda: MeanLikelihood(np.nan), "threshold must be between"),
        (lambda: MeanLikelihood([1, 2]), "threshold must be one number"),
        (lambda: ConsecutiveLow(3, count=0), "count must be an integer from 1 to 100"),
    ],
)
def test_invalid_parameters_raise(build, message):
    with pytest.raises(ValueError, match=message):
        build()
