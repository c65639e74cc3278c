"""A virtual X server, and keyboard and mouse input for its windows."""

import contextlib
import csv
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import ImageGrab

ROOT = Path(__file__).parents[2]
TIMEOUT_S = 90


def wait_until(condition, description="the condition"):
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Timed out after {TIMEOUT_S} s waiting for {description}."
        time.sleep(0.03)
    return result


def read_log_rows(path):
    """Return the complete rows of a log that may still be open for writing."""
    text = path.read_text() if path.exists() else ""
    return list(csv.DictReader(text[: text.rfind("\n") + 1].splitlines()))


@contextlib.contextmanager
def _start_process(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def start_desktop():
    """Start Xvfb, which selects a free display number and prints it when it is ready."""
    command = "Xvfb", "-displayfd", 1, "-nolisten", "tcp", "-noreset", "-screen", 0, "1600x1100x24"
    with _start_process(*command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        yield Desktop(f":{int(server.stdout.readline())}")


class Desktop:
    def __init__(self, display):
        self.display = display
        # With framebuffer acceleration, SDL would load a software OpenGL, which takes seconds.
        self.environment = {"DISPLAY": display, "SDL_VIDEODRIVER": "x11", "SDL_FRAMEBUFFER_ACCELERATION": "0"}

    def run_xdotool(self, *arguments):
        command = ["xdotool", *map(str, arguments)]
        return subprocess.run(command, env=os.environ | self.environment, capture_output=True, text=True).stdout.strip()

    def get_focused_title(self):
        """Return the focused window's title. Without a window manager, a new window takes the focus."""
        return self.run_xdotool("getwindowfocus", "getwindowname")

    @contextlib.contextmanager
    def start_play_command(self, *arguments, cwd):
        environment = os.environ | self.environment | {"PYTHONPATH": str(ROOT)}
        command = sys.executable, "-m", "intentgym", "play", *arguments
        with _start_process(*command, cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True) as process:
            yield DesktopWindow(self, process)


class DesktopWindow:
    def __init__(self, desktop, process=None):
        self.desktop, self.process = desktop, process
        self.wait_until(lambda: desktop.get_focused_title().startswith("intentgym"), "a window")
        self.id = desktop.run_xdotool("getwindowfocus")
        geometry = dict(
            line.split("=") for line in desktop.run_xdotool("getwindowgeometry", "--shell", self.id).split()
        )
        self.left, self.top, self.width, self.height = (int(geometry[name]) for name in ("X", "Y", "WIDTH", "HEIGHT"))

    def wait_until(self, condition, description="the condition"):
        def check_condition():
            assert self.process is None or self.process.poll() is None, "The process has exited."
            return condition()

        return wait_until(check_condition, description)

    def wait_for_title(self, suffix):
        self.wait_until(lambda: self.desktop.get_focused_title().endswith(suffix), suffix)

    def tap_key(self, key):
        self.desktop.run_xdotool("key", "--delay", 0, key)
        time.sleep(0.01)  # SDL treats a key that is pressed again within 2 ms as auto-repeat

    def move_mouse(self, x, y):
        self.desktop.run_xdotool("mousemove", round(self.left + x), round(self.top + y))

    def drag_mouse(self, button, *path):
        self.move_mouse(*path[0])
        if len(path) == 1:
            self.desktop.run_xdotool("click", "--delay", 0, button)
            return
        with self.hold_control("mouse", button):
            for point in path[1:]:
                self.move_mouse(*point)

    @contextlib.contextmanager
    def hold_control(self, device, control):
        self.desktop.run_xdotool(f"{device}down", control)
        try:
            yield
        finally:
            self.desktop.run_xdotool(f"{device}up", control)

    def take_screenshot(self):
        box = self.left, self.top, self.left + self.width, self.top + self.height
        return np.array(ImageGrab.grab(box, xdisplay=self.desktop.display))

    def find_pixels(self, color, region=np.s_[:]):
        """Return the pixels (x, y) of `color`, with a tolerance for scaling."""
        return np.argwhere(abs(self.take_screenshot()[region].astype(int) - color).max(-1) <= 3)[:, ::-1]
