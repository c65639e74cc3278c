"""Gamepads and timing, with synthetic events and a fake clock."""

import ctypes
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from intentgym.envs.holonomic import viewer
from intentgym.envs.rendering.canvas import Canvas
from intentgym.estimators.switch_input.press_model import Button
from intentgym.play.event_dispatcher import EventDispatcher, WindowCommand
from intentgym.play.input_handlers.joystick import JoystickInputHandler
from intentgym.play.input_handlers.switches import SwitchInputHandler


class InputHarness:
    """An input handler with a stub session that records its inputs."""

    def __init__(self, pygame, handler_type):
        self.pygame, self.now_s, self.inputs = pygame, 0.0, []
        self.session = SimpleNamespace(
            is_finished=False, step_count=0, render_canvas=lambda: Canvas((1664, 960), (0, 0), 100)
        )
        self.session.press_button = lambda button, t, device: self.inputs.append(button)
        self.session.push, self.session.scene_editor = (
            self._record_push,
            SimpleNamespace(find_object_at=lambda *_: None),
        )
        self.handler = handler_type(self.session, lambda: self.now_s)
        self.dispatcher = EventDispatcher(self.handler, tuple)

    def _record_push(self, stick):
        self.inputs.append(stick)
        self.session.step_count += 1

    def send_event(self, event_name, **fields):
        event = self.pygame.Event(getattr(self.pygame, event_name), instance_id=7, mod=0, **fields)
        return self.dispatcher.handle_event(event)

    def move_axis(self, axis, *values):
        for value in values:
            self.send_event("JOYAXISMOTION", axis=axis, value=value)

    def advance_clock(self, seconds):
        """Advance the clock, and return the session's inputs since the last call."""
        self.now_s += seconds
        self.handler.run_due_steps()
        inputs, self.inputs = self.inputs, []
        return inputs


@pytest.fixture
def wheelchair(pygame, dummy_display):
    return InputHarness(pygame, SwitchInputHandler)


@pytest.fixture
def robot(pygame, dummy_display):
    return InputHarness(pygame, JoystickInputHandler)


def test_trembling_stick_presses_once_and_repeats_while_held(wheelchair):
    wheelchair.move_axis(0, -0.3, -0.7, -0.62, -0.7, -0.6, -0.9)
    assert [wheelchair.advance_clock(s) for s in (0.3, 0.15, 0.1, 0.15)] == [
        [Button.LEFT],
        [Button.LEFT],
        [],
        [Button.LEFT],
    ]
    wheelchair.move_axis(0, 0.0)
    assert wheelchair.advance_clock(5) == []
    wheelchair.move_axis(1, 1.0, -1.0, 0.0)
    wheelchair.send_event("JOYHATMOTION", hat=0, value=(1, 0))
    assert wheelchair.advance_clock(0) == [Button.FORWARD, Button.RIGHT]


def test_most_recent_held_key_repeats(wheelchair, pygame):
    for key in pygame.K_UP, pygame.K_d:
        wheelchair.send_event("KEYDOWN", key=key)
    assert wheelchair.advance_clock(0.5) == [Button.FORWARD, Button.RIGHT, Button.RIGHT]
    wheelchair.send_event("KEYUP", key=pygame.K_d)
    assert wheelchair.advance_clock(0.5) == [Button.FORWARD]


def test_stick_has_dead_zone_and_is_released_on_disconnect(robot):
    robot.move_axis(0, 0.1)
    robot.move_axis(2, -1.0)  # a trigger at rest
    assert robot.advance_clock(1) == []
    robot.move_axis(0, 0.0)
    robot.move_axis(1, -0.575)
    assert_allclose(robot.advance_clock(0), [(0, 0.5)])
    robot.send_event("JOYDEVICEREMOVED")
    assert_allclose(robot.advance_clock(0.11), [(0, 0)])


@pytest.mark.parametrize("is_announced", [True, False], ids=["plugged in later", "announced to an earlier window"])
def test_virtual_gamepad_is_opened_and_read(robot, pygame, is_announced):
    pygame.display.init()
    sdl = ctypes.CDLL(pygame.base.__file__)  # pygame doesn't wrap SDL's virtual devices
    sdl.SDL_JoystickFromInstanceID.restype = ctypes.c_void_p

    def dispatch_events():
        for event in pygame.event.get():
            robot.dispatcher.handle_event(event)

    index = sdl.SDL_JoystickAttachVirtual(1, 2, 4, 1)
    if not is_announced:
        pygame.event.clear()
        robot.dispatcher = EventDispatcher(robot.handler, tuple)
    dispatch_events()
    gamepad = ctypes.c_void_p(sdl.SDL_JoystickFromInstanceID(sdl.SDL_JoystickGetDeviceInstanceID(index)))
    assert gamepad, "The gamepad was not opened."
    sdl.SDL_JoystickSetVirtualAxis(gamepad, 0, 32767)
    dispatch_events()
    assert_allclose(robot.advance_clock(0), [(1, 0)], atol=1e-3)
    sdl.SDL_JoystickDetachVirtual(index)
    dispatch_events()
    assert_allclose(robot.advance_clock(0.11), [(0, 0)])


def test_tap_counts_once_and_stall_or_pause_skips_steps(robot, pygame):
    for event_name in "KEYDOWN", "KEYUP":
        robot.send_event(event_name, key=pygame.K_LEFT)
    assert_allclose(robot.advance_clock(0) + robot.advance_clock(0.21), [(-0.5, 0), (0, 0), (0, 0)])
    assert 5 <= len(robot.advance_clock(60)) <= 6
    robot.handler.is_paused = True
    assert robot.advance_clock(60) == []
    robot.handler.is_paused = False
    assert len(robot.advance_clock(60)) == 1


def test_mouse_drags_human_joystick(robot):
    robot.send_event("MOUSEBUTTONDOWN", button=1, pos=(1430, 168))
    robot.send_event("MOUSEMOTION", pos=(1467, 168))
    assert_allclose(robot.advance_clock(0), [(0.5, 0)])
    assert_allclose(viewer.convert_pixel_to_stick((1430, 168)), 0)
    robot.send_event("MOUSEBUTTONUP", button=1, pos=(1467, 168))
    assert not np.any(robot.advance_clock(0.11))


def test_gamepad_buttons_and_window_close_return_commands(wheelchair):
    commands = [wheelchair.send_event("JOYBUTTONDOWN", button=button) for button in range(4)]
    assert commands == [WindowCommand.TOGGLE_ASSISTANT, WindowCommand.TOGGLE_PAUSE, None, WindowCommand.NEXT_TRIAL]
    assert wheelchair.send_event("WINDOWCLOSE") is WindowCommand.QUIT
