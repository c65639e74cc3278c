import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from intentgym.recordings import read

GOALS = {"door": (4, 1), "desk": (0, 4)}
TEXT_FORMATS = {
    "semicolons": "\ufefft;x;y\r\n0;1,5;2\r\n0,1;2,5;3\r\n",
    "tabs": "t\tx\ty\n0\t1.5\t2\n0.1\t2.5\t3",
    "title": "Run 4,,\nin the hall\n\nT , X, Y\n0, 1.5, 2\n\n,,\n  \n0.1,2.5,3\n",
    "rostopic": "%time,field.header.stamp,field.pose.position.x,field.pose.position.y,field.pose.orientation.x\n"
    "1700000000000000000,0,1.5,2,0\n1700000000100000000,0,2.5,3,0\n",
    "ros2": "header.stamp.sec,header.stamp.nanosec,pose.x,pose.y\n17,0,1.5,2\n17,100000000,2.5,3\n",
    "units": "Time (ms),pos_x,pos_y\n0,1.5,2\n100,2.5,3\n",
    "epoch": "timestamp,x,y\n1700000000000,1.5,2\n1700000000100,2.5,3\n",
    "dates": "time,x,y\n2026-01-05T10:00:00Z,1.5,2\n2026-01-05T10:00:00.1Z,2.5,3\n",
    "accents": "t,x,y,−\n0,1.5,2,爱\n0.1,2.5,3,é\n",
    "savetxt": "# t x y\n0.0e+00 1.5e+00 2.0e+00\n1.0e-01 2.5e+00 3.0e+00\n",
    "aligned": "   t      x  y\n   0 1.5000  2\n 0.1    2.5  3 \n",
    "empty cells": "t a x y\n0  1.5 2\n0.1 7 2.5 3\n",
    "trailing": "t,x,y\n0,1.5,2,\n0.1,2.5,3,\n",
    "killed": "t,x,y\n0,1.5,2\n0.1,2.5,3\n0.2,3",
}
ERRORS_BY_TEXT = {
    "": r"log\.csv is empty",
    "t,x,y\n": r"log\.csv is empty",
    "t,x\n0,1\n": r"log\.csv has no column 'y'",
    "t,x,y\n1,0,0\n\n0,0,0\n": r"log\.csv, line 4, column 't': time runs backwards",
    "t,x,y\n0,0,0\n  \n1,oops,0\n": r"log\.csv, line 4, column 'x': 'oops' is not a number",
    "t,x,y\n0,−1,0\n1,−x,0\n": "line 3, column 'x': '−x' is not",
    "t,x,y\n0,1,\n1,2,\n": r"log\.csv, column 'y': it is empty or NaN in all 2 rows",
    "t,pos_x,y\n0,nan,1\n": "column 'pos_x': it is empty or NaN in all",
    "t,x,y\n0,1,\n1,,2\n": "no row in which 'x' and 'y' all have values",
    "t,x,y,yaw,button\n0,0,0,,left\n": "column 'yaw': it is empty or NaN in all",
    "t,x,y\n0,inf,0\n": "line 2, column 'x': it is infinite",
    "t,x,y\n,1,0\n": "line 2, column 't': it is empty",
    "t,x,y\n0,0\n1,0,0\n2,0,0\n": "line 2: it has 2 fields",
    't,x,y\n0,"1,234",0\n': "thousands separator",
    "t;x;y\n0;1.5;0\n1;1.001,5;0\n": "line 2, column 'x': '1.5' doesn't match '1.001,5'",
    "t;x;y\n0;1,001.5;0\n1;1.001,5;0\n": "line 3, column 'x': '1.001,5' doesn't match '1,001.5'",
    "t;x;y\n0;1 001,5;0\n1;10 01,5;0\n": "line 3, column 'x': '10 01,5' doesn't match",
    "t;x;y\n0;1'001.5;0\n1;1,5;0\n": "line 3, column 'x': '1,5' is not a number",
    "t;x;y\n0;1.5;0\n1;1,234;0\n": "line 3, column 'x': '1,234' may have a decimal comma",
    "t;x;y\n0;980;0\n0,1;1.010;0\n": "line 3, column 'x': '1.010' may have a decimal point",
    "t;x;y\n0;980;0\n0.1;1,010;0\n": "line 3, column 'x': '1,010' may have a decimal comma",
    "t;x;y\n0;1.001,5;0\n1;1.002e3;0\n": "line 3, column 'x': '1.002e3' doesn't match",
    "t,x,y,goal\n0,0,0,door\n1,0,0,sink\n": r"log\.csv, line 3, column 'goal': 'sink' is not a goal id",
    "t,a.position.x,b.position.x,y\n0,0,0,0\n": "two columns for x",
    "trial,t,x,y\n1,0,0,0\nTotal,0,0,0\n": "line 3, column 'trial': this looks like a spreadsheet's total",
    "t,x,y,button\n0,0,0,left\n": "no column 'theta'",
    "t,x,y,yaw,ux,uy,button\n0,0,0,0,1,0,2\n": "both commands and a button",
    "t,x,y,yaw,button\n0,0,0,0,0\n1,1,0,0,1\n": "only ever on or off",
    "t,x,y,theta,button\n0,0,0,14,left\n": "line 2, column 'theta': 14 may be degrees or radians",
    "t,x,y,theta,button\n0,0,0,0,up\n": "'up' is not a button",
}


def assert_has_expected_rows(recording):
    t, x, y = (recording.stream.columns[name] for name in "txy")
    assert_allclose([t - t[0], x, y], [[0, 0.1], [1.5, 2.5], [2, 3]], atol=1e-6)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("format_name", TEXT_FORMATS)
def test_every_text_format_gives_same_recording(format_name, encoding, tmp_path):
    text = TEXT_FORMATS[format_name] if encoding == "utf-8" else TEXT_FORMATS[format_name].lstrip("\ufeff")
    (tmp_path / "log.csv").write_bytes(text.encode(encoding))
    assert_has_expected_rows(read(tmp_path / "log.csv", GOALS))


@pytest.mark.parametrize("separator", ";\t")
@pytest.mark.parametrize(("thousands_mark", "decimal_mark"), [".,", ",.", " ,", "\xa0,", "\u202f.", "'.", "’."])
@pytest.mark.parametrize("example", [-1001.5, 1002003])
def test_one_thousands_separator_determines_format_of_all_columns(
    example, thousands_mark, decimal_mark, separator, tmp_path
):
    x, y = [2.125, 3000, np.nan, example, 7], [980, 995, 1010, 1020, 1030]
    rows = [("t", "x", "y"), *([f"{value:,}" for value in row] for row in zip(range(5), x, y, strict=True))]
    text = "\n".join(map(separator.join, rows)).translate({ord(","): thousands_mark, ord("."): decimal_mark})
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    columns = read(tmp_path / "log.csv", GOALS).stream.columns
    assert_allclose([columns["x"], columns["y"]], [x, y])


@pytest.mark.parametrize("name", ["山田\u3000太郎", "a\xa0b", "Zoe\u0308", "3.0"])
def test_participant_is_selected_by_spelling_in_log(name):
    log = {"participant": ["other", name], "t": [0, 0], "x": [1, 2], "y": [0, 0]}
    assert read(log, GOALS, participant=name).stream.columns["x"].tolist() == [2]


def test_columns_unused_by_model_are_not_read():
    log = {"t": [0], "x": [1], "y": [0], "button": [[1]], "Button": [0]}
    assert list(read(log, GOALS, kind="steering").stream.columns) == ["t", "x", "y"]


def test_parquet_is_read_with_explicit_headers(tmp_path):
    log = pd.DataFrame({"clock": [0, 100], "east": [1.5, 2.5], "y": [2, 3], "x": [7, 7], "goal": [5.0, np.nan]})
    log.to_parquet(tmp_path / "log.parquet")
    recording = read(tmp_path / "log.parquet", {4: (0, 0), 5: (1, 1)}, columns="t=clock,x=east", time_unit="ms")
    assert_has_expected_rows(recording)
    assert recording.labels.tolist() == [1, -1]


@pytest.mark.parametrize("text", ERRORS_BY_TEXT)
def test_read_reports_error_location(text, tmp_path):
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=ERRORS_BY_TEXT[text]):
        read(tmp_path / "log.csv", GOALS)


def test_duplicate_goal_id_is_reported(tmp_path):
    (tmp_path / "goals.csv").write_text("trial,id,x,y\n1,a,0,0\n2,a,1,0\n2,a,2,0\n")
    with pytest.raises(ValueError, match=r"goals\.csv, line 4, column 'id': 'a' is a duplicate"):
        read({"t": [0], "x": [0], "y": [0]}, tmp_path / "goals.csv")


def test_no_break_space_in_id_equals_space():
    recording = read({"t": [0], "x": [0], "y": [0], "goal": ["the\xa0desk"]}, {"door": (4, 1), "the desk": (0, 4)})
    assert recording.labels.tolist() == [1]


def test_goal_sets_may_be_interleaved_and_differ_in_size():
    goals = {"trial": [7, 3, 7, 5, 3, 7], "id": list("abbaac"), "x": [0, 0, 2, 9, 5, 6], "y": [0] * 6}
    recording = read({"trial": [3], "t": [0], "x": [0], "y": [0]}, goals)
    goal_sets = recording.stream.goal_sets
    assert recording.goals.slots.tolist() == [[0, 1, 2], [1, 0, -1], [0, -1, -1]]
    assert_allclose([goal_sets.origin[0, :3], goal_sets.unit[:3]], [[2, 2.5, 9], [4, 5, 1]])
    assert_allclose(goal_sets.layouts.spacing[:3], [0.5, 1, 1])


@pytest.mark.parametrize(
    ("x", "y", "columns"), [("goal_x", "goal_y", ""), ("targetX", "targetY", ""), ("a", "t", "goal_x=a,goal_y=t")]
)
def test_goal_headers_are_matched_separately(x, y, columns):
    log = {"t": [0, 0.1], "x": [1.5, 2.5], "y": [2, 3], "goal_x": [4, 4], "goal_y": [1, 1]}
    recording = read(log, {"id": ["door", "desk"], x: [4, 0], y: [1, 4]}, columns=columns)
    assert_has_expected_rows(recording)
    assert recording.goals.points[:, 0].tolist() == [[4, 0], [1, 4]]


def test_data_frame_column_may_mix_types():
    log = pd.DataFrame({"t": [0, 0.1], "x": [1.5, "2.5"], "y": [2, 3], "note": [1, "a"]})
    assert_has_expected_rows(read(log.set_index("t"), GOALS))
    with pytest.raises(ValueError, match="row 2, column 'x': 'oops' is not a number"):
        read(log.assign(x=[1.5, "oops"]), GOALS)


def test_model_kind_or_explicit_header_determines_button_role():
    log = {"t": [0], "x": [0], "y": [0], "yaw": [0], "ux": [1], "uy": [0], "button": [0]}
    option_sets = {"kind": "steering"}, {"columns": "button="}, {"kind": "switch"}, {"columns": "button=button"}
    assert ["button" in read(log, GOALS, **options).stream.columns for options in option_sets] == [
        False,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize(
    ("time_scale", "position_scale", "message"),
    [(1000, 1, "--time-unit"), (1, 1e-3, "covers only"), (1, 1e3, "as far")],
)
def test_ambiguous_unit_is_rejected(time_scale, position_scale, message):
    t = np.arange(2000) / 1000
    with pytest.raises(ValueError, match=message):
        read({"t": t * time_scale, "x": t * position_scale, "y": t * position_scale}, GOALS)


@pytest.mark.parametrize(("turn_rad", "convert_unit"), [(0.1, np.degrees), (1, np.degrees), (20, np.asarray)])
def test_direction_of_travel_distinguishes_degrees_from_unwrapped_radians(turn_rad, convert_unit):
    theta = np.linspace(0, turn_rad, 100)
    log = {"t": np.arange(100), "x": np.cos(theta).cumsum() / 20, "y": np.sin(theta).cumsum() / 20}
    recording = read(log | {"theta": convert_unit(theta), "button": ["forward"] * 100}, GOALS)
    assert_allclose(recording.stream.columns["theta"], theta)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("name", ["É", "Ñ", "Zoë"])
def test_short_non_ascii_name_is_decoded(name, encoding, tmp_path):
    rows = "".join(f"{row / 10},{row / 7:.3f},{row / 9:.3f},{name}\n" for row in range(50))
    (tmp_path / "log.csv").write_text(f"t,x,y,participant\n{rows}", encoding=encoding)
    assert read(tmp_path / "log.csv", GOALS).runs == {"participant": [name]}


@pytest.mark.parametrize("row_count", [1, 3, 50, 300])
def test_unicode_minus_is_decoded_as_utf8(row_count, tmp_path):
    rows = "".join(
        f"{row / 10},{row / 97:.3f},{'−1' if row == row_count // 2 else '0.5'}\n" for row in range(row_count)
    )
    (tmp_path / "log.csv").write_text(f"t,x,y\n{rows}", encoding="utf-8")
    assert read(tmp_path / "log.csv", GOALS).stream.columns["y"].min() == -1


def write_log_with_notes(path, notes, row_count=40, columns="t,x,y,note", encoding="utf-8"):
    """Write a log whose unread column holds `notes`, a mapping from row index to raw text."""
    template = ",".join(f"{{{name}}}" for name in columns.split(","))
    rows = (
        template.format(t=row / 10, x=row / row_count, y=0.5, note=notes.get(row, "ok")) for row in range(row_count)
    )
    with pa.output_stream(path) as file:
        file.write("\n".join([columns, *rows, ""]).encode(encoding))


@pytest.mark.parametrize("columns", ["t,x,y,note", "note,t,x,y", "t,note,x,y"])
@pytest.mark.parametrize("notes", [{10: '"stuck'}, {10: '"stuck', 11: 'free"'}, {10: '"stuck', 30: '"again'}])
@pytest.mark.parametrize(("name", "encoding"), [("log.csv", "utf-8"), ("log.csv", "utf-16"), ("log.csv.gz", "utf-8")])
def test_unclosed_quote_is_reported_with_line(columns, notes, name, encoding, tmp_path):
    write_log_with_notes(tmp_path / name, notes, columns=columns, encoding=encoding)
    with pytest.raises(ValueError, match="line 12: a quotation mark is not closed"):
        read(tmp_path / name, GOALS)


@pytest.mark.parametrize("row", [1000, 149_990])
def test_unclosed_quote_is_reported_in_file_of_several_blocks(row, tmp_path):
    write_log_with_notes(tmp_path / "log.csv", {row: '"stuck'}, row_count=150_000)
    with pytest.raises(ValueError, match=f"line {row + 2}: a quotation mark is not closed"):
        read(tmp_path / "log.csv", GOALS)


@pytest.mark.parametrize("columns", ["t,x,y,note", "note,t,x,y"])
@pytest.mark.parametrize("note", ['"two\nlines"', '"a, ""b""\nc, d, e, f\n"', '5" wheel', '"a,b"'])
def test_valid_quotes_lose_no_row(columns, note, tmp_path):
    write_log_with_notes(tmp_path / "log.csv", {10: note, 20: note}, columns=columns)
    assert len(read(tmp_path / "log.csv", GOALS).stream) == 40
