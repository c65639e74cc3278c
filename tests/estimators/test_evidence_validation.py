"""Results depend on the evidence's values, and not on its dtype or on the entry point."""

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from intentgym import estimators
from intentgym.envs import BeliefWrapper
from intentgym.estimators import Filter, Hazard, Live, MeanLikelihood, Motion, Observer, Windowed, track

HAZARD, THRESHOLD_BITS = 0.1, 200
FILTER = Filter(3, Hazard(HAZARD), detector=MeanLikelihood(THRESHOLD_BITS))
EVIDENCE = np.array([[-150.0, -160, -170], [-3, -1, -2], [-120, -121, -119], [303, 300, 301], [-401, -400, -402]])
ALL_ACTIVE = np.ones(EVIDENCE.shape, bool)
CONVERSIONS = {
    "float64": np.float64,
    "float32": np.float32,
    "int64": np.int64,
    "int16": np.int16,
    "list": np.ndarray.tolist,
    "jax-int32": jnp.int32,
}

pytestmark = pytest.mark.usefixtures("no_xla_optimizations")


def compute_reference(evidence):
    """Return the beliefs and the scores of `FILTER`, in float64."""
    belief, beliefs, scores = np.full(3, 1 / 3), [], []
    for row in evidence:
        log_joint = np.log((1 - HAZARD) * belief + HAZARD / 3) + row
        scores.append(np.clip(-logsumexp(log_joint) / np.log(2), -1e6, 1e6))
        beliefs.append(belief := softmax(row if scores[-1] > THRESHOLD_BITS else log_joint))
    return np.array(beliefs), np.array(scores)


def stack_estimates(estimates):
    return estimators.Estimate(*map(np.stack, zip(*estimates, strict=True)))


def run_updates(estimator, evidence):
    state, estimates = estimator.init(), []
    for row in evidence:
        state, estimate = estimator.update(state, row)
        estimates.append(estimate)
    return stack_estimates(estimates)


def run_live(estimator, evidence):
    live = Live(estimator, evidence[0])
    return stack_estimates([live.update(row) for row in evidence])


def run_belief_wrapper(evidence):
    rows = iter(evidence)
    env = BeliefWrapper(gym.make("CartPole-v1"), lambda observation, info: next(rows), FILTER)
    results = [env.reset(seed=0), *(env.step(step % 2) for step in range(len(evidence) - 1))]
    return stack_estimates(
        (observation[env.layout["belief"]], info["alarm_score"], info["alarm"], info["impossible"])
        for observation, *_, info in results
    )


def track_batch(evidence):
    """64 sequences select the tiling that vectorizes over sequences. The others have different offsets."""
    batch = np.zeros((64, *EVIDENCE.shape), np.asarray(evidence).dtype)
    batch[5] = evidence
    return jax.tree.map(lambda field: field[5], track(FILTER, batch))


ENTRY_POINTS = {
    "track": lambda evidence: track(FILTER, evidence),
    "track-batch": track_batch,
    "track-context": lambda evidence: track(FILTER, evidence, context=np.zeros(5)),
    "track-traced-mask": lambda evidence: jax.jit(lambda mask: track(FILTER, evidence, mask))(ALL_ACTIVE),
    "update": lambda evidence: run_updates(FILTER, evidence),
    "windowed": lambda evidence: run_updates(Windowed(FILTER, 5), evidence),
    "observer": lambda evidence: run_updates(Observer(lambda step: evidence[step], FILTER), range(5)),
    "belief-wrapper": run_belief_wrapper,
    "live": lambda evidence: run_live(FILTER, evidence),
    "live-windowed": lambda evidence: run_live(Windowed(FILTER, 5), evidence),
}


def assert_matches_reference(estimate, evidence):
    beliefs, scores = compute_reference(evidence)
    assert_allclose(estimate.belief, beliefs, atol=2e-5)
    assert_allclose(estimate.score, scores, rtol=1e-5, atol=1e-4)
    assert not np.any(estimate.impossible)


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_every_dtype_matches_reference(entry_point):
    for convert in CONVERSIONS.values():
        estimate = ENTRY_POINTS[entry_point](convert(EVIDENCE))
        assert_matches_reference(estimate, EVIDENCE)
        assert estimate.changed.tolist() == [True, False, False, False, True]


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_large_offset_preserves_belief_and_score(entry_point):
    evidence = EVIDENCE + np.array([-3e5 - 0.37, 0, -1e9, 1e9, -5e4 + 0.11])[:, None] + [0, 0.013, 0.027]
    assert_matches_reference(ENTRY_POINTS[entry_point](evidence), evidence)


@given(st.lists(st.floats(-1e10, 1e10), min_size=5, max_size=5))
@settings(derandomize=True, deadline=None, max_examples=40)
def test_track_matches_reference_for_any_row_offsets(offsets):
    evidence = EVIDENCE + np.array(offsets)[:, None]
    assert_matches_reference(track(FILTER, evidence), evidence)


def test_offset_beyond_float32_range_is_not_impossible_evidence():
    estimate = track(FILTER, np.full((5, 3), -1e300))
    assert (estimate.score[0], estimate.impossible[0]) == (1e6, False)


def test_inactive_entry_does_not_affect_offset():
    row, mask = np.array([-150.0, -151, 1e30]), np.array([True, True, False])

    def update_with_mask(active):
        return FILTER.update(FILTER.init(), row, active)[1]

    for estimate in update_with_mask(mask), jax.jit(update_with_mask)(mask):
        assert_allclose(estimate.belief, [*softmax(row[:2]), 0], atol=1e-6)
        assert_allclose(estimate.score, -logsumexp(row[:2], b=0.5) / np.log(2), rtol=1e-6)


def test_traced_float64_and_traced_list_match_reference():
    assert_matches_reference(jax.jit(track)(FILTER, EVIDENCE.tolist()), EVIDENCE)
    evidence = EVIDENCE - 1e9
    with jax.enable_x64():
        assert_matches_reference(jax.jit(track)(FILTER, evidence), evidence)


@estimators.pytree
class LogScaleDetector:
    """A custom detector without batch-axis support, which the filter maps with `jax.vmap`."""

    restarts = False

    def init(self):
        return None

    def update(self, state, comparison):
        return None, comparison.log_scale, comparison.log_scale > 0


def test_custom_detector_receives_row_maximum_for_each_batch_index():
    bayes_filter = Filter(3, detector=LogScaleDetector())
    evidence = EVIDENCE[:, None] + np.array([0, 1000])[:, None]  # [5, 2, n]
    for estimator in bayes_filter, Windowed(bayes_filter, 2):
        _, estimate = estimator.update(estimator.init((2, 5)), evidence.T)
        assert_array_equal(estimate.score, evidence.max(-1).T)


@pytest.mark.parametrize(
    "detector",
    [
        estimators.KLTest(),
        estimators.ConsecutiveLow(150),
        estimators.ChiSquare(1),
        estimators.CUSUM(1),
        estimators.ChangePosterior(window=2),
        estimators.NewFavourite(),
    ],
    ids=lambda detector: type(detector).__name__,
)
def test_every_detector_gives_float32_result_for_float64(detector):
    estimator = Filter(3, Hazard(HAZARD), estimators.Floor(), detector)
    for fields in zip(run_updates(estimator, EVIDENCE), run_updates(estimator, np.float32(EVIDENCE)), strict=True):
        assert_allclose(*fields, rtol=1e-6)


def test_calibration_is_independent_of_dtype():
    evidence = np.random.default_rng(0).integers(-400, -150, (64, 5, 3))
    results = [estimators.calibrate(FILTER, CONVERSIONS[name](evidence), 0.1)[1:] for name in CONVERSIONS]
    assert len(set(results)) == 1
    threshold, false_alarm_rate = results[0]
    assert threshold > 150 / np.log(2)
    assert false_alarm_rate == pytest.approx(0.1, rel=0.02)


def test_live_filter_validates_signal_and_compiles_once():
    live = Live(FILTER, (0, 0, 0))
    with jax.no_tracing():
        assert live.update([-1e9, -np.inf, -1e9]).belief.tolist() == [0.5, 0, 0.5]
    for signal, message in ([0, np.nan, 0], r"index \(1,\) is NaN"), ([0, 0], r"3 intentions, got shape \(2,\)"):
        with pytest.raises(ValueError, match=message):
            live.update(signal)


GOALS_M = [[3, 0, -3], [0, 3, 0]]


@pytest.mark.parametrize(
    "estimator",
    [
        estimators.Adaptive(GOALS_M),
        estimators.GoalGRU.shipped().with_goals(GOALS_M),
        Observer(estimators.SwitchModel(GOALS_M), FILTER),
        estimators.DBN(),
        estimators.MotionGRU.shipped(),
        estimators.continuous(),
        Observer(estimators.HeadingModel(), Filter(4)),
    ],
    ids=["adaptive", "goal-gru", "switch-model", "dbn", "motion-gru", "continuous", "heading"],
)
def test_raw_signal_estimator_is_independent_of_dtype(estimator):
    def run_with_dtype(convert):
        if estimator.n == 3:
            signal = {"pose": convert(np.array([1, 1, 0, 1])), "press": convert(np.array([1, 0, 0]))}
        else:
            signal = Motion(*convert(np.array([2, 0, 1, 5, -5, 1, 1, 0])))
        return run_updates(estimator, [signal])

    expected = run_with_dtype(np.float32)
    for name in "float64", "int64", "list":
        for fields in zip(run_with_dtype(CONVERSIONS[name]), expected, strict=True):
            assert_allclose(*fields, atol=1e-5)
