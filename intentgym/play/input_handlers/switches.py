"""Input for the wheelchair's three buttons."""

import math

from intentgym.core import geometry
from intentgym.envs.rendering.canvas import Pixel
from intentgym.envs.wheelchair import viewer
from intentgym.estimators.switch_input.press_model import FORWARD_CONE_DEG, Button
from intentgym.play.input_handlers.base import MOUSE, InputHandler, InputSource, MouseButton
from intentgym.play.wheelchair import WheelchairSession

_REPEAT_DELAY_S, _REPEAT_INTERVAL_S = 0.4, 0.2
_PRESS_THRESHOLD, _RELEASE_THRESHOLD = 0.6, 0.4
"""Deflections. The hysteresis gives one press for a stick that trembles around a threshold."""
_POINTER_SOURCE = InputSource(MOUSE)


class SwitchInputHandler(InputHandler[WheelchairSession]):
    """Each newly held control presses a button, and the most recent one that is still held repeats."""

    help_rows = (
        ("Left Up Right", "press a button, and hold to repeat. Or A W D, or a gamepad."),
        ("Mouse", "hold on an arrow, or on where you want to go"),
    )
    start_message = "Drive to the green goal."

    def reset(self) -> None:
        self._held_buttons: dict[InputSource, Button] = {}
        self._pointer: Pixel = (0, 0)
        self._next_repeat_time_s = math.inf

    def handle_direction(self, source: InputSource, x: float, y: float) -> None:
        deflections = {Button.LEFT: -x, Button.FORWARD: y, Button.RIGHT: x}
        if source in self._held_buttons and deflections[self._held_buttons[source]] > _RELEASE_THRESHOLD:
            return
        self._release_source(source)
        if deflections[button := max(deflections, key=deflections.__getitem__)] > _PRESS_THRESHOLD:
            self._hold_button(source, button)

    def is_interactive_at(self, pixel: Pixel) -> bool:
        return viewer.find_button_at_pixel(pixel) is not None

    def handle_mouse_down(self, button: MouseButton, pixel: Pixel) -> None:
        if button is MouseButton.LEFT:
            self._pointer = pixel
            self._hold_button(_POINTER_SOURCE, self._select_pointer_button())

    def handle_mouse_move(self, pixel: Pixel) -> None:
        self._pointer = pixel

    def handle_mouse_up(self, button: MouseButton) -> None:
        if button is MouseButton.LEFT:
            self._release_source(_POINTER_SOURCE)

    def run_due_steps(self) -> None:
        if self._held_buttons and self.clock() >= self._next_repeat_time_s:
            source, button = next(reversed(self._held_buttons.items()))
            if source == _POINTER_SOURCE:
                button = self._select_pointer_button()
            self._press_button(source, button, _REPEAT_INTERVAL_S)

    def _hold_button(self, source: InputSource, button: Button) -> None:
        self._held_buttons[source] = button
        self._press_button(source, button, _REPEAT_DELAY_S)

    def _release_source(self, source: InputSource) -> None:
        if self._held_buttons.pop(source, None) is not None:
            self._next_repeat_time_s = self.clock() + _REPEAT_INTERVAL_S

    def _press_button(self, source: InputSource, button: Button, repeat_delay_s: float) -> None:
        if self.is_running:
            self.session.press_button(button, self.clock(), source.device)
        self._next_repeat_time_s = self.clock() + repeat_delay_s

    def _select_pointer_button(self) -> Button:
        """Return the on-screen arrow under the pointer, or else the button that steers toward the pointer."""
        if (arrow_button := viewer.find_button_at_pixel(self._pointer)) is not None:
            return arrow_button
        pose = self.session.observation["pose"]
        offset_m = self.canvas.convert_to_point_m(self._pointer) - pose[:2]
        ahead_m, left_m = geometry.rotate_into_frame(*offset_m, *pose[2:])
        if abs(math.degrees(math.atan2(left_m, ahead_m))) <= FORWARD_CONE_DEG:
            return Button.FORWARD
        return Button.LEFT if left_m > 0 else Button.RIGHT
