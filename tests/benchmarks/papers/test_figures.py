"""The plotted data of each figure. The simulated ones use few episodes here, and all in `test_reproduce.py`."""

import functools
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.benchmarks.papers import convergence, dbn_parameters, goal_circle, thresholds, wall
from intentgym.estimators import Intention


@pytest.fixture(scope="module")
def wall_episode():
    """Reduce the experiments at the wall to 32 episodes, and return the one that the figures show."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(wall, "EPISODE_COUNT", 32)
        for name in "record_wall_episodes", "_compute_traces":
            monkeypatch.setattr(wall, name, functools.cache(getattr(wall, name).__wrapped__))
        yield wall.record_wall_episodes()[0]


def get_lines(axes):
    """Return the points `[count, 2]` of each line, by its label."""
    return {line.get_label(): line.get_xydata() for line in axes.lines}


def get_modes(axes):
    """Return the most probable x after each update, from the image in `axes`."""
    return convergence.X[axes.images[0].get_array().argmax(0)]


def get_bar_heights(axes):
    return np.array([bars.datavalues for bars in axes.containers])


def parse_first_numbers(result):
    return [float(re.search(r"[\d.]+", finding.ours)[0]) for finding in result.findings]


def test_figure_3_plots_faster_convergence_with_floor():
    result = convergence.reproduce_figure_3()
    density_axes, bayes_axes, floor_axes = result.figure.axes
    assert_allclose(get_bar_heights(density_axes) @ convergence.X, [3, 10], atol=0.15)
    assert_allclose([get_modes(bayes_axes)[0], get_modes(floor_axes)[0]], 3, atol=0.2)
    assert get_modes(bayes_axes)[-1] == pytest.approx((3 / 0.5**2 + 100 * 10 / 2.5**2) / (4 + 16), abs=0.2)
    assert np.argmax(abs(get_modes(floor_axes) - 10) < 0.31) == 9
    assert [finding.ours for finding in result.findings] == ["over 100", "68", "9", "2"]


def test_figure_4_plots_reset_at_first_update():
    result = convergence.reproduce_figure_4()
    assert_allclose([get_modes(axes)[0] for axes in result.figure.axes], [7, 8, 3], atol=0.2)
    assert get_modes(result.figure.axes[2])[1] == pytest.approx(10, abs=0.2)
    assert get_lines(result.figure.axes[2])["alarm"][0, 0] == 1
    first_updates = [finding for finding in result.findings if finding.quantity.startswith("First update")]
    assert [finding.ours.split()[0] for finding in first_updates] == ["alarm", "none", "none"]


def test_figure_5_plots_goal_circle_and_button_probabilities():
    goal_axes, model_axes = goal_circle.reproduce_figure_5().figure.axes
    radii_m = np.hypot(*np.transpose([circle.center for circle in goal_axes.patches]))
    assert_allclose(radii_m, np.full(24 + 1, radii_m[0]), rtol=1e-5)
    lines = get_lines(model_axes)
    assert_allclose(sum(points[:, 1] for points in lines.values()), 1, rtol=1e-5)
    for button, bearing_deg in {"left": 90, "forward": 0, "right": -90}.items():
        assert np.interp(bearing_deg, *lines[button].T) > 0.8


def test_figure_6_plots_published_bounds():
    result = thresholds.reproduce_figure_6()
    no_alarm_axes, alarm_axes, split_axes, floor_axes = result.figure.axes
    assert_allclose(get_bar_heights(no_alarm_axes)[0], 1 / 24, rtol=1e-5)
    assert get_bar_heights(alarm_axes).argmax(1).tolist() == [6, 16]
    splits = split_axes.lines[0].get_xydata()
    assert_allclose(splits[splits[:, 1].argmin()], [12, 15.12], atol=0.01)
    curves = [get_lines(floor_axes)[label] for label in ("lower bound", "threshold", "upper bound")]
    assert_allclose([np.interp(0.01, *curve.T) for curve in curves], [10.64, 15.12, 22.21], atol=0.01)
    assert [finding.ours for finding in result.findings] == ["10.64", "15.12", "22.21", "12"]


def test_figure_7_plots_shorter_assisted_path_and_alarms_above_threshold(monkeypatch):
    monkeypatch.setattr(goal_circle, "EPISODE_COUNT", 32)
    result = goal_circle.reproduce_figure_7()
    manual_axes, kld_axes, _, score_axes = result.figure.axes
    manual_path_m, kld_path_m = manual_axes.lines[0].get_xydata(), kld_axes.lines[1].get_xydata()
    assert len(manual_path_m) > 2 * len(kld_path_m)
    goals_m = np.array([circle.center for circle in manual_axes.patches])
    for path_m in manual_path_m, kld_path_m:
        assert np.hypot(*(goals_m - path_m[-1]).T).min() <= goal_circle.GOAL_RADIUS_M
    scores, threshold, detections, _, false_alarms = (line.get_xydata() for line in score_axes.lines)
    assert len(scores) == len(kld_path_m) - 1
    assert len(detections) > 0
    assert threshold[0, 1] == pytest.approx(15.12, abs=0.01)
    assert (np.concatenate([detections, false_alarms])[:, 1] > threshold[0, 1]).all()
    assert parse_first_numbers(result)[2] >= 2.01


def test_figure_11_plots_recorded_belief(wall_episode):
    result = wall.reproduce_figure_11()
    estimate_axes, belief_axes = result.figure.axes
    beliefs = [get_lines(belief_axes)[intention.name][:, 1] for intention in Intention]
    assert_allclose(np.transpose(beliefs), wall_episode["belief"][:-1, 0])
    assert np.mean(estimate_axes.lines[0].get_ydata() == wall_episode["intent"][:-1, 0]) > 0.7
    episode_percent, accuracy_percent = parse_first_numbers(result)
    assert episode_percent >= 95
    assert accuracy_percent >= 78


def test_figures_12_and_13_plot_components_toward_and_along_wall(wall_episode):
    toward, along = wall.reproduce_figure_12(), wall.reproduce_figure_13()
    (x_force, x_velocity, distance), (y_force, y_velocity) = (map(get_lines, x.figure.axes) for x in (toward, along))
    velocity, direction = wall_episode["velocity"][:-1], wall_episode["direction"][:-1, 0]
    assert_allclose(x_velocity["Vx"][:, 1], (velocity * direction).sum(1), atol=1e-4)
    assert_allclose(np.hypot(x_velocity["Vx"][:, 1], y_velocity["Vy"][:, 1]), np.hypot(*velocity.T), atol=1e-4)
    human_force_n = np.hypot(*wall_episode["human_force_n"][1:].T)
    assert_allclose(np.hypot(x_force["human"][:, 1], y_force["human"][:, 1]), human_force_n, atol=1e-3)
    assert_allclose(distance["distance"][:, 1], wall_episode["distance"][:-1, 0])
    assert min(parse_first_numbers(toward) + parse_first_numbers(along)) > 75


@pytest.mark.usefixtures("wall_episode")
def test_window_and_rate_figure_plots_more_changes_at_high_rate(monkeypatch):
    monkeypatch.setattr(dbn_parameters, "INTERVALS_S", (0.1, 0.5))
    monkeypatch.setattr(dbn_parameters, "WINDOWS", (2, 5))
    monkeypatch.setattr(dbn_parameters, "_compare_tables", list)
    result = dbn_parameters.compare_windows_and_rates()
    changes, accuracy_percent = (axes.images[0].get_array() for axes in result.figure.axes)
    assert changes[0, 0] > 3 * changes[1, 1]
    assert_allclose(changes.diagonal(), parse_first_numbers(result), atol=0.5)
    assert accuracy_percent[1, 1] >= 78
