"""Command normalisation in the steering model: outliers, units, offsets and failed channels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from intentgym.estimators import Steering, Tracker
from intentgym.estimators.trajectory import block_filtering
from intentgym.recordings import infer, read
from tests.estimators.trajectory.simulated_logs import (
    GOAL_POSITIONS,
    GOALS,
    get_belief_array,
    scale_commands,
    simulate_commands,
)

UNITS = [1e-3, 1, 512]


def infer_beliefs(log):
    return get_belief_array(infer(log, GOALS))


def compute_true_goal_probability(log):
    return infer_beliefs(log)[np.arange(len(log)), np.where(log["goal"] == "a", 0, 4)]


def drop_commands(log):
    return log.drop(columns=["ux", "uy"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    rate_hz=st.sampled_from([2, 5, 20, 500]),
    speed=st.sampled_from([0, 0.25]),
    unit=st.sampled_from([0.3, 1, 32767]),
    start_s=st.sampled_from([0, 0.5, 1.5, 2.5, 3.5]),
    duration_s=st.sampled_from([0, 0.1, 0.5]),
    factor=st.sampled_from([4, 25, 1e4, 1e30]),
    angle_rad=st.floats(0, 7),
)
def test_belief_recovers_from_outliers(rate_hz, speed, unit, start_s, duration_s, factor, angle_rad):
    clean = scale_commands(simulate_commands(rate_hz, speed), unit)
    row, first_row = np.arange(len(clean)), int(start_s * rate_hz)
    outliers = (row >= first_row) & (row < first_row + max(duration_s * rate_hz, 1))
    log = scale_commands(clean, np.where(outliers, factor * np.exp(1j * angle_rad), 1))
    actual, expected = compute_true_goal_probability(log), compute_true_goal_probability(clean)
    recovered = (clean["t"] >= clean["t"][outliers].max() + 1).to_numpy() & (expected > 0.5)
    assert recovered[-1]
    assert (infer_beliefs(log).argmax(1) == infer_beliefs(clean).argmax(1))[recovered].all()
    assert actual[-1] == pytest.approx(expected[-1], abs=0.1)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("rows", [[0], [1], [40], slice(5, None, 10)])
def test_spikes_along_command_leave_score_unchanged(unit, rows):
    clean = scale_commands(simulate_commands(), unit)
    factor = np.ones(len(clean))
    factor[rows] = 25
    actual, expected = (infer(log, GOALS).scores.log_loss_bits for log in (scale_commands(clean, factor), clean))
    assert actual == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("unit", UNITS)
def test_motion_counts_after_long_burst(unit):
    log = simulate_commands()
    log = scale_commands(log, unit * np.where(log["t"] < 2, 1000, 1))
    expected = compute_true_goal_probability(drop_commands(log))[-1]
    assert expected > 0.8
    assert compute_true_goal_probability(log)[-1] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_channel_without_commands_equals_missing_channel(noise):
    log = simulate_commands()
    ux, uy = np.random.default_rng(0).normal(0, noise, (2, len(log)))
    assert_allclose(infer_beliefs(log.assign(ux=ux, uy=uy)), infer_beliefs(drop_commands(log)), atol=1e-6)


@pytest.mark.parametrize("rate_hz", [2, 20, 500])
@pytest.mark.parametrize("residual", [0, 0.01j, np.nan])
def test_motion_counts_one_second_after_channel_fails(rate_hz, residual):
    log = simulate_commands(rate_hz, speed=0.5, duration_s=4, change_s=1.5)
    log = scale_commands(log, np.where(log["t"] < 1.5, 1, residual))
    assert (infer_beliefs(log)[log["t"] >= 2.5].argmax(1) == 4).all()
    assert compute_true_goal_probability(log)[-1] > 0.9


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("offset", [0, 0.02])
def test_motion_during_brief_rest_is_no_evidence(unit, offset):
    log = simulate_commands(change_s=2.5, duration_s=3.45)
    belief = infer_beliefs(scale_commands(log, unit * np.where(log["t"] < 2.5, 1, offset)))
    assert belief[49, 0] > 0.9
    assert_allclose(belief[-1], belief[49], atol=0.01)


@pytest.mark.parametrize("unit", UNITS)
def test_offset_between_pulses_is_no_command(unit):
    t = np.arange(200) / 20
    pulse = (t % 1 < 0.29) & (t < 5)
    log = simulate_commands(duration_s=10, change_s=10).assign(x=np.cumsum(pulse) * 0.02)
    with_offset, without_offset = (scale_commands(log, unit * np.where(pulse, 1, offset)) for offset in (0.01j, 0))
    assert_allclose(infer_beliefs(with_offset), infer_beliefs(without_offset), atol=1e-6)
    assert infer_beliefs(with_offset)[-1, 0] > 0.9


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 0.05])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_small_commands_count_with_stationary_robot(unit, noise):
    log = simulate_commands(speed=0)
    rest_noise = noise * np.exp(1j * np.random.default_rng(0).uniform(0, 7, len(log)))
    log = scale_commands(log, unit * (np.clip(log["t"].to_numpy() - 0.5, 0, 1) + rest_noise))
    assert compute_true_goal_probability(log)[[59, -1]].min() > 0.7


@pytest.mark.parametrize("rate_hz", [5, 100])
@pytest.mark.parametrize("offset", [0, 0.004, 0.03])
@pytest.mark.parametrize("resolution", [1 / 32768, 1 / 128])
def test_noisy_joystick_at_rest_is_no_evidence(rate_hz, offset, resolution):
    log = simulate_commands(rate_hz, speed=0, duration_s=120)
    ux, uy = np.round(np.random.default_rng(0).normal(offset, 0.003, (2, len(log))) / resolution) * resolution
    stream = read(log.assign(ux=ux, uy=uy), GOALS).stream  # `infer` rejects a log that has no evidence
    assert_allclose(block_filtering.filter_stream(Steering(), stream)[0], 1 / len(GOAL_POSITIONS), atol=1e-3)


def simulate_legs():
    """Return a log at 10 Hz of four straight legs between goals, with no commands."""
    corners = np.r_[0, GOAL_POSITIONS[[0, 3, 6, 1]]]
    t = np.arange(160) / 10
    path = np.interp(t, 4 * np.arange(5), corners)
    return pd.DataFrame({"t": t, "x": path.real, "y": path.imag, "goal": np.repeat(list("adgb"), 40)})


@pytest.mark.parametrize("relative_noise", [0, 0.05, 0.25, 1])
@pytest.mark.parametrize("magnitude", [1e-6, 0.004, 0.02, 0.08])
def test_idle_offset_scores_like_missing_channel(magnitude, relative_noise):
    log, rng = simulate_legs(), np.random.default_rng(0)
    expected = infer(log, GOALS).scores.log_loss_bits
    noise = min(relative_noise * magnitude, 0.004)  # keeps the commands under 0.1
    for angle_deg in 0, 4, 40, 90, 150, 180, 270:  # the legs head at 0, 150, 270 and 50 degrees
        offset = magnitude * np.exp(1j * np.radians(angle_deg))
        ux, uy = rng.normal((offset.real, offset.imag), noise, (len(log), 2)).T
        actual = infer(log.assign(ux=ux, uy=uy), GOALS, command_frame="world").scores.log_loss_bits
        assert actual < expected + 0.03, angle_deg


@pytest.mark.parametrize("spike_factor", [1, 4, 1000])
def test_tracker_uses_motion_with_idle_offset(spike_factor):
    tracker = Tracker({"a": (4, 1), "b": (0, 4), "c": (-3, 2)})
    for step in range(70):
        estimate = tracker.update(step / 10, 0, step * 0.05, 0.02 * (spike_factor if step == 30 else 1), 0)
    assert estimate.belief["b"] > 0.9


def test_offset_above_dead_zone_is_no_command_after_real_commands():
    log = simulate_commands(speed=0.5, duration_s=4, change_s=1.5)
    with_offset, without_offset = (scale_commands(log, np.where(log["t"] < 1.5, 1, offset)) for offset in (0.08j, 0))
    assert_allclose(infer_beliefs(with_offset), infer_beliefs(without_offset), atol=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 0.02])
def test_constant_small_command_counts_where_robot_follows(unit):
    log = simulate_commands(speed=0.05, change_s=6)
    actual = compute_true_goal_probability(scale_commands(log, unit))[-1]
    assert actual == pytest.approx(compute_true_goal_probability(log)[-1], abs=0.01)
    assert actual > compute_true_goal_probability(drop_commands(log))[-1] + 0.05


@pytest.mark.parametrize("unit", [1e-6, 0.02])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_varying_small_command_overrides_motion(unit, noise):
    log = simulate_commands(speed=0)
    log["y"] = 0.1 * log["t"]
    directions = np.where(log["goal"] == "a", *GOAL_POSITIONS[[0, 4]]) - 1j * log["y"].to_numpy()
    commands = directions / abs(directions) + np.random.default_rng(0).normal(0, noise, (len(log), 2)) @ (1, 1j)
    assert compute_true_goal_probability(log.assign(ux=unit * commands.real, uy=unit * commands.imag))[-1] > 0.8
    assert compute_true_goal_probability(drop_commands(log))[-1] < 0.1


def test_command_without_position_applies_to_next_position():
    log = simulate_commands(speed=0)
    split = log.loc[log.index.repeat(2)].reset_index(drop=True)
    split.loc[::2, ["x", "y"]] = split.loc[1::2, ["ux", "uy"]] = np.nan
    assert_allclose(infer_beliefs(split)[1::2], infer_beliefs(log), atol=1e-5)
