import dataclasses
import re
from pathlib import Path

import pytest
from typer.testing import CliRunner

from intentgym.benchmarks.training import GRUScenario, GRUTraining
from intentgym.cli import app
from intentgym.estimators import MotionGRU
from intentgym.estimators.gru.gru_estimator import GRU_FILE_FORMAT
from intentgym.tasks.holonomic import training


@pytest.fixture(autouse=True)
def _use_directory_with_existing_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine").write_text("notes")


def run_train(*arguments):
    defaults = {"--env": "wheelchair", "--algo": "gru", "--out": "model.npz"}
    omitted = [f"{flag}={value}" for flag, value in defaults.items() if flag not in arguments]
    return CliRunner().invoke(app, ["train", *omitted, *arguments], catch_exceptions=False)


def test_train_gru_scores_and_writes_model(monkeypatch):
    # Each further agent is one more program to compile.
    gru = training.WALL.gru._replace(scenarios=(GRUScenario({}, {"random": 2}, 32),))
    monkeypatch.setattr(training, "WALL", dataclasses.replace(training.WALL, gru=gru))
    result = run_train("--env", "wall", "--out", "mine", "--overwrite", "--steps", "100", "--seed", "1005")
    assert result.exit_code == 0
    assert "100/100" in result.stderr
    assert float(re.search(r"log-loss (\S+) bits", result.stdout)[1]) < 1.6  # a uniform belief scores 2
    assert MotionGRU.load("mine").n == 4
    assert GRU_FILE_FORMAT.read("mine")[0]["training"]["command"].endswith(
        "--env room --algo gru --seed 1005 --steps 100"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "mine"], "--overwrite"),
        (["--out", ".", "--overwrite"], "is a directory"),
        (["--out", "mine/model"], "mine is a file"),
        (["--env", "moon"], "Unknown environment 'moon'"),
        (["--algo", "lstm"], "Unknown algorithm 'lstm'"),
        (["--steps", "0"], "steps must be"),
        (["--seed", "-1"], "seed must be"),
    ],
)
def test_train_gru_rejects_invalid_arguments_before_training(arguments, message, monkeypatch):
    monkeypatch.setattr(GRUTraining, "record_training_data", lambda *_: pytest.fail("Training started."))
    result = run_train(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"mine": "notes"}
