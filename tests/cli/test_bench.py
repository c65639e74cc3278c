import json
import re
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

from intentgym.cli import app

BENCH_ARGUMENTS = ["bench", "--agents", "manual,greedy+kld", "--users", "ideal,weak", "--episodes", "20", "--no-report"]
RELEASED_COLUMNS = """env agent user episode finished steps return log_loss_bits intent_accuracy changes detected
false_alarms goals signals wasted_m path_deviation_m sudden_changes sudden_detected"""


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_bench_prints_metrics_of_written_episodes(tmp_path):
    result = run_command(*BENCH_ARGUMENTS, "--seed", "4", "--out", "deep/er")
    assert result.exit_code == 0
    assert "80/80" in result.stderr
    episodes = pd.read_csv("deep/er/episodes.csv")
    assert len(episodes) == 80
    assert set(RELEASED_COLUMNS.split()) <= set(episodes)
    rows = episodes[episodes["agent"] == "greedy+kld"]
    assert re.search(
        rf"greedy\+kld +{-rows['return'].sum() / rows['goals'].sum():.1f} .*\n +\d+\.\d\u2013\d+\.\d ", result.stdout
    )
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert "Suite full, version 1, but with other episodes, seed, users." in result.stdout
    manifest = json.loads((tmp_path / "deep/er/manifest.json").read_text())
    assert (manifest["format_version"], manifest["seed"], manifest["users"]) == (1, 4, ["ideal", "weak"])
    assert sorted(read_files(tmp_path / "deep/er")) == [
        "episodes.csv",
        *(f"leaderboard.{end}" for end in ("csv", "md", "tex")),
        "manifest.json",
        "pairs.csv",
        "summary.csv",
    ]


def test_single_episode_has_values_without_intervals():
    result = run_command("bench", "--env", "wheelchair", "--agents", "manual", "--users", "ideal", "--episodes", "1")
    assert re.search(r"manual +\d+\.\d +\d", result.stdout)


def test_each_run_gets_new_directory_by_default(tmp_path):
    run_command(*BENCH_ARGUMENTS), run_command(*BENCH_ARGUMENTS)
    assert read_files(tmp_path / "results/bench-1") == read_files(tmp_path / "results/bench-2")


def test_results_are_replaced_only_with_overwrite(tmp_path):
    run_command(*BENCH_ARGUMENTS, "--out", "out")
    before = read_files(tmp_path / "out")
    rejected = run_command(*BENCH_ARGUMENTS, "--seed", "1", "--out", "out")
    assert (rejected.exit_code, read_files(tmp_path / "out")) == (2, before)
    assert "--overwrite" in rejected.stderr
    assert run_command(*BENCH_ARGUMENTS, "--seed", "1", "--out", "out", "--overwrite").exit_code == 0
    assert read_files(tmp_path / "out")["episodes.csv"] != before["episodes.csv"]


def test_full_disk_keeps_old_results_and_prints_new_metrics(tmp_path, monkeypatch):
    run_command(*BENCH_ARGUMENTS, "--out", "out")
    before = read_files(tmp_path / "out")

    def raise_no_space(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pandas.DataFrame.to_csv", raise_no_space)
    result = run_command(*BENCH_ARGUMENTS, "--seed", "1", "--out", "out", "--overwrite")
    assert (result.exit_code, read_files(tmp_path / "out")) == (2, before)
    assert "No space left" in result.stderr
    assert "greedy+kld" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "car"], "Unknown environment 'car'. Choose from: wheelchair"),
        (["--agents", "manual,gready"], "Unknown agent 'gready'. Choose from: manual, manual-tuned, tour"),
        (["--agents", "greedy+kl"], "Unknown estimator 'kl'. Choose from: bayes, floor, kld, switching"),
        (["--agents", ","], "No agent is named"),
        (["--users", "[bold]tired"], "Unknown user '[bold]tired'. Choose from: ideal, noisy, laggy, thrifty, weak"),
        (["--episodes", "0"], "episodes must be an integer of at least 1, got 0"),
        (["--episodes", "1000000000"], "over the limit of 20,000,000"),
        (["--seed", "-1"], "seed must be an integer of at least 0"),
        (["--batch-size", "0"], "batch size must be"),
        (["--option", "goals=3"], "No selected task has the option 'goals'"),
        (["--metric", "effort"], "A metric must be named as module:object"),
    ],
)
def test_invalid_setting_exits_before_anything_is_written(arguments, message, tmp_path):
    result = run_command("bench", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_file_is_rejected_as_output_directory(tmp_path):
    (tmp_path / "notes").write_text("mine")
    result = run_command(*BENCH_ARGUMENTS, "--out", "notes")
    assert (result.exit_code, (tmp_path / "notes").read_text()) == (2, "mine")
    assert "notes is a file" in result.stderr


def test_bench_passes_option_and_metric_to_outside_task(shelf_task, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "bench_metrics.py").write_text("def effort(previous, timestep):\n    return 1\n")
    arguments = f"bench --env {shelf_task} --agents assistant --episodes 8 --no-report --out out".split()
    result = run_command(*arguments, "--option", "change_rate=0.0", "--metric", "bench_metrics:effort")
    assert "Effort" in result.stdout
    episodes = pd.read_csv("out/episodes.csv")
    assert (episodes["changes"].sum(), episodes["effort"].tolist()) == (0, episodes["steps"].tolist())
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["options"] == {"shelf": {"change_rate": 0}}
    assert manifest["suite"]["departures"] == ["episodes", "options", "tasks"]
