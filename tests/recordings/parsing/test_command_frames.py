import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from intentgym.recordings import read

GOALS = {"door": (4, 1), "desk": (0, 4)}


def simulate_logs(seed=0, rate_hz=20, noise_m=0.002, is_holonomic=False, duration_s=12):
    """Return one drive twice: with commands in the world frame, and with commands in the robot's frame."""
    rng, t = np.random.default_rng(seed), np.arange(0, duration_s, 1 / rate_hz)
    theta = rng.uniform(-3, 3) + 0.6 * t + 0.3 * np.sin(t)
    forward, left = (np.cos(0.3 * t), np.sin(0.3 * t)) if is_holonomic else (1 + 0.2 * np.sin(t), 0 * t)
    ux, uy = forward * np.cos(theta) - left * np.sin(theta), forward * np.sin(theta) + left * np.cos(theta)
    x, y = (0.5 * u.cumsum() / rate_hz + rng.normal(0, noise_m, len(t)) for u in (ux, uy))
    world = pd.DataFrame({"t": t, "x": x, "y": y, "ux": ux, "uy": uy, "theta": theta})
    return world, world.assign(ux=forward, uy=left)


def read_commands(log, **options):
    columns = read(log, GOALS, **options).stream.columns
    assert "theta" not in columns
    return np.stack([columns["ux"], columns["uy"]], 1)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 1000), st.sampled_from([1.5, 10, 500]), st.sampled_from([0, 0.01]), st.booleans(), st.booleans())
def test_robot_frame_is_detected_and_rotated(seed, rate_hz, noise_m, is_holonomic, is_in_degrees):
    logs = simulate_logs(seed, rate_hz, noise_m, is_holonomic)
    world, robot = (log.assign(theta=np.degrees(log["theta"])) if is_in_degrees else log for log in logs)
    assert_allclose(read_commands(world), world[["ux", "uy"]])
    assert_allclose(read_commands(robot, command_frame="robot"), world[["ux", "uy"]], atol=1e-12)
    assert_allclose(read_commands(robot, command_frame="world"), robot[["ux", "uy"]])
    with pytest.raises(ValueError, match=r"robot's frame.*--command-frame robot"):
        read(robot, GOALS)


def test_interleaved_runs_are_detected_and_rotated():
    drives = [[log.assign(trial=seed) for log in simulate_logs(seed)] for seed in range(3)]
    world, robot = (pd.concat(logs) for logs in zip(*drives, strict=True))
    robot = robot.sort_values("t", kind="stable")
    assert_allclose(read_commands(robot, command_frame="robot"), world[["ux", "uy"]], atol=1e-12)
    with pytest.raises(ValueError, match="--command-frame"):
        read(robot, GOALS)


def test_robot_frame_is_detected_in_long_log():
    world, robot = simulate_logs(rate_hz=100, duration_s=1200)
    read(world, GOALS)
    with pytest.raises(ValueError, match="--command-frame"):
        read(robot, GOALS)


def test_robot_frame_is_detected_without_heading():
    world, robot = (log.drop(columns="theta") for log in simulate_logs())
    read(world, GOALS)
    with pytest.raises(ValueError, match=r"--command-frame.*--columns theta=HEADER"):
        read(robot, GOALS)


@pytest.mark.parametrize(
    "changes",
    [
        {"theta": 0},
        {"theta": "n.a."},
        {"x": 1, "y": 1},
        {"ux": 0, "uy": 0},
        {"x": lambda log: log["x"][:1]},
        {"ux": np.nan},
    ],
)
def test_world_frame_is_accepted_without_contrary_evidence(changes):
    world = simulate_logs()[0].assign(**changes)
    assert_allclose(read_commands(world), world[["ux", "uy"]])


def test_weak_evidence_of_robot_frame_gives_note():
    """An assistant deflects a short reach by 40 degrees, and the heading happens to be 20 degrees."""
    t, angle = np.arange(30) / 10, np.radians(40)
    log = {"t": t, "x": t * np.cos(angle), "y": t * np.sin(angle), "ux": np.ones(30), "uy": np.zeros(30)}
    (note,) = read(log | {"theta": np.full(30, angle / 2)}, GOALS).notes
    assert "0.94 after rotation by 'theta', and 0.77 without" in note
    with pytest.raises(ValueError, match="--command-frame"):
        read(log | {"theta": np.full(30, angle)}, GOALS)


def test_clockwise_heading_is_reported():
    robot = simulate_logs()[1]
    clockwise = robot.rename(columns={"theta": "theta_rad"}).assign(theta_rad=-robot["theta"])
    with pytest.raises(ValueError, match="robot's frame"):
        read(clockwise, GOALS)
    assert "anticlockwise" in read(clockwise, GOALS, command_frame="robot").notes[0]
    assert not read(robot, GOALS, command_frame="robot").notes


def test_command_without_heading_is_left_out_and_counted():
    log = {"t": [0, 0.1], "x": [0, 0], "y": [0, 0], "ux": [1, 1], "uy": [2, 2], "theta_deg": [90, None]}
    assert_allclose(read_commands(log, command_frame="robot"), [[-2, 1], [np.nan, np.nan]])
    assert "theta is empty: 1 of 2" in read(log, GOALS, command_frame="robot").notes[0]


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"command_frame": "body"}, "Unknown command frame 'body'"),
        ({}, {"columns": "theta="}, "no column 'theta'"),
        ({}, {"columns": "ux=,uy="}, "no column 'ux'"),
        ({"button": "left"}, {"kind": "switch"}, "read as button presses"),
        ({"theta": np.nan}, {}, "empty in every row that has a command"),
        ({"theta": 90, "x": 1, "y": 1}, {}, "90 may be degrees or radians"),
        ({"theta": lambda log: log["t"] / 2, "x": lambda log: log["t"], "y": 0}, {}, "may be degrees or radians"),
    ],
)
def test_robot_frame_reports_unusable_input(changes, options, message):
    with pytest.raises(ValueError, match=message):
        read(simulate_logs()[1].assign(**changes), GOALS, **{"command_frame": "robot"} | options)
