"""Windows that show images. They need the `play` extra, and import pygame only when one opens."""

import logging
import math
import os
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from intentgym.core import optional_dependencies
from intentgym.envs.rendering.canvas import BACKGROUND_COLOR, MUTED_COLOR, Pixel

_ENVIRONMENT_DEFAULTS = {
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    # SDL would turn SIGTERM into an event, which a training loop never reads.
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "SDL_MOUSE_FOCUS_CLICKTHROUGH": "1",
}
_HEADLESS_DRIVERS = "dummy", "offscreen"
_MAX_DESKTOP_FRACTION = 0.88
_TILE_GAP_PX = 2


class NoDisplayError(OSError):
    def __init__(self) -> None:
        super().__init__(
            "There is no display to open a window on. Run this on a desktop, or connect with `ssh -X`. "
            "render_mode='rgb_array' render_functions frames without one."
        )


def import_pygame() -> Any:
    """Return the module pygame-ce, imported with our environment defaults."""
    optional_dependencies.require_extra("play", "pygame")
    for name, value in _ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    import pygame

    if not getattr(pygame, "IS_CE", False):
        raise ModuleNotFoundError(
            "This needs pygame-ce, but pygame is installed instead. "
            "Run: pip uninstall pygame && pip install --force-reinstall pygame-ce",
            name="pygame",
        )
    return pygame


def init_display() -> Any:
    """Initialize pygame's display and return the module, or raise `NoDisplayError`."""
    pygame = import_pygame()
    try:
        pygame.display.init()
    except pygame.error as error:
        raise NoDisplayError from error
    # With no display, SDL falls back on a headless driver. Accept that only if SDL_VIDEODRIVER selects it.
    if pygame.display.get_driver() in _HEADLESS_DRIVERS and not os.environ.get("SDL_VIDEODRIVER"):
        pygame.display.quit()
        raise NoDisplayError
    return pygame


class ImageWindow:
    """A resizable window for images of `size`. It opens at `zoom` times that, limited by the desktop."""

    def __init__(self, title: str, size: tuple[int, int], zoom: float = 1.0) -> None:
        self._pygame, self._size = init_display(), np.array(size)
        zoom = min(zoom, *(_MAX_DESKTOP_FRACTION * np.array(self._pygame.display.get_desktop_sizes()[0]) / size))
        self.window = self._pygame.Window(title, (zoom * self._size).round().astype(int).tolist(), resizable=True)

    def show_image(self, image: Image.Image) -> None:
        pygame, surface, (corner, zoom) = self._pygame, self.window.get_surface(), self._compute_viewport()
        source = pygame.image.frombuffer(image.tobytes("raw", "RGBX"), image.size, "RGBX")
        surface.fill(BACKGROUND_COLOR)
        surface.blit(pygame.transform.smoothscale(source, (zoom * self._size).round().tolist()), corner.tolist())
        self.window.flip()

    def convert_to_image_pixel(self, position: Pixel) -> Pixel:
        """Return the image's pixel at `position` in the window."""
        corner, zoom = self._compute_viewport()
        x, y = (position - corner) / zoom
        return x, y

    @property
    def is_open(self) -> bool:
        """False also if other code has quit pygame, as Gymnasium's built-in environments do when they close."""
        try:
            return bool(self._pygame.display.get_init() and self.window.id)
        except self._pygame.error:
            return False

    def close(self) -> None:
        if self.is_open:
            self.window.destroy()

    def _compute_viewport(self) -> tuple[NDArray[np.float64], float]:
        """Return the top left corner and the zoom at which the image fits the window."""
        window_size = np.array(self.window.size)
        zoom = min(window_size / self._size)
        return (window_size - zoom * self._size) / 2, zoom


class HumanRenderer:
    """Implements `render_mode="human"`: shows frames in a grid, at no more than `fps`.

    Once its window is closed, or if there is no display, the environment continues at full speed without rendering.
    """

    _renderers_by_window_id: ClassVar["weakref.WeakValueDictionary[int, HumanRenderer]"] = weakref.WeakValueDictionary()
    """All windows share one event queue, so any renderer may read another's events."""

    def __init__(self, title: str, fps: int) -> None:
        optional_dependencies.require_extra("play", "pygame")
        self._title, self._fps = title, fps
        self._screen: ImageWindow | None = None
        self._is_disabled, self._next_frame_time = False, 0.0

    def __reduce__(self) -> Any:
        return HumanRenderer, (self._title, self._fps)  # a copy opens a separate window

    def show_frames(
        self, render_functions: Sequence[Callable[[], NDArray[np.uint8]]], *, limit_frame_rate: bool = True
    ) -> None:
        """Show the frame that each function renders. None of them is called once the window is closed."""
        if self._screen and self._screen.is_open:
            self._handle_close_events()
        if self._is_disabled:
            return
        image = _tile_frames([render_frame() for render_frame in render_functions])
        if self._screen is None or not self._screen.is_open:
            try:
                self._screen = ImageWindow(self._title, image.size)
            except NoDisplayError as error:
                # Gymnasium's `check_env` tries every mode, and must pass on a server without a warning.
                logging.getLogger(__name__).warning("render_mode='human' shows nothing. %s", error)
                self._is_disabled = True
                return
            self._renderers_by_window_id[self._screen.window.id] = self
        if limit_frame_rate:
            time.sleep(max(self._next_frame_time - time.monotonic(), 0))
            self._next_frame_time = time.monotonic() + 1 / self._fps
        self._screen.show_image(image)

    def close(self) -> None:
        if self._screen:
            self._screen.close()
        self._screen = None

    def _handle_close_events(self) -> None:
        """Disable each renderer whose window was closed. Other events stay queued, for a caller who reads keys."""
        pygame = import_pygame()
        for event in pygame.event.get(pygame.WINDOWCLOSE):
            if renderer := self._renderers_by_window_id.get(getattr(event.window, "id", -1)):
                renderer._is_disabled = True
                renderer.close()


def _tile_frames(frames: Sequence[NDArray[np.uint8]]) -> Image.Image:
    """Return one image with `frames` in a grid that is about square."""
    column_count = math.ceil(math.sqrt(len(frames)))
    height, width = (side + _TILE_GAP_PX for side in frames[0].shape[:2])
    image = Image.new(
        "RGB",
        (column_count * width - _TILE_GAP_PX, math.ceil(len(frames) / column_count) * height - _TILE_GAP_PX),
        MUTED_COLOR,
    )
    for index, frame in enumerate(frames):
        image.paste(Image.fromarray(frame), (index % column_count * width, index // column_count * height))
    return image
