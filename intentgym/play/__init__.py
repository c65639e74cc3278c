"""The window in which a person drives. pygame is imported only when the window opens."""

from intentgym.play.input_handlers import InputHandler, InputSource, MouseButton
from intentgym.play.launch import run
from intentgym.play.session import PlaySession
from intentgym.play.specs import PlaySpec

__all__ = ["InputHandler", "InputSource", "MouseButton", "PlaySession", "PlaySpec", "run"]
