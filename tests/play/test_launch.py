import dataclasses
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from intentgym import cli, recordings
from intentgym.core import optional_dependencies, task_registry
from intentgym.play import InputHandler, PlaySpec, launch, window
from tests.play.desktop import ROOT, read_log_rows


@pytest.fixture
def run_play(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(cli.app, ["play", *arguments], catch_exceptions=False)


@pytest.fixture
def type_keys(pygame, dummy_display, monkeypatch):
    """Return a function that schedules one key press for each iteration of the next window, and then Escape."""
    run_iteration = window.PlayWindow.run_iteration

    def schedule_keys(*keys):
        remaining_keys = iter([*keys, pygame.K_ESCAPE])

        def press_key_and_iterate(self):
            pygame.event.post(pygame.Event(pygame.KEYDOWN, key=next(remaining_keys), mod=0))
            return run_iteration(self)

        monkeypatch.setattr(window.PlayWindow, "run_iteration", press_key_and_iterate)

    return schedule_keys


@pytest.mark.parametrize("name", task_registry.list_builtin_tasks())
def test_builtin_task_has_play_component(name):
    assert task_registry.get_task(name).load_component("play", PlaySpec).default_agent


def test_missing_play_component_is_reported_before_display_opens(run_play, no_display, shelf_task):
    result = run_play("--env", shelf_task)
    assert result.exit_code == 2
    assert "'shelf' has no play component" in result.output


def test_play_spec_rejects_wrong_or_abstract_types():
    spec = task_registry.get_task("wall").load_component("play", PlaySpec)
    with pytest.raises(ValueError, match="session_type must be a subclass of PlaySession, got 3"):
        dataclasses.replace(spec, session_type=3)
    with pytest.raises(ValueError, match="does not implement handle_direction, reset, run_due_steps"):
        dataclasses.replace(spec, input_handler_type=InputHandler)


@pytest.mark.usefixtures("temporary_registry")
def test_documented_play_component_runs_plugin_task(run_play, type_keys, pygame, shelf_task, tmp_path):
    (example,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/play.md").read_text(), re.DOTALL)
    (tmp_path / "shelf_play.py").write_text(
        f"{example}\nimport dataclasses\nfrom intentgym.core.task_registry import get_task\n"
        f"SPEC = dataclasses.replace(get_task({shelf_task!r}), name='playable', gym_id='Playable-v0', play=PLAY)"
    )
    type_keys(pygame.K_RIGHT, pygame.K_RIGHT, pygame.K_SPACE, pygame.K_LEFT)
    result = run_play(
        "--env", "shelf_play.py:SPEC", "--option", "change_rate=0.0", "--no-assistant", "--record", "log.csv"
    )
    assert (result.exit_code, result.output.strip()) == (0, "Recorded 3 rows in log.csv.")
    log = pd.read_csv("log.csv")
    assert_allclose(log[["x", "command"]], [[0, 1], [0.05, 1], [0.1, -1]], atol=1e-6)


def test_log_and_goals_file_follow_task_options(run_play, type_keys, pygame):
    type_keys(pygame.K_UP, pygame.K_r, pygame.K_UP, pygame.K_r, pygame.K_UP)
    assert run_play("--option", "n_goals=5", "--option", "radius_m=2", "--record", "log.csv").exit_code == 0
    goals = pd.read_csv("log-goals.csv")
    assert_allclose(goals["x"] + 1j * goals["y"], 2 * np.exp(2j * np.pi * np.arange(5) / 5), atol=1e-6)
    recording = recordings.read("log.csv", "log-goals.csv")
    assert recording.labels.tolist() == pd.read_csv("log.csv")["goal"].tolist()
    assert len(recording.labels) == 3


def test_unlisted_destination_is_logged_without_label(type_keys, pygame, tmp_path):
    type_keys(pygame.K_UP)
    options = {"n_goals": 5, "itinerary": [5, 0], "unlisted_m": [(1, 1)]}
    assert launch.run("wheelchair", "manual", options=options, record=tmp_path / "log.csv") == 1
    assert recordings.read(tmp_path / "log.csv", tmp_path / "log-goals.csv").labels is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "kitchen"], "Choose from: wheelchair, wall, room"),
        (["--env", "room", "--agent", "greedy"], "Unknown agent 'greedy'"),
        (["--agent", "missing.npz"], "no policy file missing.npz"),
        (["--seed", "-1"], "seed must be"),
        (["--record", "existing.csv"], "existing.csv exists"),
        (["--record", "other.csv"], "other-goals.csv exists"),
        (["--record", "existing.csv", "--overwrite", "--agent", "nobody"], "Unknown agent"),
        (["--record", "."], "is a directory"),
        (["--record", "log.parquet"], "name it log.csv"),
        (["--participant", "P1"], "needs --record"),
        (["--option", "n_goal=5"], "n_goal"),
        (["--option", "frame=robot"], "does not take the option frame='robot'"),
    ],
)
def test_invalid_argument_prints_one_line_and_writes_no_file(run_play, dummy_display, tmp_path, arguments, message):
    for name in "existing.csv", "other-goals.csv":
        (tmp_path / name).write_text("original")
    result = run_play(*arguments)
    assert (result.exit_code, len(result.output.strip().splitlines())) == (2, 1)
    assert message in result.output
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original", "original"]


def test_log_excludes_events_of_earlier_window(run_play, type_keys, pygame, tmp_path):
    pygame.display.init()
    # The window of `render_mode="human"` leaves these events in the queue after a key press and a close.
    pygame.event.post(pygame.Event(pygame.KEYDOWN, key=pygame.K_LEFT, mod=0))
    pygame.event.post(pygame.Event(pygame.QUIT))
    type_keys(pygame.K_UP)
    (tmp_path / "log.csv").write_text("old")
    result = run_play("--record", "log.csv", "--overwrite", "--participant", "Doe, J.")
    assert (result.exit_code, result.output.strip()) == (0, "Recorded 1 row in log.csv.")
    assert [(row["button"], row["participant"]) for row in read_log_rows(tmp_path / "log.csv")] == [
        ("forward", "Doe, J.")
    ]


def test_missing_display_is_reported(run_play, no_display, tmp_path):
    result = run_play("--record", "log.csv")
    assert result.exit_code == 2
    assert "no display" in result.output
    assert not (tmp_path / "log.csv").exists()


def test_missing_extra_reports_install_command(run_play, monkeypatch):
    monkeypatch.setattr(optional_dependencies, "find_spec", lambda name: None)
    result = run_play()
    assert result.exit_code == 2
    assert "pip install '.[play]'" in result.output


def test_help_imports_no_jax_and_package_imports_no_pygame():
    script = (
        "import sys, intentgym.cli as c; c.app(['play', '--help'], standalone_mode=False); print('jax' in sys.modules);"
        "import intentgym.envs.adapters.single_env, intentgym.envs.adapters.vector_env, intentgym.play;"
        "print('pygame' in sys.modules)"
    )
    output = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert "--record" in output
    assert output.split()[-2:] == ["False", "False"]
