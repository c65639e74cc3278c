"""Task options from a run and from an agent, custom metrics, and the controllers of an outside task."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from intentgym import agents, benchmarks, envs
from intentgym.core.pytrees import pytree
from intentgym.envs.holonomic import Scene
from intentgym.envs.transforms import IdentityTransform
from tests.benchmarks import example_plugins

pytestmark = pytest.mark.usefixtures("temporary_directory")


def make_follower(base=example_plugins.CompiledFollower, **task_options):
    return type("Follower", (base,), {"task_options": task_options})


def test_option_goes_to_tasks_that_have_it_and_disables_their_default_detectors():
    plan = benchmarks.plan(users="ideal", options={"n_goals": 8})
    assert plan.recorded_options == {"wheelchair": {"n_goals": 8}, "wall": {}, "room": {}}
    assert (plan.suite_overrides, plan.detectors) == (["users", "options"], {})


def test_option_overrides_suite_option():
    Path("lab.toml").write_text("[wheelchair]\nagents = 'manual'\noptions = {n_goals = 8, radius_m = 4}")
    assert benchmarks.plan(suite="lab.toml", options={"n_goals": 8}).suite_overrides == []
    plan = benchmarks.plan(suite="lab.toml", options={"n_goals": 6})
    assert (plan.tasks["wheelchair"].options, plan.suite_overrides) == ({"n_goals": 6, "radius_m": 4}, ["options"])
    assert {case.task.world.n_goals for case in plan.built_cases.cases.values()} == {6}


def test_scene_option_is_recorded_by_content():
    def plan_with_wall(x_m):
        scene = Scene(routes=[[(0, 0), (2, 0)]], walls=[((x_m, -5), (x_m, 5))])
        return benchmarks.plan("room", "passive", "ideal", options={"scene": scene})

    first, equal, other = map(plan_with_wall, (4, 4, 5))
    assert (
        json.dumps(first.recorded_options) == json.dumps(equal.recorded_options) != json.dumps(other.recorded_options)
    )
    assert not first.tasks["room"].plugins
    assert [case.task.world.n_objects for case in first.built_cases.cases.values()] == [1]


def test_function_option_is_plugin():
    Path("rules.py").write_text("def blend(command, action, observation):\n    return 0.7 * command + 0.3 * action\n")
    for rule in "rules:blend", lambda command, action, observation: command:
        plan = benchmarks.plan("wall", "passive", "ideal", options={"arbitration": rule})
        assert list(plan.fingerprints) == ["task wall"]
        assert all(case.checks_faults for case in plan.built_cases.cases.values())


def test_agent_options_apply_only_to_that_agent(shelf_task):
    selection = {"agents": {"fixed": make_follower(change_rate=0.0), "manual": "manual"}, "users": "steady"}
    episodes = benchmarks.run(shelf_task, **selection, episodes=32, out="out", report=False)
    changes = episodes.groupby("agent")["changes"].sum()
    assert changes["fixed"] == 0 < changes["manual"]
    assert benchmarks.load("out").manifest["agent_options"] == {"shelf": {"fixed": {"change_rate": 0}}}
    assert len(benchmarks.leaderboard(episodes)) == 2


def test_arbitration_rules_meet_in_one_run():
    def blend(command, action, observation):
        return 0.7 * command + 0.3 * action

    def make_agent(**task_options):
        return type("Agent", (make_follower(**task_options),), {"estimator": None})

    selection = {
        "machine": make_agent(arbitration="machine", reveal_human=True),
        "blend": make_agent(arbitration=blend),
    }
    built = benchmarks.plan("wall", selection | {"manual": "manual"}, "ideal").built_cases
    tasks = {swept_id.case_id.agent: case.task for swept_id, case in built.cases.items()}
    assert built.failures == []
    assert (tasks["machine"].world.arbitration, tasks["manual"].world.arbitration) == ("machine", "human")
    assert "blend" in repr(tasks["blend"].world.arbitration)
    assert [name for name, task in tasks.items() if "human_stick" in task.observation_spaces] == ["machine"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agents": "manual", "options": {"arbitration": "machine"}}, "'manual' needs .* arbitration='human', but"),
        ({"agents": [make_follower(reveal_human=True)], "options": {"reveal_human": False}}, "Remove that option"),
        ({"agents": [make_follower(let_go_s=3)], "sweep": {"let_go_s": [1, 2]}}, "both swept and in the task options"),
        ({"agents": [make_follower(shaped=True)]}, "declares task options, but wall has no option 'shaped'"),
        ({"agents": [make_follower(frame="moon")]}, "Unknown frame 'moon'"),
    ],
)
def test_invalid_or_conflicting_agent_option_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        benchmarks.plan("wall", **arguments)


def test_invalid_option_value_fails_its_source():
    agent = make_follower(example_plugins.CompiledPressFollower, n_goals=0)
    (failure,) = benchmarks.plan("wheelchair", [agent, "manual"], "ideal").built_cases.failures
    assert (failure.name, "n_goals" in failure.cause) == ("Follower", True)
    with pytest.raises(ValueError, match=r"^n_goals must be"):
        benchmarks.run("wheelchair", [example_plugins.follow_press], options={"n_goals": 0})


@pytree
class MirrorTransform(IdentityTransform):
    def transform_observation(self, transform_state, observation):
        return None, {"mirrored_command": -observation["command"]}

    def act(self, transform_state, observation, action):
        return None, -action


class MirroredFollower(agents.StatelessAgent):
    task_options = {"frame": "robot"}  # noqa: RUF012

    def select_action(self, observation):
        return observation["mirrored_command"]


def follow_mirrored_command(observation):
    return observation["mirrored_command"]


follow_mirrored_command.task_options = {"frame": "robot"}


def test_agent_acts_in_declared_frame(make_shelf_variant):
    spec = make_shelf_variant(robot_frame=lambda world: MirrorTransform())
    episodes = benchmarks.run(spec, ["manual", MirroredFollower, follow_mirrored_command], "steady", episodes=4)
    assert episodes["finished"].any()
    manual, compiled, python = episodes["steps"].to_numpy().reshape(3, 4).tolist()
    assert manual == compiled == python


def test_agent_acts_in_builtin_robot_frame():
    agent_class = make_follower(example_plugins.CompiledPressFollower, frame="robot")
    (case,) = benchmarks.plan("wheelchair", [agent_class], "ideal").built_cases.cases.values()
    observations = []
    agent_class.act = lambda self, state, observation: observations.append(observation) or (state, 0)
    key = jax.random.split(jax.random.key(0), 2)
    jax.eval_shape(lambda key: case.agent.act(case.agent.init(key), case.task.reset(key)[1].observation), key)
    expected = envs.make_task("wheelchair", frame="robot").observation_spaces
    assert {name: x.shape for name, x in observations[0].items()} == {name: x.shape for name, x in expected.items()}


def test_catalog_accepts_function_and_oracle_in_task_without_estimators(make_shelf_variant):
    catalog = agents.AgentCatalog(
        controllers={"direct": example_plugins.follow_command, "oracle": example_plugins.ItemOracle},
        unassisted="direct",
    )
    spec = make_shelf_variant({"agents": catalog}, estimators={}, default_estimator=None)
    episodes = benchmarks.run(spec, users="shaky", episodes=8)
    regret = benchmarks.leaderboard(episodes).set_index("agent")["regret"]
    assert regret["oracle"] == 0 < regret["direct"]
    assert episodes["log_loss_bits"].isna().all()


def test_catalog_requires_unassisted_controller():
    with pytest.raises(ValueError, match="'manual' is not among the controllers: direct"):
        agents.AgentCatalog(controllers={"direct": example_plugins.follow_command})


def test_custom_metric_is_stored_and_loaded(shelf_task):
    metric = benchmarks.Metric("double_steps", lambda previous, timestep: 2, per="steps")
    settings = {"agents": "manual", "users": "steady", "episodes": 4}
    episodes = benchmarks.run(shelf_task, **settings, metrics=metric, out="out", report=False)
    np.testing.assert_array_equal(episodes["double_steps"], 2 * episodes["steps"])
    results = benchmarks.load("out")
    pd.testing.assert_frame_equal(results.episodes, episodes, check_dtype=False, rtol=1e-6)
    assert set(results.summary.query("figure == 'double_steps'")["value"]) == {2}
    with pytest.raises(FileExistsError, match="another run"):
        benchmarks.run(shelf_task, **settings, out="out")
    with pytest.raises(ValueError, match=r"^The metric 'typo' failed. KeyError"):
        benchmarks.run(shelf_task, metrics=benchmarks.Metric("typo", lambda previous, timestep: timestep.info["x"]))
