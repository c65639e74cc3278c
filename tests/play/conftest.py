import gymnasium
import pytest

from intentgym.core import task_registry
from intentgym.envs.rendering import display
from tests.play.desktop import start_desktop


@pytest.fixture(scope="module")
def desktop():
    with start_desktop() as virtual_desktop:
        yield virtual_desktop


@pytest.fixture
def pygame():
    """Return pygame, and quit it before and after the test, so that each test selects its video driver."""
    module = display.import_pygame()
    module.quit()
    yield module
    module.quit()


@pytest.fixture
def no_display(pygame, monkeypatch, tmp_path):
    for name in "DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))


@pytest.fixture
def dummy_display(pygame, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


@pytest.fixture
def temporary_registry(shelf_task, monkeypatch):
    """Remove the tasks that the test registers."""
    original_ids = set(gymnasium.registry)
    monkeypatch.setattr(task_registry, "_TASKS", dict(task_registry._TASKS))
    yield
    for gym_id in set(gymnasium.registry) - original_ids:
        del gymnasium.registry[gym_id]
