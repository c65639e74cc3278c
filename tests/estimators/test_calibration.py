from typing import Any

import numpy as np
import pytest

from intentgym import estimators
from intentgym.estimators import CUSUM, Filter, Floor, Hazard, UnreachableRateError, calibrate, track, with_threshold
from intentgym.estimators.calibration import get_threshold, search_threshold
from tests.estimators import reference

SIGNALS = reference.sample_switching_log_likelihoods(0, 32, 128, 5) / np.float32(3)
CHANGED = np.broadcast_to((np.arange(128) % 8 == 0) & (np.arange(128) > 0), (32, 128))


def compute_false_alarm_rate(alarms, changed, detection_steps):
    false_alarm_count = 0
    for sequence in zip(np.asarray(alarms), changed, strict=True):
        steps_left = 0
        for alarm, change in zip(*sequence, strict=True):
            steps_left = detection_steps if change else steps_left - 1
            false_alarm_count += alarm and steps_left <= 0
            steps_left = 0 if alarm else steps_left
    return false_alarm_count / changed.size


@estimators.pytree
class UnboundedDetector:
    """A plug-in detector without `threshold_range`, whose scores are negative."""

    threshold: Any
    restarts = False

    def init(self):
        return None

    def update(self, state, comparison):
        score = -20 - comparison.marginal_likelihood
        return state, score, score > self.threshold


@pytest.mark.parametrize(
    ("detector", "detection_steps"),
    [
        (estimators.KLTest(), 3),
        (estimators.MeanLikelihood(0), 1),
        (estimators.ConsecutiveLow(0), 3),
        (estimators.ChiSquare(0), 3),
        (CUSUM(0), 12),
        (estimators.ChangePosterior(window=3), 3),
        (UnboundedDetector(0.0), 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_calibrate_reaches_target_rate_for_every_detector(detector, detection_steps):
    estimator = Filter(5, Hazard(0.1), detector=detector)
    calibration = calibrate(estimator, SIGNALS, 0.02, CHANGED, detection_steps=detection_steps)
    assert calibration.false_alarm_rate == compute_false_alarm_rate(
        track(calibration.estimator, SIGNALS).changed, CHANGED, detection_steps
    )
    assert 0.019 < calibration.false_alarm_rate <= 0.02
    assert calibration.estimator.detector.threshold == calibration.threshold
    assert estimator.detector is detector


def test_score_quantile_misses_target_rate_when_alarms_restart():
    never_alarming = Filter(5, floor=Floor(), detector=CUSUM(np.inf))
    by_quantile = with_threshold(never_alarming, np.quantile(track(never_alarming, SIGNALS).score, 0.95))
    assert track(by_quantile, SIGNALS).changed.mean() < 0.04
    assert track(calibrate(never_alarming, SIGNALS, 0.05).estimator, SIGNALS).changed.mean() == pytest.approx(
        0.05, rel=0.03
    )


@pytest.mark.parametrize("seed", range(20))
def test_search_inverts_any_decreasing_rate(seed):
    rng = np.random.default_rng(seed)
    center, width, target_rate = rng.normal(0, 100), 10 ** rng.uniform(-1, 2), 10 ** rng.uniform(-4, -0.5)

    def measure_rate(threshold):
        return (1 - np.tanh((threshold - center) / width)) / 2

    assert (
        0.98 * target_rate
        <= measure_rate(search_threshold(UnboundedDetector(0.0), measure_rate, target_rate).threshold)
        <= target_rate
    )


def test_tied_scores_give_rate_below_target():
    calibration = search_threshold(CUSUM(0), lambda threshold: 0.1 if threshold < 3 else 0.001, 0.01)
    assert (calibration.threshold, calibration.false_alarm_rate) == (pytest.approx(3), 0.001)


@pytest.mark.parametrize(
    ("measure_rate", "message"),
    [
        (lambda threshold: 0.5, "the highest threshold, 2, still gives 0.5"),
        (lambda threshold: 0.001, "the lowest threshold, 0, gives only 0.001"),
        (lambda threshold: 0.5 * (threshold < 1.5), "at threshold 1.5 it drops from above that to 0"),
    ],
)
def test_unreachable_rate_error_reports_reason(measure_rate, message):
    with pytest.raises(UnreachableRateError, match=f"rate of 0.01 for each step is out of reach: {message}"):
        search_threshold(estimators.ChiSquare(1), measure_rate, 0.01)


def test_with_threshold_reaches_nested_detector():
    nested = estimators.PerObject(estimators.DBN(detector=CUSUM(1)), n_objects=2)
    assert with_threshold(nested, 4).estimator.engine.filter.detector.threshold == 4
    assert get_threshold(nested) == 1
    with pytest.raises(ValueError, match="threshold must be between 0 and inf"):
        with_threshold(nested, -1)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        *(({"false_alarm_rate": rate}, "above 0 and below 1") for rate in (0, 1, 3.7, np.nan, "0.1", None)),
        ({"changed": CHANGED[0]}, r"changed must be booleans of shape \(32, 128\)"),
        ({"changed": CHANGED.astype(int)}, "changed must be booleans"),
        ({"detection_steps": 0}, "detection_steps must be"),
        ({"estimator": estimators.make("bayes", n=5)}, "one detector with a field `threshold`, but .* has none"),
        ({"log_likelihoods": np.zeros((0, 5))}, "no signals"),
        ({"log_likelihoods": np.zeros((9, 4))}, r"shape \[..., T, 5\]"),
    ],
)
def test_invalid_input_raises(overrides, message):
    valid_arguments = {"estimator": estimators.make("kld", n=5), "log_likelihoods": SIGNALS, "false_alarm_rate": 0.02}
    with pytest.raises(ValueError, match=message):
        calibrate(**valid_arguments | overrides)
