"""Every argument of a benchmark takes effect, or raises."""

import pytest

from intentgym import benchmarks
from intentgym.envs.wheelchair import SwitchUser


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": {"room": {"range_m": 2}}}, r"Pass task options as options=.*suite file, as \[room\] and options ="),
        ({"envs": [{"room": {"range_m": 2}}]}, "envs must be a list of names"),
        ({"envs": [("room", {"range_m": 2})]}, "envs must be a list of names"),
        ({"agents": {"manual": {"gain": 2}}}, "agent or user object for 'manual', got {'gain': 2}"),
        ({"agents": {"baseline": "manual"}}, "neither renames nor configures"),
        ({"add": ["manual", {"gain": 2}]}, "Expected an agent or user object"),
        ({"users": {"noisy": {"slip": 0.3}}}, "agent or user object for 'noisy'"),
        ({"detectors": ["kld"]}, "detectors must be True or False"),
        ({"detectors": True, "users": {"mine": SwitchUser()}}, "needs a built-in user"),
        ({"detectors": True, "options": {"n_goals": 8}}, r"\[wheelchair\] sets n_goals"),
        ({"detectors": True, "envs": "wall"}, "not in wall"),
        ({"sweep": {"slip": {0.1: 0.2}}}, "needs a list of finite numbers"),
        ({"sweep": {"floor": [1e-3], "floor.alpha": [1e-4]}}, "same parameter"),
        ({"suite": {}}, "suite must be the name"),
        ({"options": ["n_goals"]}, "options must be a dict"),
        ({"options": {"scene": None}}, "No selected task has the option 'scene'. The options of wheelchair: n_goals"),
        ({"options": {"frame": "robot"}}, "No selected task has the option 'frame'"),
        ({"options": {"n_goals": 8}, "sweep": {"n_goals": [4]}}, "both swept and in the options"),
        ({"metrics": 3}, "Expected a benchmarks.Metric"),
    ],
)
def test_plan_rejects_ignored_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        benchmarks.plan(**{"envs": "wheelchair", "agents": "manual"} | arguments)


@pytest.mark.parametrize(("name", "value"), [("overwrite", True), ("replay", "manual"), ("replay", "")])
def test_run_rejects_file_argument_without_out(name, value):
    with pytest.raises(ValueError, match=f"{name} requires out="):
        benchmarks.run("wheelchair", "manual", **{name: value})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": "wall"}, "options for wheelchair, but no table for the selected wall"),
        ({"detectors": True}, r"\[wheelchair\] sets n_goals"),
    ],
)
def test_plan_rejects_ignored_suite_options(arguments, message, tmp_path):
    (path := tmp_path / "lab.toml").write_text("[wheelchair]\noptions = {n_goals = 8}")
    with pytest.raises(ValueError, match=message):
        benchmarks.plan(agents="manual", suite=path, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": "wheelchair,wall"}, "not in wall"),
        ({"envs": "wheelchair", "estimators": {"kld": {"threshold": 3}}}, "estimators must be a list of names"),
    ],
)
def test_detector_comparison_rejects_ignored_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        benchmarks.detectors.configure_comparison(**arguments)
