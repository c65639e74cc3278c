"""The tutorial's task, installed as another package, runs through every interface."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from tests.conftest import SHELF_TASK_PATH

GYMNASIUM_SCRIPT = """
import gymnasium as gym
import intentgym

assert "shelf" in intentgym.list_tasks()
env = gym.make("shelf_task:shelf_task/Shelf-v0", user="shaky")
vector_env = gym.make_vec("shelf_task/Shelf-v0", 3, user="shaky")
assert abs(env.reset(seed=0)[0] - vector_env.reset(seed=0)[0][0]).max() < 1e-6
assert abs(env.step([1.0])[0] - vector_env.step([[1.0]] * 3)[0][0]).max() < 1e-6
"""


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", directory, SHELF_TASK_PATH.parent]
    subprocess.run(command, check=True, capture_output=True)
    return directory


@pytest.fixture
def run_python(site_directory, tmp_path):
    def run(*arguments):
        search_path = os.pathsep.join(filter(None, [str(site_directory), os.environ.get("PYTHONPATH")]))
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": search_path}}
        result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_tutorial_shows_example_of_at_most_80_lines():
    source = SHELF_TASK_PATH.read_text(encoding="utf-8")
    assert len(source.splitlines()) <= 80
    assert source in (SHELF_TASK_PATH.parents[2] / "docs/tutorials/task.md").read_text(encoding="utf-8")


def test_installed_task_runs_in_gymnasium(run_python):
    run_python("-c", GYMNASIUM_SCRIPT)


def test_installed_task_is_checked_trained_and_benchmarked(run_python, tmp_path):
    def run_command(command_line):
        return run_python("-m", "intentgym", *command_line.split())

    run_command("check shelf")
    run_command("train --env shelf --option change_rate=0.05 --steps 1 --out shelf.npz")
    run_command("bench --env shelf --option change_rate=0.05 --add shelf.npz --episodes 64 --out results")
    returns = pd.read_csv(tmp_path / "results/episodes.csv").groupby("agent")["return"]
    assert returns.size().to_dict() == {"assistant": 128, "manual": 128, "shelf.npz": 128}
    assert returns.mean()["assistant"] > returns.mean()["manual"]
    assert "shelf.npz" in (tmp_path / "results/report.html").read_text(encoding="utf-8")
