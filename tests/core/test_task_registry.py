import ast
import dataclasses
from importlib import metadata
from pathlib import Path

import gymnasium as gym
import pytest

import intentgym
from intentgym import TaskSpec, benchmarks, envs, register_task
from intentgym.core import task_registry

SPEC = TaskSpec(name="probe", gym_id="tests/Probe-v0", max_episode_steps=7, environment="json:dumps")
REFERENCE = f"{__name__}:SPEC"
TASK_SPECIFIC_PATH_PARTS = {"tasks", "wheelchair", "holonomic", "papers"}


@pytest.fixture(autouse=True)
def _restore_registries(monkeypatch):
    monkeypatch.setattr(task_registry, "_TASKS", dict(task_registry._TASKS))
    gym_ids = set(gym.registry)
    yield
    for gym_id in set(gym.registry) - gym_ids:
        del gym.registry[gym_id]


def install_entry_points(monkeypatch, name, *references):
    entry_points = [metadata.EntryPoint(name, reference, "intentgym.tasks") for reference in references]
    monkeypatch.setattr(task_registry, "_find_entry_points", lambda: metadata.EntryPoints(entry_points))


def test_registered_task_is_found_by_name_and_id():
    assert register_task(SPEC) is register_task(SPEC) is SPEC
    assert task_registry.get_task("probe") is task_registry.get_task("tests/Probe-v0") is SPEC
    assert gym.spec("tests/Probe-v0").max_episode_steps == 7
    assert "probe" in intentgym.list_tasks()
    assert not task_registry.is_builtin("probe")


@pytest.mark.parametrize(
    ("changes", "replace", "message"),
    [
        ({"gym_id": "tests/Other-v0"}, False, "'probe' is already registered.*replace=True"),
        ({"name": "other"}, True, "gym_id 'tests/Probe-v0' .* already registered"),
        ({"name": "other", "gym_id": "CartPole-v1"}, False, "gym_id 'CartPole-v1'"),
        ({"name": "room", "gym_id": "tests/Other-v0"}, True, "'room' is already registered"),
    ],
)
def test_duplicate_task_is_rejected(changes, replace, message):
    register_task(SPEC)
    with pytest.raises(ValueError, match=message):
        register_task(dataclasses.replace(SPEC, **changes), replace=replace)
    assert task_registry.get_task("probe") is SPEC


def test_replace_updates_gymnasium():
    register_task(SPEC)
    register_task(dataclasses.replace(SPEC, max_episode_steps=9), replace=True)
    assert gym.spec("tests/Probe-v0").max_episode_steps == task_registry.get_task("probe").max_episode_steps == 9


@pytest.mark.parametrize(
    "changes", [{"name": "a b"}, {"name": "a:b"}, {"max_episode_steps": 0}, {"max_episode_steps": 1e3}]
)
def test_invalid_spec_is_rejected(changes):
    with pytest.raises(ValueError, match=f"^{next(iter(changes))} must be"):
        dataclasses.replace(SPEC, **changes)


def test_missing_or_invalid_component_is_named():
    with pytest.raises(ValueError, match=r"'probe' has no benchmark component. Pass benchmark=BenchmarkSpec"):
        SPEC.load_component("benchmark", benchmarks.BenchmarkSpec)
    with pytest.raises(
        ValueError, match="environment of the task 'probe' must be of type EnvironmentSpec, got function"
    ):
        SPEC.load_component("environment", envs.EnvironmentSpec)
    with pytest.raises(ValueError, match="Cannot load play='json:absent'"):
        dataclasses.replace(SPEC, play="json:absent").load_component("play", object)


@pytest.mark.parametrize(
    ("name", "references", "message"),
    [
        ("other", [REFERENCE], "entry point 'other' refers to a task named 'probe'"),
        ("probe", [REFERENCE, "json:dumps"], "Several installed packages define the task 'probe'"),
        ("probe", ["json:dumps"], "json:dumps must be a TaskSpec"),
    ],
)
def test_invalid_entry_point_is_rejected(name, references, message, monkeypatch):
    install_entry_points(monkeypatch, name, *references)
    with pytest.raises(ValueError, match=message):
        task_registry.get_task(name)


def test_registered_task_changes_no_builtin_suite(shelf_task):
    for suite in "quick", "full":
        assert {case.env for case in benchmarks.plan(suite=suite).case_ids} == {"wheelchair", "wall", "room"}


def test_generic_code_holds_no_task_name():
    package = Path(intentgym.__file__).parent
    names = {
        name for task in task_registry.list_builtin_tasks() for name in (task, task_registry.get_task(task).gym_id)
    }
    occurrences = [
        f"{path.relative_to(package)}:{node.lineno}"
        for path in package.rglob("*.py")
        if not TASK_SPECIFIC_PATH_PARTS & {*path.relative_to(package).parts, path.stem}
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in names
    ]
    assert occurrences == []
