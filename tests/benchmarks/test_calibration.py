"""Thresholds calibrated on simulated users, and the parameters of `kld-fitted`."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy.optimize import minimize

from intentgym import benchmarks, envs, estimators
from intentgym.benchmarks.detectors import recorded_episodes
from tests.estimators import reference

FITTED_ESTIMATOR = envs.make_task("wheelchair", "kld-fitted").estimator


@pytest.fixture(scope="module")
def tuning_episodes():
    return benchmarks.record("wheelchair", "manual", episodes=256, seed=1000, user="population")


def test_simulated_and_recorded_episodes_give_same_threshold(tuning_episodes):
    bayes_filter = estimators.Filter(24, floor=estimators.Floor(), detector=estimators.CUSUM(0))
    simulated = benchmarks.calibrate("wheelchair", bayes_filter, 0.05, episodes=1)
    observations = {name: rows[:-1] for name, rows in tuning_episodes[0].items()}
    model = estimators.SwitchModel(FITTED_ESTIMATOR.user_model.goals_m)
    recorded = estimators.calibrate(
        bayes_filter, jax.jit(jax.vmap(model))(observations), 0.05, observations["intent_changed"]
    )
    assert simulated[1:] == recorded[1:]
    assert simulated.estimator.detector.threshold == simulated.threshold


def test_calibrated_dbn_keeps_rate_on_other_episodes():
    calibration = benchmarks.calibrate("wall", estimators.DBN(detector=estimators.ChiSquare(0)), 0.01)
    totals = recorded_episodes.score_estimator(
        recorded_episodes.record_episodes("wall", "population", 256, 1001),
        envs.make_task("wall", calibration.estimator).estimator,
    )
    assert totals["false_alarms"].sum() / totals["scored"].sum() == pytest.approx(0.01, rel=0.25)


def test_calibrate_defaults_to_tuning_user_and_unassisted_agent_of_plugin_task(shelf_task):
    observer = envs.make_task(shelf_task, "switching").estimator
    estimator = dataclasses.replace(observer, filter=dataclasses.replace(observer.filter, detector=estimators.CUSUM(0)))
    calibration = benchmarks.calibrate(shelf_task, estimator, 0.02, episodes=64)
    assert calibration.false_alarm_rate == pytest.approx(0.02, rel=0.1)
    explicit = benchmarks.calibrate(shelf_task, estimator, 0.02, episodes=64, user="steady", agent="manual")
    assert explicit.threshold == calibration.threshold
    assert benchmarks.calibrate(shelf_task, estimator, 0.02, episodes=64, user="shaky").threshold != explicit.threshold


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "car"}, "Unknown environment 'car'"),
        ({"estimator": None}, "nothing to calibrate"),
        ({"estimator": "floor"}, "one detector with a field `threshold`"),
        ({"agent": "greedy+kld"}, "Unknown agent"),
        ({"user": "tired"}, "Unknown user"),
        ({"episodes": 0}, "episodes must be"),
        ({"false_alarm_rate": 2}, "above 0 and below 1"),
    ],
)
def test_calibrate_rejects_invalid_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        benchmarks.calibrate(**{"env": "wheelchair", "estimator": "kld", "false_alarm_rate": 0.01} | settings)


def test_kld_fitted_has_maximum_likelihood_cone_and_slip(tuning_episodes):
    pose, press, intent = (
        np.concatenate([e[name][:-1] for e in tuning_episodes]) for name in ("pose", "press", "intent")
    )
    (x, y, cos, sin), goals = pose.T.astype(float), FITTED_ESTIMATOR.user_model.goals_m[:, intent]
    bearing_deg = np.angle((goals[0] - x + 1j * (goals[1] - y)) / (cos + 1j * sin), deg=True)

    def compute_loss(parameters):
        return -np.log((reference.compute_button_probabilities(bearing_deg, *parameters) * press.T).sum(0)).mean()

    best = minimize(
        compute_loss, [12, 0.1], method="Nelder-Mead", bounds=[(1, 45), (0.001, 1)], options={"xatol": 0.003}
    )
    assert best.x == pytest.approx(
        np.array([FITTED_ESTIMATOR.user_model.cone_deg, FITTED_ESTIMATOR.user_model.slip]), rel=0.02
    )


@pytest.mark.verify_results
def test_kld_fitted_threshold_maximizes_f1_and_paper_threshold_never_fires():
    recorded = recorded_episodes.record_episodes("wheelchair", "population", 256, 1000)
    paper_thresholds = estimators.kld_thresholds(24, 0.01 / 24)

    def compute_f1(threshold):
        estimator = estimators.with_threshold(FITTED_ESTIMATOR, threshold)
        totals = {name: x.sum() for name, x in recorded_episodes.score_estimator(recorded, estimator).items()}
        return 2 * totals["detected"] / (totals["changes"] + totals["detected"] + totals["false_alarms"])

    scores = {threshold: compute_f1(threshold) for threshold in paper_thresholds.threshold * np.linspace(0.2, 1, 41)}
    assert max(scores, key=scores.get) == pytest.approx(FITTED_ESTIMATOR.filter.detector.threshold), scores
    assert scores[paper_thresholds.threshold] == 0
