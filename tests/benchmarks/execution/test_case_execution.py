"""Plug-ins score as built-in components do, and one that fails is named and left out."""

import dataclasses
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from intentgym import benchmarks, envs
from intentgym.benchmarks.simulation import compiled_rollout
from intentgym.cli import app
from tests.benchmarks import example_plugins

MODULE = example_plugins.__name__
SHELF = {"envs": "shelf", "users": "steady", "episodes": 6, "seed": 3}
WHEELCHAIR = SHELF | {"envs": "wheelchair", "users": "noisy"}
pytestmark = pytest.mark.usefixtures("temporary_directory", "shelf_task")


def run_agents(*agents, **settings):
    """Return each agent's episodes, without its name."""
    episodes = benchmarks.run(agents=list(agents), **SHELF | settings)
    return [rows.drop(columns="agent").reset_index(drop=True) for _, rows in episodes.groupby("agent", sort=False)]


def test_plugins_score_as_builtin_components_that_they_copy():
    plugins = example_plugins.follow_press, f"{MODULE}:CompiledPressFollower", f"manual+{MODULE}:make_kld_filter"
    expected, *tables = run_agents("manual+kld", *plugins, **WHEELCHAIR)
    assert len(tables) == 3
    for table in tables:
        pd.testing.assert_frame_equal(table, expected, rtol=1e-4)


def test_python_agent_runs_auxiliary_rollout():
    expected, table = run_agents("passive", example_plugins.apply_no_force, envs="wall", users="ideal", episodes=2)
    pd.testing.assert_frame_equal(table, expected, rtol=1e-2)
    assert table["drift_m"].min() > 0.1


def test_python_agent_episodes_do_not_depend_on_batch_size():
    agents = example_plugins.DelayedFollower, example_plugins.RandomFollower
    options = {"change_rate": 0.0}  # with a fixed goal, each idle step makes the episode longer
    *tables, baseline = run_agents(*agents, example_plugins.follow_command, options=options)
    for table, split_table in zip(tables, run_agents(*agents, batch_size=4, options=options), strict=True):
        pd.testing.assert_frame_equal(table, split_table)
        assert table["steps"].sum() > baseline["steps"].sum() + 60


def test_plugin_user_supplies_commands():
    users = f"{MODULE}:UniformSwitchUser", example_plugins.SwitchUser(slip=1)
    (plugin,), (builtin,) = (run_agents("manual", **WHEELCHAIR | {"users": [user]}) for user in users)
    assert plugin["steps"].tolist() == builtin["steps"].tolist() == [1000] * 6
    assert plugin["driven_m"].sum() == pytest.approx(6000 / 3 * 0.25, rel=0.06)
    (episode,) = benchmarks.record("wall", "passive", user=example_plugins.ZeroForceUser(force_noise_n=0))
    assert not episode["human_force_n"].any()


SHELF_FAULTS = {
    f"{MODULE}:divide_by_zero": "ZeroDivisionError: division by zero (example_plugins.py, line",
    f"{MODULE}:return_nan": "nan",
    f"{MODULE}:return_two_actions": "shape (2,)",
    f"{MODULE}:MissingFileAgent": "FileNotFoundError",
    f"{MODULE}:MANUAL_ACTIONS": "is no agent",
    f"{MODULE}:BranchingAgent": "jnp.where in place of `if`",
    f"{MODULE}:HostRandomAgent": "changes from call to call",
    f"{MODULE}:HostCounterAgent": "changes from call to call",
    f"{MODULE}:LateEstimatorAgent": "LateEstimatorAgent+switching",
    f"{MODULE}:LateOptionsAgent": "Set `task_options` on the class",
    f"{MODULE}:ItemOracle": "only the controller `oracle`",
    f"manual+{MODULE}:UnnormalisedEstimator": "does not sum to 1",
}
DISCRETE_FAULTS = {
    f"{MODULE}:OutOfRangeAgent": "out of range, in episode 0",
    f"{MODULE}:BatchShapedAgent": "must be one integer, got int32 of shape (128,)",
}


@pytest.mark.parametrize(
    ("settings", "faults"), [(SHELF, SHELF_FAULTS), (WHEELCHAIR, DISCRETE_FAULTS)], ids=["shelf", "wheelchair"]
)
def test_faulty_agents_are_named_with_cause_and_others_are_kept(settings, faults):
    with pytest.warns(RuntimeWarning, match="is left out") as warnings:
        episodes = benchmarks.run(agents=[*faults, "manual"], **settings)
    assert warnings[0].filename == __file__
    assert episodes["agent"].tolist() == ["manual"] * 6
    causes = {failure["name"]: failure["cause"] for failure in episodes.attrs["failures"]}
    assert {name: causes[name] for name, cause in faults.items() if cause not in causes[name]} == {}


def test_failure_of_user_is_not_attributed_to_agent():
    with pytest.warns(RuntimeWarning, match=f"The user {MODULE}:NaNSwitchUser failed in wheelchair.*The user gave NaN"):
        episodes = benchmarks.run(agents="manual", **WHEELCHAIR | {"users": f"noisy,{MODULE}:NaNSwitchUser"})
    assert set(episodes["user"]) == {"noisy"}


def test_failure_of_user_is_not_attributed_to_plugin_agent_or_task():
    users = {"steady": "steady", "broken": np.float32("nan")}
    with pytest.warns(RuntimeWarning, match="The user broken failed in shelf"):
        episodes = benchmarks.run(agents=[example_plugins.follow_command], **SHELF | {"users": users})
    assert (set(episodes["user"]), len(episodes.attrs["failures"])) == ({"steady"}, 1)


def test_failure_of_task_is_named_and_other_tasks_are_kept(make_shelf_variant):
    make_shelf = envs.get_environment_spec("shelf").make_task
    spec = make_shelf_variant(make_task=lambda user: dataclasses.replace(make_shelf(user), noise=jnp.nan))
    with pytest.warns(RuntimeWarning, match="The task variant failed, and is left out.*NaN"):
        episodes = benchmarks.run(agents="manual", **SHELF | {"envs": [spec, "shelf"]})
    assert set(episodes["env"]) == {"shelf"}


def test_task_that_cannot_be_built_raises(make_shelf_variant):
    with pytest.raises(ValueError, match=r"Cannot build the task variant: KeyError: 'map' \(test_case_execution"):
        benchmarks.run(make_shelf_variant(make_task=lambda user: {}["map"]))


def run_bench(agents, *arguments):
    fixed = ["--env", "wheelchair", "--users", "noisy", "--episodes", "6", "--no-report", "--out", "out"]
    return CliRunner().invoke(app, ["bench", "--agents", agents, *fixed, *arguments], catch_exceptions=False)


def test_only_fixed_plugin_runs_again(monkeypatch):
    Path("late.py").write_text("def agent(observation):\n    raise KeyError('typo')\n")
    failed = run_bench("manual,late:agent")
    assert failed.exit_code == 1
    assert "late:agent failed in wheelchair, and is left out there. KeyError: 'typo' (late.py, line 2)" in failed.stderr
    assert set(pd.read_csv("out/episodes.csv")["agent"]) == {"manual"}

    Path("late.py").write_text(f"from {MODULE} import follow_press as agent\n")
    del sys.modules["late"]
    monkeypatch.setattr(compiled_rollout, "run_rollout", None)
    assert run_bench("manual,late:agent").exit_code == 0
    assert set(pd.read_csv("out/episodes.csv")["agent"]) == {"manual", "late:agent"}

    with Path("late.py").open("a") as file:
        file.write("EDITED = True\n")
    assert "already holds another run's" in run_bench("manual,late:agent").stderr


def test_overwrite_after_failure_runs_everything_again():
    agents = f"manual,{MODULE}:divide_by_zero"
    assert run_bench(agents).exit_code == 1
    assert "Resuming from the 6 episodes" in run_bench(agents).stderr
    assert "Resuming" not in run_bench(agents, "--overwrite").stderr
