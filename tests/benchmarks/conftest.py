import dataclasses
import sys

import gymnasium
import pytest

from intentgym.core import task_registry


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    """Work in an empty directory, and undo the additions to `sys.path` that loading a plug-in makes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))


@pytest.fixture
def make_shelf_variant(shelf_task, monkeypatch):
    """Return a function that makes the unregistered `TaskSpec` `variant`: the shelf with other components."""
    shelf = task_registry.get_task(shelf_task)
    monkeypatch.setattr(task_registry, "_TASKS", dict(task_registry._TASKS))

    def make_variant(components=None, **environment_fields):
        environment = dataclasses.replace(shelf.environment, **environment_fields)
        fields = {"name": "variant", "gym_id": "tests/Variant-v0", "environment": environment}
        return dataclasses.replace(shelf, **fields | (components or {}))

    yield make_variant
    gymnasium.registry.pop("tests/Variant-v0", None)
