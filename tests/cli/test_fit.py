import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from intentgym import envs, estimators, recordings
from intentgym.cli import app
from tests.estimators.trajectory.simulated_logs import GOAL_POSITIONS, GOALS, get_belief_array, simulate_reaches


def run_fit(log, goals, *arguments):
    log.to_csv("log.csv", index=False)
    goals.to_csv("goals.csv", index=False)
    command = ["fit", "log.csv", "--goals", "goals.csv", "--out", "model.json", "--overwrite", *arguments]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    return json.loads(Path("model.json").read_text())


@pytest.fixture(autouse=True)
def _enter_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_fit_learns_dwell_and_scores_held_out_participants():
    log = pd.concat([simulate_reaches(seed, dwell_s=1.5).assign(participant=f"P{seed}") for seed in range(2)])
    held_out = run_fit(log, GOALS)["fit"]["held_out"]
    assert [score["name"] for score in held_out] == ["P0", "P1"]
    assert all(score["fitted_bits"] < score["default_bits"] - 0.3 for score in held_out)
    new_user_log = simulate_reaches(7, dwell_s=1.5)
    fitted, default = (
        recordings.infer(new_user_log, GOALS, model).scores.log_loss_bits for model in ("model.json", None)
    )
    assert fitted < default - 0.3
    with pytest.raises(ValueError, match="model of steering"):
        envs.make_user("wheelchair", "model.json")
    assert not run_fit(log.drop(columns="goal"), GOALS, "--folds", "0")["fit"]["labelled"]


def simulate_presses(slip, press_count=600):
    """Return the log of a simulated switch user, with goals on a circle of 3 m."""
    rng, position, theta, goal, rows = np.random.default_rng(0), 0j, 0.0, 0, []
    for t in range(press_count):
        if abs(3 * GOAL_POSITIONS[goal] - position) < 0.35:
            goal = (goal + rng.integers(1, 9)) % 9
        bearing = np.degrees(np.angle((3 * GOAL_POSITIONS[goal] - position) * np.exp(-1j * theta)))
        button = rng.integers(3) if rng.random() < slip else 1 if abs(bearing) < 12 else 0 if bearing > 0 else 2
        rows.append((t, position.real, position.imag, theta, ["Left", "FORWARD", "2"][button], GOALS["id"][goal]))
        position, theta = position + (button == 1) * 0.3 * np.exp(1j * theta), theta + (1 - button) * 0.3
    return pd.DataFrame(rows, columns=["t", "x", "y", "theta", "button", "goal"])


def test_presses_are_tracked_in_any_unit_and_fit_gives_simulated_user():
    log, goals = simulate_presses(slip=0.2), GOALS.assign(x=3 * GOALS["x"], y=3 * GOALS["y"])
    log.loc[50, "x"] = log.loc[60, "theta"] = np.nan
    result = recordings.infer(log, goals)
    assert recordings.infer(log, goals, smooth=True).scores.log_loss_bits < result.scores.log_loss_bits < 2
    goals_mm = {name: (1000 * x, 1000 * y) for name, x, y in goals.itertuples(index=False)}
    tracker = estimators.Tracker(goals_mm, estimators.Pressing(), max_goals=10)
    tracker_beliefs = [
        tracker.update(t, 1000 * x, 1000 * y, theta=a, button=b).belief for t, x, y, a, b, _ in log.to_numpy()
    ]
    assert_allclose(pd.DataFrame(tracker_beliefs), get_belief_array(result), atol=1e-3)
    assert tracker.dropped == result.recording.dropped_sample_count == 2
    with pytest.raises(ValueError, match="button="):
        tracker.update(600, 0, 0)

    run_fit(log, goals, "--folds", "0")
    assert envs.make_task("wheelchair", None, user="model.json").user.slip == pytest.approx([0.2, 0.2], abs=0.06)
    with pytest.raises(ValueError, match="'room' has no load_user"):
        envs.make_user("room", "model.json")


def test_mouse_rows_are_excluded_and_counted():
    keys, goals = simulate_presses(slip=0.2).assign(device="keys"), GOALS.assign(x=3 * GOALS["x"], y=3 * GOALS["y"])
    mouse = keys[::3].assign(t=lambda log: log["t"] + 0.5, button="right", device="mouse")
    log = pd.concat([keys, mouse]).sort_values("t")
    stored, expected = run_fit(log, goals, "--folds", "0"), run_fit(keys, goals, "--folds", "0")
    assert stored["parameters"] == expected["parameters"]
    assert (stored["fit"]["mouse_row_count"], expected["fit"]["mouse_row_count"]) == (200, 0)

    log.to_csv("log.csv", index=False)
    output = CliRunner().invoke(app, ["infer", "log.csv", "--goals", "goals.csv", "--out", "b.csv", "--no-plot"]).output
    reference = recordings.infer(keys, goals)
    assert "left out of the presses and the scores: 200" in output
    assert f"{reference.scores.log_loss_bits:.3f} bits, over 600 labelled rows" in output
    written = pd.read_csv("b.csv").filter(regex="^p_").to_numpy()
    assert_allclose(written[log["device"] == "keys"], get_belief_array(reference), atol=1e-5)
