import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from typer.testing import CliRunner

from intentgym import recordings
from intentgym.cli import app
from tests.estimators.trajectory.simulated_logs import GOALS, get_belief_array, simulate_reaches
from tests.recordings.parsing.test_command_frames import simulate_logs

FORMULA_IDS = {name: rf"=$\{name}$" for name in GOALS["id"]}


@pytest.fixture(autouse=True)
def _write_input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simulate_reaches().replace(FORMULA_IDS).to_csv("log.csv", index=False)
    GOALS.replace(FORMULA_IDS).to_csv("goals.csv", index=False)


def run_infer(*arguments):
    return CliRunner().invoke(app, ["infer", "log.csv", "--goals", "goals.csv", *arguments], catch_exceptions=False)


def test_infer_writes_beliefs_scores_and_plot_with_escaped_ids():
    output, expected = run_infer("--out", "beliefs.csv").output, recordings.infer(simulate_reaches(), GOALS)
    written = pd.read_csv("beliefs.csv")
    assert list(written) == ["t", *(f"p_{name}" for name in FORMULA_IDS.values()), "estimate", "changed"]
    assert_allclose(written.filter(regex="^p_"), get_belief_array(expected), atol=1e-5)
    assert written["estimate"].str.startswith("'=").all()
    assert f"Log-loss: {expected.scores.log_loss_bits:.3f} bits" in output
    with Image.open("beliefs.png") as image:
        pixels = np.array(image.convert("RGB"))
    # The strip of true goals and the belief's curve both cross the time axes in each visited goal's colour.
    belief_panel = pixels[:, int(0.4 * pixels.shape[1]) : int(0.88 * pixels.shape[1])]
    for slot in np.unique(expected.recording.labels[30:-30]):
        has_color = (belief_panel == mpl.colormaps["tab10"](int(slot), bytes=True)[:3]).all(-1)
        assert has_color.any(0).sum() > 80
        assert has_color.any(1).sum() > 100


def test_row_groups_are_written_in_order(monkeypatch):
    monkeypatch.setattr("intentgym.recordings.belief_output._ROW_GROUP_ENTRIES", 100)
    expected = recordings.infer("log.csv", "goals.csv").frame()
    for name in "beliefs.parquet", "beliefs.tsv":
        assert run_infer("--out", name, "--no-plot").exit_code == 0
    pd.testing.assert_frame_equal(pd.read_parquet("beliefs.parquet"), expected)
    assert_allclose(pd.read_table("beliefs.tsv").drop(columns="estimate"), expected.drop(columns="estimate"), rtol=1e-6)


def test_failed_row_group_leaves_no_file(monkeypatch, tmp_path):
    def fail_on_first_group(table, separator, *, include_header):
        if include_header:
            raise OSError("The disk is full.")
        return b""

    monkeypatch.setattr("intentgym.recordings.belief_output._ROW_GROUP_ENTRIES", 100)
    monkeypatch.setattr("intentgym.recordings.belief_output._format_csv", fail_on_first_group)
    assert "disk is full" in run_infer("--out", "beliefs.csv", "--no-plot").output
    assert not (tmp_path / "beliefs.csv").exists()


def test_input_is_never_overwritten(tmp_path):
    original_bytes = (tmp_path / "log.csv").read_bytes()
    (tmp_path / "link.csv").symlink_to("log.csv")
    for name in "log.csv", "goals.csv", "link.csv":
        assert "is an input" in run_infer("--out", name, "--overwrite").output
    assert (tmp_path / "log.csv").read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("text", "message"), [("{", "not valid JSON"), ('{"format": "intentgym-person", "format_version": 9}', "version 9")]
)
def test_invalid_model_file_is_rejected(text, message, tmp_path):
    (tmp_path / "model.json").write_text(text)
    result = run_infer("--model", "model.json")
    assert (result.exit_code, message in result.output) == (2, True)


def test_repeated_options_keep_every_value():
    log = pd.concat(simulate_reaches(legs=1).assign(participant=p, trial=k) for p in (2, 3, 4) for k in (1, 2, 3))
    log.replace(FORMULA_IDS).rename(columns={"x": "east", "y": "north"}).to_csv("log.csv", index=False)
    options = "--participant 2 --participant 4 --trial 1 --trial 3 --columns x=east --columns y=north"
    assert run_infer("--out", "beliefs.csv", "--no-plot", *options.split()).exit_code == 0
    runs = pd.read_csv("beliefs.csv")[["participant", "trial"]].drop_duplicates()
    assert runs.to_numpy().tolist() == [[2, 1], [2, 3], [4, 1], [4, 3]]


def test_robot_frame_commands_give_world_frame_beliefs():
    world, robot = simulate_logs()
    robot.to_csv("log.csv", index=False)
    result = run_infer("--out", "beliefs.csv", "--no-plot")
    assert (result.exit_code, "--command-frame robot" in result.output) == (2, True)
    assert run_infer("--out", "beliefs.csv", "--no-plot", "--command-frame", "robot").exit_code == 0
    assert_allclose(
        pd.read_csv("beliefs.csv").filter(regex="^p_"), get_belief_array(recordings.infer(world, GOALS)), atol=1e-5
    )
