import gymnasium as gym
import pytest
from gymnasium.vector import AutoresetMode

from intentgym import TaskSpec, envs, register_task
from intentgym.core import task_registry
from tests.envs.playing import FINISHING_POLICIES, TASK_NAMES


@pytest.fixture(scope="session")
def _shelf_estimator(shelf_task):
    return envs.make_task(shelf_task).estimator


@pytest.fixture(autouse=True)
def _share_shelf_estimator(shelf_task, _shelf_estimator, monkeypatch):
    """Register `shelf`, and give all its environments one Observer, since each new one compiles again."""
    monkeypatch.setitem(envs.get_environment_spec(shelf_task).estimators, "switching", lambda world: _shelf_estimator)


@pytest.fixture
def task_name(shelf_task):
    """The task for tests of generic behaviour. `playing.EVERY_TASK` overrides it, for the contract of each task."""
    assert shelf_task in TASK_NAMES
    return shelf_task


@pytest.fixture
def policy(task_name):
    return FINISHING_POLICIES[task_name]


@pytest.fixture(params=AutoresetMode, ids=lambda mode: mode.value)
def mode(request):
    return request.param


@pytest.fixture
def register_environment(monkeypatch):
    """A function that registers a task for this test alone, from the fields of its spec, and returns its name."""
    monkeypatch.setattr(task_registry, "_TASKS", dict(task_registry._TASKS))
    gym_id = "tests/Temporary-v0"

    def register(**fields):
        environment = envs.EnvironmentSpec(**fields)
        spec = TaskSpec(name="temporary", gym_id=gym_id, max_episode_steps=100, environment=environment)
        return register_task(spec, replace=True).name

    yield register
    gym.registry.pop(gym_id, None)
