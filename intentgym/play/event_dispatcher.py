"""Translation of pygame's events to window commands and to calls of an `InputHandler`."""

import math
from collections import defaultdict
from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from intentgym.envs.rendering import display
from intentgym.envs.rendering.canvas import Pixel
from intentgym.play.input_handlers import GAMEPAD, KEYBOARD, InputHandler, InputSource, MouseButton

if TYPE_CHECKING:  # pygame is an optional dependency
    from pygame import Event
    from pygame.joystick import JoystickType


class WindowCommand(Enum):
    TOGGLE_ASSISTANT = auto()
    TOGGLE_PAUSE = auto()
    NEXT_TRIAL = auto()
    QUIT = auto()


COMMAND_HELP = "Space: assistant on/off     P: pause     R: next trial     Esc: quit"
_KEY_DIRECTIONS = {"LEFT": (-1, 0), "RIGHT": (1, 0), "UP": (0, 1), "DOWN": (0, -1)}
_KEY_DIRECTIONS |= {"a": (-1, 0), "d": (1, 0), "w": (0, 1), "s": (0, -1)}
_KEY_COMMANDS = {
    "SPACE": WindowCommand.TOGGLE_ASSISTANT,
    "p": WindowCommand.TOGGLE_PAUSE,
    "r": WindowCommand.NEXT_TRIAL,
    "ESCAPE": WindowCommand.QUIT,
}
_GAMEPAD_COMMANDS = {0: WindowCommand.TOGGLE_ASSISTANT, 1: WindowCommand.TOGGLE_PAUSE, 3: WindowCommand.NEXT_TRIAL}
_DEAD_ZONE = 0.15


class EventDispatcher:
    """Forwards steering events to `input_handler`. `convert_to_pixel` maps a window position to a canvas pixel."""

    def __init__(self, input_handler: InputHandler[Any], convert_to_pixel: Callable[[Pixel], Pixel]) -> None:
        self._pygame = pygame = display.import_pygame()
        self._handler, self._convert_to_pixel = input_handler, convert_to_pixel
        self._key_directions = {getattr(pygame, f"K_{name}"): vector for name, vector in _KEY_DIRECTIONS.items()}
        self._key_commands = {getattr(pygame, f"K_{name}"): command for name, command in _KEY_COMMANDS.items()}
        self._mouse_buttons = {pygame.BUTTON_LEFT: MouseButton.LEFT, pygame.BUTTON_RIGHT: MouseButton.RIGHT}
        self._gamepads: dict[int, JoystickType] = {}
        self._axes: dict[int, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self.pointer: Pixel | None = None
        """The canvas pixel of the last mouse event. The window clears it when it has updated the cursor."""
        pygame.joystick.init()
        # SDL announces a gamepad only once, and an earlier window may have consumed that event.
        for device_index in range(pygame.joystick.get_count()):
            self._open_gamepad(device_index)

    def handle_event(self, event: "Event") -> WindowCommand | None:
        """Forward a steering event to the input handler, or return the window command of any other."""
        pygame = self._pygame
        match event.type:
            case pygame.QUIT | pygame.WINDOWCLOSE:
                return WindowCommand.QUIT
            case pygame.KEYDOWN | pygame.KEYUP:
                return self._handle_key_event(event, is_down=event.type == pygame.KEYDOWN)
            case pygame.MOUSEMOTION | pygame.MOUSEBUTTONDOWN | pygame.MOUSEBUTTONUP:
                self._handle_mouse_event(event)
            case pygame.JOYBUTTONDOWN:
                return _GAMEPAD_COMMANDS.get(event.button)
            case pygame.JOYAXISMOTION if event.axis < 2:
                axes = self._axes[event.instance_id]
                axes[event.axis] = event.value
                self._handler.handle_direction(InputSource(GAMEPAD, event.instance_id), *_apply_dead_zone(*axes))
            case pygame.JOYHATMOTION if event.hat == 0:
                self._handler.handle_direction(InputSource(GAMEPAD, (event.instance_id, "hat")), *event.value)
            case pygame.JOYDEVICEADDED:
                self._open_gamepad(event.device_index)
            case pygame.JOYDEVICEREMOVED:
                self._close_gamepad(event.instance_id)
        return None

    def _handle_key_event(self, event: "Event", *, is_down: bool) -> WindowCommand | None:
        self._handler.is_shift_pressed = bool(event.mod & self._pygame.KMOD_SHIFT)
        if event.key in self._key_directions:
            direction = self._key_directions[event.key] if is_down else (0, 0)
            self._handler.handle_direction(InputSource(KEYBOARD, event.key), *direction)
        return self._key_commands.get(event.key) if is_down else None

    def _handle_mouse_event(self, event: "Event") -> None:
        self.pointer = self._convert_to_pixel(event.pos)
        if event.type == self._pygame.MOUSEMOTION:
            self._handler.handle_mouse_move(self.pointer)
        elif event.button in self._mouse_buttons and event.type == self._pygame.MOUSEBUTTONUP:
            self._handler.handle_mouse_up(self._mouse_buttons[event.button])
        elif event.button in self._mouse_buttons and self.pointer[1] < self._handler.canvas.image.height:
            self._handler.handle_mouse_down(self._mouse_buttons[event.button], self.pointer)

    def _open_gamepad(self, device_index: int) -> None:
        try:
            gamepad = self._pygame.joystick.Joystick(device_index)
        except self._pygame.error:  # it was disconnected again, which must not end a recording
            return
        self._gamepads[gamepad.get_instance_id()] = gamepad  # it sends events only while it is referenced

    def _close_gamepad(self, instance_id: int) -> None:
        """Forget a disconnected gamepad, and release its stick and its hat."""
        self._gamepads.pop(instance_id, None)
        self._axes.pop(instance_id, None)
        for control in instance_id, (instance_id, "hat"):
            self._handler.handle_direction(InputSource(GAMEPAD, control), 0, 0)


def _apply_dead_zone(right: float, down: float) -> tuple[float, float]:
    """Return a stick's deflection with y up. Its norm grows from 0, at the edge of the dead zone, to 1."""
    norm = math.hypot(right, down)
    scale = min(max(norm - _DEAD_ZONE, 0) / (1 - _DEAD_ZONE), 1) / max(norm, _DEAD_ZONE)
    return right * scale, -down * scale
