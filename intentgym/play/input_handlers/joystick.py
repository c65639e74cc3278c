"""Input for the holonomic robot: the joystick, and editing of the scene with the mouse."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from intentgym.envs.holonomic import viewer
from intentgym.envs.holonomic.objects import SceneObjects
from intentgym.envs.rendering.canvas import Pixel
from intentgym.estimators.holonomic.robot_model import STEP_S
from intentgym.play import scene_editor
from intentgym.play.holonomic import RobotDrive
from intentgym.play.input_handlers.base import KEYBOARD, InputHandler, InputSource, MouseButton

_KEY_FORCE_FRACTION = 0.5
"""Without Shift. The full force would take the robot to 2 m/s."""
_FULL_FORCE_DISTANCE_M = 3.0
"""The distance from the robot at which the pointer pushes with the full force."""
_MIN_WALL_LENGTH_M = 0.4
_OBJECT_HIT_MARGIN_PX, _STICK_HIT_RADIUS = 14, 1.2
_MAX_CATCH_UP_STEPS = 5
"""Steps missed in a longer stall are skipped, so that the robot does not jump."""

type _Vector = NDArray[np.float64]


class JoystickInputHandler(InputHandler[RobotDrive]):
    """Steps in real time from the first push, with the sum of the forces of all held controls."""

    help_rows = (
        ("Arrows", "push, and with Shift push hard. Or W A S D, or a gamepad's stick."),
        ("Left button", "drag an object or the human's joystick, or hold on the floor to push that way"),
        ("Right button", "click to add a pillar or remove an object, or drag to add a wall"),
    )
    start_message = "Push to start. Follow the green waypoints, or go where you like."

    def reset(self) -> None:
        self._held_directions: dict[InputSource, tuple[float, float]] = {}
        self._tapped_directions: dict[InputSource, tuple[float, float]] = {}
        """The keys that were down at any time since the last step, so that a short tap counts."""
        self._pointer: Pixel = (0, 0)
        self._get_pointer_stick: Callable[[], _Vector] | None = None
        self._drag_callbacks: dict[MouseButton, Callable[[_Vector], None]] = {}
        self._next_step_time_s: float | None = None

    def handle_direction(self, source: InputSource, x: float, y: float) -> None:
        if not x and not y:
            self._held_directions.pop(source, None)
            return
        self._held_directions[source] = x, y
        if source.device == KEYBOARD:
            self._tapped_directions[source] = x, y

    def is_interactive_at(self, pixel: Pixel) -> bool:
        return _is_on_stick(pixel) or self._find_object_at(pixel) is not None

    def handle_mouse_down(self, button: MouseButton, pixel: Pixel) -> None:
        self._pointer, self.error_message, index = pixel, "", self._find_object_at(pixel)
        if button is MouseButton.LEFT and _is_on_stick(pixel):
            self._get_pointer_stick = lambda: viewer.convert_pixel_to_stick(self._pointer)
        elif viewer.clip_to_map(pixel) != pixel:
            return
        elif button is MouseButton.LEFT and index is None:
            self._get_pointer_stick = lambda: (self._get_pointer_m() - self.session.position_m) / _FULL_FORCE_DISTANCE_M
        elif index is None:
            self._add_object()
        elif button is MouseButton.LEFT:
            self._start_dragging_object(index)
        else:
            self._drag_callbacks.clear()
            self.session.scene_editor.remove_object(index)
            self.edit_count += 1

    def handle_mouse_move(self, pixel: Pixel) -> None:
        self._pointer = pixel
        for callback in self._drag_callbacks.values():
            callback(self._get_pointer_m())

    def handle_mouse_up(self, button: MouseButton) -> None:
        self._drag_callbacks.pop(button, None)
        if button is MouseButton.LEFT:
            self._get_pointer_stick = None

    def run_due_steps(self) -> None:
        now_s = self.clock()
        if not self.is_running or not (self.session.step_count or self._compute_stick().any()):
            self._next_step_time_s = None
            self._tapped_directions.clear()
            return
        if self._next_step_time_s is None:
            self._next_step_time_s = now_s
        self._next_step_time_s = max(self._next_step_time_s, now_s - _MAX_CATCH_UP_STEPS * STEP_S)
        while self._next_step_time_s <= now_s:
            self.session.push(self._compute_stick())
            self._tapped_directions.clear()
            self._next_step_time_s += STEP_S

    def _compute_stick(self) -> _Vector:
        key_sum, stick = np.zeros(2), np.zeros(2)
        for source, direction in (self._tapped_directions | self._held_directions).items():
            if source.device == KEYBOARD:
                key_sum += direction
            else:
                stick += direction
        stick += key_sum / max(np.hypot(*key_sum), 1) * (1 if self.is_shift_pressed else _KEY_FORCE_FRACTION)
        return stick + self._get_pointer_stick() if self._get_pointer_stick else stick

    def _get_pointer_m(self) -> _Vector:
        return self.canvas.convert_to_point_m(viewer.clip_to_map(self._pointer))

    def _find_object_at(self, pixel: Pixel) -> int | None:
        if viewer.clip_to_map(pixel) != pixel:
            return None
        margin_m = _OBJECT_HIT_MARGIN_PX / self.canvas.pixels_per_m
        return self.session.scene_editor.find_object_at(self.canvas.convert_to_point_m(pixel), margin_m)

    def _set_object(self, index: int, shape: SceneObjects) -> bool:
        self.edit_count += 1
        return self.session.scene_editor.set_object(index, shape, self.session.position_m)

    def _start_dragging_object(self, index: int) -> None:
        shape, start_m = self.session.scene_editor.get_object(index), self._get_pointer_m()

        def move_object(end_m: _Vector) -> None:
            self._set_object(index, shape._replace(centre_m=shape.centre_m + end_m - start_m))

        self._drag_callbacks[MouseButton.LEFT] = move_object

    def _add_object(self) -> None:
        """Add a pillar at the pointer. Dragging turns it into a wall."""
        index, start_m = self.session.scene_editor.find_spare_index(), self._get_pointer_m()
        if index is None:
            self.error_message = "The scene is full. Remove an object first."
            return
        if not self._set_object(index, scene_editor.make_pillar(start_m)):
            self.error_message = "That is too near the robot."
            return

        def resize_object(end_m: _Vector) -> None:
            if np.hypot(*(end_m - start_m)) < _MIN_WALL_LENGTH_M:
                self._set_object(index, scene_editor.make_pillar(start_m))
            else:
                self._set_object(index, scene_editor.make_wall(start_m, end_m))

        self._drag_callbacks[MouseButton.RIGHT] = resize_object


def _is_on_stick(pixel: Pixel) -> bool:
    return bool(np.hypot(*viewer.convert_pixel_to_stick(pixel)) <= _STICK_HIT_RADIUS)
