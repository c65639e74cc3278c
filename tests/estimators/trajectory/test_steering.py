import copy
import operator
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import jax.monitoring
import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from intentgym.estimators import Steering, Tracker
from intentgym.recordings import fit, fitting, infer, read
from intentgym.recordings.cross_validation import CrossValidationSplit
from tests.estimators.trajectory.simulated_logs import (
    GOAL_POSITIONS,
    GOALS,
    compute_reference_beliefs,
    get_belief_array,
    simulate_reaches,
)

LOG = simulate_reaches()
GOAL_POINTS = {name: (x, y) for name, x, y in GOALS.itertuples(index=False)}
ROOM = {"door": (4, 1), "desk": (0, 4), "window": (-3, 2)}
fast_settings = settings(max_examples=15, deadline=None, derandomize=True)


def test_filtering_and_smoothing_match_the_reference_across_blocks():
    log = simulate_reaches(legs=11, hz=200)
    log.loc[700, ["x", "y"]] = 2
    log.loc[900:, "t"] += 300
    filtered, smoothed = compute_reference_beliefs(log, Steering())
    assert_allclose(get_belief_array(infer(log, GOALS)), filtered, atol=2e-3)
    assert_allclose(get_belief_array(infer(log, GOALS, smooth=True)), smoothed, atol=2e-3)


def test_belief_is_causal_and_ignores_labels():
    assert_array_equal(
        get_belief_array(infer(LOG[:100].drop(columns="goal"), GOALS)), get_belief_array(infer(LOG, GOALS))[:100]
    )


@fast_settings
@given(st.floats(-9, 9), st.floats(0, 7), st.booleans(), st.floats(-1e7, 1e7), st.permutations(range(9)))
def test_belief_is_invariant_to_frame_unit_and_goal_order(power, angle, mirror, shift, order):
    def moved(table):
        z = ((table["x"] + (-1j if mirror else 1j) * table["y"]).to_numpy() * np.exp(1j * angle) + shift) * 10**power
        return table.assign(x=z.real, y=z.imag)

    assert_allclose(
        get_belief_array(infer(moved(LOG), moved(GOALS).iloc[order])),
        get_belief_array(infer(LOG, GOALS))[:, order],
        atol=1e-3,
    )


@pytest.mark.parametrize(("hz", "noise"), [(5, 0.002), (1000, 0.002), (200, 0.02)])
def test_score_is_robust_to_rate_and_jitter(hz, noise):
    usual = infer(LOG, GOALS).scores.log_loss_bits
    assert usual < 1.8
    assert infer(simulate_reaches(hz=hz, noise=noise), GOALS).scores.log_loss_bits == pytest.approx(usual, abs=0.3)


def infer_among_few_goals(log, goals=ROOM, **options):
    """The beliefs and alarms. A second trial fills the nine slots, so that no other program is compiled."""
    few = pd.DataFrame([(name, *position, 0) for name, position in goals.items()], columns=["id", "x", "y", "trial"])
    result = infer(pd.DataFrame(log).assign(trial=0), pd.concat([few, GOALS.assign(trial=1)]), **options)
    return result.belief[: len(goals)].T, result.changed


@pytest.mark.parametrize("pause", ["gap", "dropout", "sampled"])
@pytest.mark.parametrize("n", [2, 3])
def test_pause_far_from_goals_is_no_evidence(pause, n):
    t = np.r_[np.arange(40) / 10, [] if pause == "gap" else np.arange(40, 3000) / 10, 304]
    x = np.where((t > 3.95) & (t < 304) & (pause == "dropout"), np.nan, np.minimum(t, 3.9) / 2)
    belief, changed = infer_among_few_goals({"t": t, "x": x, "y": x / 4}, dict(list(ROOM.items())[:n]))
    assert belief[39, 0] > 0.95
    assert_allclose(belief[-1], belief[39], atol=1e-3)
    assert not changed.any()


@pytest.mark.parametrize("hz", [5, 100])
@pytest.mark.parametrize("n", [2, 3, 5])
@pytest.mark.parametrize("share", [0.93, 1, 1.03])
def test_one_reach_ends_on_the_goal_that_was_reached(n, hz, share):
    t, positions = np.arange(30 * hz) / hz, 0.42 * np.exp(1j * np.pi * np.linspace(0.25, 0.75 if n == 2 else 1.25, n))
    u = np.minimum(t, 1)
    x = share * positions[0].real * (10 * u**3 - 15 * u**4 + 6 * u**5)
    belief, changed = infer_among_few_goals(
        {"t": t, "x": x, "y": x}, {f"g{i}": (z.real, z.imag) for i, z in enumerate(positions)}
    )
    assert not belief[hz // 2 :].argmax(1).any()
    assert belief[3 * hz :, 0].min() > 0.6
    assert not changed.any()


def test_resting_joystick_is_no_evidence():
    t = np.arange(600) / 20
    x, on = np.clip(t - 5, 0, 4) / 2, (t > 5) & (t < 9)
    log = {"t": t, "x": x, "y": x / 4, "ux": np.where(on, 1, -0.004), "uy": np.where(on, 0.25, 0.003)}
    belief, changed = infer_among_few_goals(log)
    assert_allclose(belief[99], 1 / 3, atol=1e-3)
    assert belief[-1, 0] > 0.95
    assert not changed.any()


@pytest.mark.parametrize("row", [0, 1, 60])
def test_position_outlier_is_rejected(row):
    t = np.arange(80) / 20
    stray, clean = (
        infer_among_few_goals({"t": t, "x": np.where(t == t[row], x, t / 2), "y": t / 8})
        for x in (3 if row < 2 else 0, np.nan)
    )
    assert_allclose(stray[0], clean[0], atol=0.1 if row == 0 else 1e-5)
    assert not stray[1].any()


def test_fit_keeps_positions_and_labels_of_merged_topics():
    row = np.arange(6000)
    x, goal = np.where(row % 5 == 2, np.sin(row / 100), np.nan), np.where(row % 5 == 3, "door", "")
    rows, _ = fitting._select_fit_rows(
        read({"t": row / 100 + 0.001, "x": x, "y": x, "goal": goal}, ROOM), subsample=True
    )
    assert np.isfinite(x[rows]).sum() == (goal[rows] == "door").sum() == 1200


def test_held_out_runs_are_scored_independently():
    runs = [simulate_reaches(seed, legs=1 + seed) for seed in range(3)]
    runs[2].loc[:20, "goal"] = None
    recording = read(pd.concat(run.assign(trial=trial) for trial, run in enumerate(runs)), GOALS)
    models = Steering(direct=5), Steering(direct=200)
    held_out = CrossValidationSplit.from_recording(recording, 2).score_groups(
        recording.stream, recording.labels, models, Steering()
    )
    for each, run, model in zip(held_out, runs, models + models[:1], strict=True):
        fitted, default = infer(run, GOALS, model).scores, infer(run, GOALS).scores
        expected = fitted.rows, fitted.log_loss_bits, default.log_loss_bits
        assert (each["rows"], each["fitted_bits"], each["default_bits"]) == pytest.approx(expected)


def test_after_an_arrival_no_other_goal_is_favoured():
    x = np.r_[np.linspace(0, 1, 40), np.ones(40)]
    belief = get_belief_array(infer({"t": np.arange(80) / 20, "x": x, "y": 0 * x}, GOALS))[-1]
    assert_allclose(belief[1:], belief[1:].mean(), rtol=0.05)


@pytest.mark.parametrize("unit", [1e-3, 0.3, 512])
def test_command_overrides_motion_and_works_at_rest(unit):
    for speed in (0, 0.1) if unit > 0.1 else (0.1,):
        t = np.arange(60) / 20
        log = {
            "t": t,
            "x": speed * t,
            "y": 0 * t,
            "ux": 0 * t + unit * GOAL_POSITIONS[3].real,
            "uy": 0 * t + unit * GOAL_POSITIONS[3].imag,
        }
        # A constant command under 0.1 that the robot does not follow is an offset, so the motion counts.
        assert get_belief_array(infer(log, GOALS))[-1, 3 if unit > 0.1 else 0] > 0.7


@fast_settings
@given(st.lists(st.tuples(st.floats(0, 1e6), *[st.floats(-1e30, 1e30) | st.just(np.nan)] * 4), min_size=1, max_size=20))
def test_belief_is_normalized_for_any_samples(rows):
    log = pd.DataFrame(rows, columns=["t", "x", "y", "ux", "uy"]).assign(t=lambda log: log["t"].cumsum())
    assume(log[["x", "y"]].notna().all(axis=1).any())  # a log without any position is rejected
    for smooth in False, True:
        assert_allclose(get_belief_array(infer(log, GOALS, smooth=smooth, time_unit="s")).sum(1), 1, atol=1e-5)


def test_dropped_samples_are_counted_and_carried_over():
    log, gaps = LOG.copy(), [0, 20, 21, 70]
    log.loc[gaps, "x"] = np.nan
    result = infer(log, GOALS)
    assert result.recording.dropped_sample_count == 4
    assert_allclose(get_belief_array(result)[[20, 21, 70]], get_belief_array(result)[[19, 19, 69]], atol=1e-6)
    assert_allclose(
        np.delete(get_belief_array(result), gaps, 0), get_belief_array(infer(LOG.drop(gaps), GOALS)), atol=1e-5
    )


def test_interleaved_runs_with_different_goals_are_independent():
    few = GOALS[5:1:-1]
    other = simulate_reaches(1).drop(columns="goal")
    log = pd.concat([LOG.assign(trial="one"), other.assign(trial="two")]).sort_values("t", kind="stable")
    frame = infer(log, pd.concat([few.assign(trial="two"), GOALS.assign(trial="one")])).frame()
    assert frame["trial"].tolist() == log["trial"].tolist()
    for trial, separate in ("one", infer(LOG, GOALS).frame()), ("two", infer(other, few).frame()):
        shares = separate.filter(regex="^p_")
        assert_allclose(frame.loc[frame["trial"] == trial, shares.columns], shares, atol=1e-5)
    assert (frame.loc[frame["trial"] == "two", "p_a"] == 0).all()


def test_tracker_matches_infer():
    log = LOG.assign(t=LOG["t"] + 1.7e9, x=LOG["x"].mask(LOG.index % 17 == 0) + 4e6)
    log.loc[30, "y"] = 5
    result, tracker = (
        infer(log, GOALS.assign(x=GOALS["x"] + 4e6)),
        Tracker({k: (x + 4e6, y) for k, (x, y) in GOAL_POINTS.items()}),
    )
    for _ in range(2):
        outputs = [tracker.update(*row) for row in log[["t", "x", "y"]].to_numpy()]
        assert_allclose([list(each.belief.values()) for each in outputs], get_belief_array(result), atol=1e-5)
        assert [each.changed for each in outputs] == result.changed.tolist()
        assert result.changed.any()
        assert tracker.dropped == result.recording.dropped_sample_count
        tracker.reset()


def test_tracker_is_thread_safe_and_copyable():
    tracker = Tracker(ROOM)
    calls = [partial(tracker.update, 0, 1, 1), partial(tracker.move_goal, "desk", (0, 5)), tracker.reset] * 500
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(operator.call, calls))
    duplicate = copy.deepcopy(tracker)
    assert duplicate.update(1, 1.1, 1) == tracker.update(1, 1.1, 1)


def test_reset_recovers_interrupted_tracker(monkeypatch):
    tracker = Tracker(ROOM)
    step, expected = tracker._runner._stepper._step_buffer, tracker.update(0, 1, 1)

    def step_and_interrupt(buffer):
        step(buffer)
        raise KeyboardInterrupt

    monkeypatch.setattr(tracker._runner._stepper, "_step_buffer", step_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        tracker.update(1, 1, 1)
    tracker.reset()
    assert tracker.update(0, 1, 1) == expected


def test_adding_and_removing_goals_does_not_compile():
    tracker, events = Tracker({}), []

    def record_event(name, *args, **kwargs):
        events.append(name)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    assert tracker.update(0, 0, 0).estimate is None
    tracker.add_goal("east", (1, 0))
    tracker.add_goal("north", (0, 1))
    for step in range(10):
        tracker.update(step / 10, step / 20, 0)
    before = tracker.belief
    tracker.add_goal("west", (-1, 0))
    assert tracker.belief == pytest.approx({"west": 1 / 3} | {k: p * 2 / 3 for k, p in before.items()}, abs=1e-5)
    tracker.remove_goal("east")
    tracker.add_goal("south", (0, -1))
    assert tracker.belief["south"] == pytest.approx(1 / 3)
    outputs = [tracker.update(1 + step / 10, 0.45 - step / 50, -step / 25) for step in range(15)]
    assert outputs[-1].estimate == "south"
    jax.monitoring.unregister_event_duration_listener(record_event)
    assert not events
    with pytest.raises(ValueError, match="backwards"):
        tracker.update(0, 0, 0)
    with pytest.raises(ValueError, match="must be in seconds"):
        tracker.update(1.7e18, 0, 0)
    with pytest.raises(ValueError, match="already"):
        tracker.add_goal("west", (0, 0))


@pytest.mark.skipif("INTENTGYM_FITTS_RING" not in os.environ, reason="INTENTGYM_FITTS_RING names no recordings")
def test_scores_on_held_out_participants():
    log, goals = (pd.read_csv(Path(os.environ["INTENTGYM_FITTS_RING"], name)) for name in ("log.csv", "goals.csv"))
    make_uniform_table, model = (
        log[log["participant"] % 2 == 0],
        fit(log[log["participant"].isin([1, 3, 5])], goals, folds=0).model,
    )
    assert infer(make_uniform_table, goals).scores.log_loss_bits < 1.7
    assert infer(make_uniform_table, goals, model).scores.log_loss_bits < 1.55
    assert infer(make_uniform_table, goals, model, smooth=True).scores.log_loss_bits < 0.3
