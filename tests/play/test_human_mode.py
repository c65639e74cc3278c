"""`render_mode="human"`. Gymnasium's own checker also covers it in every environment, in tests/envs."""

import pickle
import time

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from intentgym.core import optional_dependencies
from intentgym.envs.rendering import display
from intentgym.envs.wheelchair import action_index
from tests.envs import playing
from tests.play.desktop import DesktopWindow

FORWARD_ACTION = action_index(0, 1)


@pytest.fixture
def x11_display(desktop, pygame, monkeypatch):
    for name, value in desktop.environment.items():
        monkeypatch.setenv(name, value)
    return desktop


def test_reset_and_step_show_frame_in_x11_window_at_render_fps(x11_display):
    env, reference_env = (playing.make_env("wheelchair", render_mode=mode) for mode in ("human", "rgb_array"))
    reference_env.reset(seed=0)
    env.reset(seed=0)
    window, start_time_s = DesktopWindow(x11_display), time.monotonic()
    for _ in range(3):
        reference_env.step(FORWARD_ACTION)
        env.step(FORWARD_ACTION)
    assert time.monotonic() - start_time_s > 2 / env.metadata["render_fps"]
    assert window.wait_until(
        lambda: abs(window.take_screenshot() - reference_env.render().astype(int)).max() <= 3, "the frame"
    )
    assert env.render() is None
    assert (pickle.loads(pickle.dumps(env.unwrapped))._human_renderer._screen) is None
    env.close()
    env.close()
    assert window.wait_until(lambda: not x11_display.get_focused_title(), "the window to close")


def test_vector_env_tiles_first_nine_frames(dummy_display, monkeypatch):
    images = []
    monkeypatch.setattr(display.ImageWindow, "show_image", lambda self, image: images.append(np.array(image)))
    envs = gym.make_vec("intentgym/Wheelchair-v0", 10, estimator=None, render_mode="human")
    envs.reset(seed=0)
    envs.step(np.arange(10) % 4 + action_index(0, 0))
    assert envs.render() is None
    envs.close()
    first, second, third = images
    assert first.shape == (3 * 482 - 2, 3 * 482 - 2, 3)
    tile_centers = [image[200:280, 200 + 482 * column :][:, :80] for column in (0, 1) for image in (first, second)]
    assert (tile_centers[0] == tile_centers[2]).all()
    assert (tile_centers[1] != tile_centers[3]).any()
    assert (second == third).all()


def test_closing_one_window_keeps_other_window_and_key_events(dummy_display, pygame):
    rendered_names = []

    def make_render_functions(name):
        return [lambda: rendered_names.append(name) or np.array(Image.new("RGB", (40, 40)))]

    open_renderer, closed_renderer = display.HumanRenderer("open", 1000), display.HumanRenderer("closed", 1000)
    open_renderer.show_frames(make_render_functions("open"))
    closed_renderer.show_frames(make_render_functions("closed"))
    pygame.event.post(pygame.Event(pygame.WINDOWCLOSE, window=closed_renderer._screen.window))
    pygame.event.post(pygame.Event(pygame.KEYDOWN, key=pygame.K_a))
    open_renderer.show_frames(make_render_functions("open"))
    closed_renderer.show_frames(make_render_functions("closed"))
    assert rendered_names == ["open", "closed", "open"]
    assert len(pygame.event.get(pygame.KEYDOWN)) == 1
    open_renderer.close()


def test_window_reopens_after_pygame_quit(dummy_display, pygame):
    renderer, render_functions = display.HumanRenderer("again", 1000), [lambda: np.full((40, 40, 3), 255, np.uint8)]
    renderer.show_frames(render_functions)
    pygame.quit()
    renderer.show_frames(render_functions)
    assert min(renderer._screen.window.get_surface().get_at((20, 20))) > 250
    renderer.close()


def test_missing_display_warns_once_and_continues(no_display, caplog):
    env = playing.make_env("wheelchair", render_mode="human")
    env.reset(seed=0)
    assert env.step(FORWARD_ACTION)[0][0] == 1
    (message,) = [record.getMessage() for record in caplog.records if record.name == display.__name__]
    assert "no display" in message


@pytest.mark.parametrize("make_env", [playing.make_env, playing.make_vector_env])
def test_missing_extra_reports_install_command(make_env, monkeypatch):
    monkeypatch.setattr(optional_dependencies, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install '\.\[play\]'"):
        make_env("room", render_mode="human")
