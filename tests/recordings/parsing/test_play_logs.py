import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_equal

from intentgym.recordings import read, room, writing
from tests.recordings.test_room import FIELDS

GOALS = {"0": (3, 0), "1": (0, 3)}
PRESSES = pd.DataFrame(
    {"t": np.arange(6) / 2, "x": np.arange(6) / 4, "y": 0, "theta": 0, "button": "forward", "goal": 0}
).assign(trial=[1, 2, 3, 1, 2, 3], assisted=[0, 1, 1, 0, 1, 1], device=["keys", "mouse", "mouse"] * 2)
PRESSES.loc[5, "device"] = "gamepad"


def test_mouse_rows_have_no_button_or_label():
    recording = read(PRESSES, GOALS)
    assert recording.mouse_rows.tolist() == [2, 3, 4]
    assert_equal(recording.stream.columns["button"], [1, 1, np.nan, np.nan, np.nan, 1])
    assert (recording.labels.tolist(), recording.dropped_sample_count) == ([0, 0, -1, -1, -1, 0], 0)
    assert read(PRESSES, GOALS, columns="device=").stream.columns["button"].tolist() == [1] * 6


def test_drop_mouse_rows_equals_reading_filtered_log():
    actual, expected = read(PRESSES, GOALS).drop_mouse_rows(), read(PRESSES.query("device != 'mouse'"), GOALS)
    assert_equal(
        *((log.stream.columns, log.stream.is_run_start, log.labels, log.runs) for log in (actual, expected)),
    )


def test_log_with_only_mouse_rows_is_rejected():
    with pytest.raises(ValueError, match="all 2 rows have device=mouse"):
        read(PRESSES, GOALS, trial=2)


@pytest.mark.parametrize("options", [{"kind": "steering"}, {"columns": "button="}])
def test_assisted_motion_is_not_read_as_steering(options):
    with pytest.raises(ValueError, match="row 2, column 'assisted': the assistant moved the robot in 4 of 6 rows"):
        read(PRESSES, GOALS, **options)
    assert len(read(PRESSES, GOALS, trial=1, **options).stream) == 2
    assert len(read(PRESSES, GOALS, columns="button=,assisted=").stream) == 6


def test_other_logs_keep_rows_with_similar_headers():
    recording = read(PRESSES.drop(columns="button").assign(human_x=1, human_y=2), GOALS)
    assert list(recording.stream.columns) == ["t", "x", "y"]
    assert recording.labels.tolist() == [0] * 6


def test_robot_log_gives_human_force_as_command(tmp_path):
    with writing.LogWriter(tmp_path / "log.csv", room.list_log_columns(1)) as writer:
        writer.write({"trial": 1} | room.build_log_row(0, FIELDS | {"human_stick": (-0.5, 1)}))
    columns = read(writer.path, GOALS).stream.columns
    assert (columns["ux"].item(), columns["uy"].item()) == (-0.5, 1)
    with pytest.raises(ValueError, match="the assistant moved the robot"):
        read(writer.path, GOALS, columns="ux=,uy=")


@pytest.mark.parametrize("row_count", [1, 6])
@pytest.mark.parametrize("participant", ["Total", "Doe, J.", 'a "b"', "a;b;c", "a|b", "NA", "#1", "O'Neil, Zoë", "007"])
def test_written_participant_round_trips(participant, row_count, tmp_path):
    log = PRESSES[:row_count].assign(trial=1, participant=participant)
    with writing.LogWriter(tmp_path / "log.csv", log.columns) as writer:
        for row in log.to_dict("records"):
            writer.write(row)
    writing.write_goals(writer.path, GOALS.values())
    recording = read(writer.path, writing.get_goals_path(writer.path), participant=participant)
    assert (len(recording.stream), recording.runs["participant"]) == (row_count, [participant])
