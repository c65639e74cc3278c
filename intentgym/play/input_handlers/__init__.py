"""Conversion of keys, sticks and the mouse to a session's presses, pushes and drags."""

from intentgym.play.input_handlers.base import GAMEPAD, KEYBOARD, InputHandler, InputSource, MouseButton

__all__ = ["GAMEPAD", "KEYBOARD", "InputHandler", "InputSource", "MouseButton"]
