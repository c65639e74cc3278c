import shutil
from pathlib import Path

import pytest

from intentgym import benchmarks
from intentgym.agents.rl import policies
from intentgym.core import task_registry
from tests.benchmarks import example_plugins

MODULE = example_plugins.__name__
pytestmark = pytest.mark.usefixtures("temporary_directory")


def test_names_ignore_whitespace_and_duplicates():
    plan = benchmarks.plan(" wheelchair", "manual, greedy+kld,manual,", ["ideal "])
    assert plan.case_ids == (("wheelchair", "manual", "ideal"), ("wheelchair", "greedy+kld", "ideal"))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ((None, "manual,greedy+kld", "ideal"), "wheelchair:manual wheelchair:greedy+kld"),
        ((None, "manual", "typical"), "wall:manual room:manual"),
        ((None, "greedy,guided", "ideal"), "wheelchair:greedy wall:guided room:guided"),
        (("room,wheelchair", iter(["manual", "tour"]), "ideal"), "room:manual wheelchair:manual wheelchair:tour"),
    ],
)
def test_names_run_in_tasks_that_have_them(names, expected):
    assert [f"{env}:{agent}" for env, agent, _ in benchmarks.plan(*names).case_ids] == expected.split()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("wall", "greedy", None), "^Unknown agent 'greedy'. Choose from: manual, passive"),
        ((None, "guide", None), "In wheelchair: Unknown agent 'guide'.*\nIn wall and room: .*guided"),
        ((None, "greedy", "typical"), "No environment has both the user 'typical' and any agent"),
        (("wheelchair,room", "greedy", None), "Nothing that is named runs in room. Unknown agent 'greedy'"),
    ],
)
def test_name_without_any_case_raises(names, message):
    with pytest.raises(ValueError, match=message):
        benchmarks.plan(*names)


@pytest.mark.parametrize(
    ("agents", "message"),
    [
        ("absent:agent", "Cannot load absent:agent: ModuleNotFoundError"),
        (f"{MODULE}:Absent", "has no attribute 'Absent'"),
        ("random:agent", "Rename your file"),
        ("./sub/typo.py:agent", "SyntaxError"),
        ({"oracle": example_plugins.follow_press}, "cannot be called 'oracle'"),
        ({"two\nlines": example_plugins.follow_press}, "one line"),
        ([lambda observation: 0, lambda observation: 1], "Two different objects are called '<lambda>'"),
    ],
)
def test_unloadable_or_ambiguous_plugin_raises(agents, message):
    Path("sub").mkdir()
    for name in "random.py", "sub/typo.py":
        Path(name).write_text("def agent(:\n")
    with pytest.raises(ValueError, match=message):
        benchmarks.plan(agents=agents)


def test_added_agent_joins_suite_in_its_own_task():
    extended = set(benchmarks.plan(add=example_plugins.CompiledPressFollower).case_ids)
    default = set(benchmarks.plan("wheelchair").case_ids)
    assert default < extended
    assert {case_id[:2] for case_id in extended - default} == {("wheelchair", "CompiledPressFollower")}


def test_policy_file_with_builtin_name_is_not_ignored():
    shutil.copy(policies.BUILTIN_POLICY_DIRECTORY / "dqn-wheelchair.npz", "ppo")
    with pytest.raises(ValueError, match=r"Write \./ppo for yours"):
        benchmarks.plan(agents="ppo")
    assert {"ppo", "./ppo"} < {case_id.agent for case_id in benchmarks.plan(add="./ppo").case_ids}


def test_policy_file_is_read_once(monkeypatch):
    shutil.copy(policies.BUILTIN_POLICY_DIRECTORY / "dqn-wheelchair.npz", "policy.npz")
    paths, load = [], policies.load
    monkeypatch.setattr(policies, "load", lambda path: paths.append(path) or load(path))
    plan = benchmarks.plan(agents="policy.npz", sweep={"slip": [0, 0.1]})
    Path("policy.npz").unlink()
    assert list(plan.fingerprints) == ["agent policy.npz"]
    assert paths.count("policy.npz") == 1


def test_task_is_selected_by_name_id_reference_spec_or_suite_table(shelf_task):
    spec = task_registry.get_task(shelf_task)
    Path("lab.toml").write_text("[shelf]")
    Path("reference.toml").write_text('["shelf_task:TASK_SPEC"]')
    Path("shelf_alias.py").write_text("from shelf_task import TASK_SPEC")
    plans = [benchmarks.plan(envs) for envs in ("shelf", spec.gym_id, "shelf_alias:TASK_SPEC", spec, [spec, "shelf"])]
    plans += [benchmarks.plan(suite=suite) for suite in ("lab.toml", "reference.toml")]
    expected = tuple(("shelf", agent, user) for agent in ("manual", "assistant") for user in ("steady", "shaky"))
    assert {plan.case_ids for plan in plans} == {expected}


def test_benchmark_spec_supplies_default_agents_and_users(make_shelf_variant):
    spec = make_shelf_variant({"benchmark": benchmarks.BenchmarkSpec(agents=("assistant",), users=("shaky",))})
    assert benchmarks.plan(spec).case_ids == (("variant", "assistant", "shaky"),)


@pytest.mark.parametrize("component", ["agents", "benchmark"])
def test_missing_component_is_named(make_shelf_variant, component):
    with pytest.raises(ValueError, match=f"has no {component} component"):
        benchmarks.plan(make_shelf_variant({component: None}))


@pytest.mark.usefixtures("shelf_task")
def test_registered_task_does_not_join_builtin_suite():
    assert list(benchmarks.plan(agents="manual").tasks) == task_registry.list_builtin_tasks()
