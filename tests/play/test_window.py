"""The command in a real window, with X11 key presses and mouse drags, until it is killed."""

import signal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from intentgym import cli, estimators
from intentgym.envs.holonomic import viewer as robot_viewer
from intentgym.envs.rendering import canvas
from intentgym.envs.wheelchair import viewer as wheelchair_viewer
from intentgym.estimators.switch_input.press_model import Button
from intentgym.recordings import room
from tests.play.desktop import read_log_rows

LEFT_BUTTON, RIGHT_BUTTON = 1, 3
"""X11's numbers for the mouse buttons."""


def kill_process(window):
    window.process.kill()
    assert window.process.wait() == -signal.SIGKILL


@pytest.fixture(scope="module")
def wheelchair_run(desktop, tmp_path_factory):
    """Return the log of a short session that was killed, and pixel counts of its screen."""
    log, pixel_counts = tmp_path_factory.mktemp("wheelchair") / "drive.csv", {}
    with desktop.start_play_command("--env", "wheelchair", "--record", log, "--no-assistant", cwd=log.parent) as window:
        window.wait_for_title("trial 1, assistant off")
        pixel_counts["goal"] = window.wait_until(lambda: len(window.find_pixels(canvas.GREEN)), "the goal")
        pixel_counts["flat belief"] = len(window.find_pixels(canvas.BLUE))
        window.tap_key("Left")
        with window.hold_control("key", "w"):
            window.wait_until(lambda: len(read_log_rows(log)) >= 3, "a held key to repeat")
        window.tap_key("p")
        window.wait_for_title("paused")
        window.tap_key("Right")
        pixel_counts["sharp belief"] = len(window.find_pixels(canvas.BLUE))

        window.tap_key("r")
        window.tap_key("space")
        window.wait_for_title("trial 2, assistant on")
        zoom = window.width / (canvas.SUPERSAMPLING_FACTOR * wheelchair_viewer.IMAGE_SIZE_PX)
        window.drag_mouse(LEFT_BUTTON, zoom * np.array([900, 480]))  # on the floor, straight ahead
        window.tap_key("Up")
        window.drag_mouse(LEFT_BUTTON, zoom * np.array(wheelchair_viewer.get_arrow_center(Button.RIGHT)))
        for _ in range(18):  # enough for a fit
            window.tap_key("Left")
        # The title changes after the earlier presses are handled. The test does not wait for the file.
        window.tap_key("space")
        window.wait_for_title("trial 2, assistant off")
        kill_process(window)
    return log, pixel_counts


def test_keys_drive_wheelchair_and_rows_hold_pose_of_press(wheelchair_run):
    log = pd.read_csv(wheelchair_run[0])
    assert list(log)[:6] == ["t", "x", "y", "theta", "button", "goal"]
    assert (log["t"].diff()[1:] > 0).all()
    first = log[log["trial"] == 1]
    assert first["button"].tolist() == ["left"] + ["forward"] * (len(first) - 1), "a press counted in the pause"
    turn = np.radians(15)
    expected = [[0, 0, 0], [0, 0, turn], [0.25 * np.cos(turn), 0.25 * np.sin(turn), turn]]
    assert_allclose(first[["x", "y", "theta"]][:3], expected, atol=1e-6)
    assert not first["assisted"].any()


def test_mouse_presses_are_assisted_and_survive_kill(wheelchair_run):
    second = pd.read_csv(wheelchair_run[0]).query("trial == 2")
    assert second["button"].tolist() == ["forward", "forward", "right"] + ["left"] * 18
    assert second["device"].tolist()[:3] == ["mouse", "keys", "mouse"]
    assert second["assisted"].all()
    assert second["x"].iloc[0] == 0
    assert second["x"].iloc[1] > 0.25


def test_goals_file_is_written_beside_log(wheelchair_run):
    goals = pd.read_csv(wheelchair_run[0].with_name("drive-goals.csv"))
    assert list(goals) == ["id", "x", "y"]
    assert_allclose(goals["x"] + 1j * goals["y"], 3 * np.exp(2j * np.pi * goals["id"] / 24), atol=1e-6)
    assert pd.read_csv(wheelchair_run[0])["goal"].isin(goals["id"]).all()


def test_fit_and_infer_read_log_of_killed_process(wheelchair_run, monkeypatch):
    monkeypatch.chdir(wheelchair_run[0].parent)
    for options in "fit --out model.json --folds 0", "infer --model model.json --out beliefs.csv --no-plot":
        result = CliRunner().invoke(cli.app, [*options.split(), "drive.csv", "--goals", "drive-goals.csv"])
        assert result.exit_code == 0, result.output
        assert "switch" in result.output
    log, beliefs = pd.read_csv("drive.csv"), pd.read_csv("beliefs.csv")
    assert_allclose(beliefs["t"], log["t"], atol=1e-5)
    assert_allclose(beliefs[[f"p_{goal}" for goal in range(24)]].sum(axis=1), 1, atol=1e-3)
    assert "Log-loss" in result.output


def test_window_shows_goal_and_belief(wheelchair_run):
    pixel_counts = wheelchair_run[1]
    assert pixel_counts["goal"] > 1500
    assert 500 < pixel_counts["sharp belief"] < 0.7 * pixel_counts["flat belief"]


def get_vector(row, *names):
    return np.array([float(row[name]) for name in names])


def test_room_is_driven_and_edited_and_dbn_learns_from_log(desktop, tmp_path):
    log, added_index = tmp_path / "room.csv", 11

    with desktop.start_play_command("--env", "room", "--record", log, "--no-assistant", cwd=tmp_path) as window:
        map_region = np.s_[: 3 * window.height // 4, : 3 * window.width // 4]
        window.wait_until(lambda: len(window.find_pixels(robot_viewer.WALL_COLOR, map_region)), "the room")
        walls = window.find_pixels(robot_viewer.WALL_COLOR, map_region)
        low, high = walls.min(0), walls.max(0)

        def convert_to_pixel(point_m):
            return low + (high - low) * (point_m[0] / 12, 1 - point_m[1] / 8)

        def wait_for_row(condition, description):
            return window.wait_until(lambda: next(filter(condition, read_log_rows(log)[-1:]), None), description)

        def wait_until_sensed_at(centre_m, radius_m=0.3):
            def is_sensed_at_centre(row):
                centre_offset_m = (float(row[f"distance_{added_index}"]) + 0.3 + radius_m) * get_vector(
                    row, *(f"direction_{a}_{added_index}" for a in "xy")
                )
                return np.hypot(*(get_vector(row, "x", "y") + centre_offset_m - centre_m)) < 0.15

            wait_for_row(is_sensed_at_centre, f"an object to be sensed at {centre_m}")

        assert read_log_rows(log) == [], "time ran before the first push"
        window.tap_key("Right")
        start = wait_for_row(lambda row: float(row["t"]) > 0, "the first step")
        start_m = get_vector(start, "x", "y")
        offset_m = get_vector(start, "waypoint_x", "waypoint_y") - start_m
        near_m, far_m = (start_m + distance_m * offset_m / np.hypot(*offset_m) for distance_m in (1.2, 2))

        window.drag_mouse(RIGHT_BUTTON, convert_to_pixel(near_m))
        wait_until_sensed_at(near_m)
        window.drag_mouse(
            LEFT_BUTTON, convert_to_pixel(near_m), convert_to_pixel((near_m + far_m) / 2), convert_to_pixel(far_m)
        )
        wait_until_sensed_at(far_m)
        window.drag_mouse(RIGHT_BUTTON, convert_to_pixel(far_m))
        wait_for_row(lambda row: row[f"sensed_{added_index}"] == "0", "the pillar to be removed")
        window.drag_mouse(RIGHT_BUTTON, convert_to_pixel(near_m), convert_to_pixel(far_m))
        wait_until_sensed_at(near_m, radius_m=0)  # the end of a new wall

        with window.hold_control("key", "Shift_L"), window.hold_control("key", "Up"):
            window.wait_until(
                lambda: any(r["human_y"] == "1.0" and float(r["vy"]) > 0.2 for r in read_log_rows(log)), "a hard push"
            )
        window.move_mouse(*convert_to_pixel(start_m - (4, 0)))
        with window.hold_control("mouse", LEFT_BUTTON):
            window.wait_until(
                lambda: any(float(row["human_x"]) < -0.8 for row in read_log_rows(log)), "a push toward the pointer"
            )

        window.tap_key("space")
        window.wait_for_title("assistant on")
        clock_region = np.s_[:60, 4 * window.width // 5 :]
        clock_pixels = window.take_screenshot()[clock_region]
        window.wait_until(lambda: (window.take_screenshot()[clock_region] != clock_pixels).any(), "the next step")
        kill_process(window)

    table = pd.read_csv(log)
    assert table["assisted"].iloc[-1] == 1, "the kill lost a step that was on the screen"
    assert_allclose(table.loc[1, ["human_x", "human_y", "machine_x"]], (0.5, 0, 0.5))
    (episode,) = room.read_episodes(log)
    moved = table[f"moved_{added_index}"] == 1
    assert table[f"sensed_{added_index}"][moved].any()
    assert not episode["sensed"][moved, added_index].any()

    dbn = estimators.DBN()
    samples = dbn.sample([episode])
    assert samples.present.any()
    assert (samples.intent == -1).all()
    before, after = (np.asarray(each.network["DVx"].table) for each in (dbn, dbn.learn(samples, "DVx", rounds=1)))
    assert abs(after - before).max() > 1e-3
    assert_allclose(after.sum(-1), 1, atol=1e-5)
