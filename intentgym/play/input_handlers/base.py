"""The base class of input handlers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import ClassVar, NamedTuple

from intentgym.envs.rendering.canvas import Canvas, Pixel
from intentgym.play.session import PlaySession

KEYBOARD, MOUSE, GAMEPAD = "keys", "mouse", "gamepad"


class InputSource(NamedTuple):
    """A control that steers while it is held."""

    device: str
    """`keys`, `mouse` or `gamepad`."""
    control: Hashable = None
    """Identifies the key, stick or hat."""


class MouseButton(Enum):
    LEFT = auto()
    RIGHT = auto()


class InputHandler[Session: PlaySession](ABC):
    """Converts a person's input to calls of `session`. Pixels are those of the session's canvas.

    `clock` returns the seconds since the window opened. The mouse is ignored unless a subclass overrides its methods.
    """

    help_rows: ClassVar[tuple[tuple[str, str], ...]] = ()
    """A control and its effect, for each line of the status panel."""
    start_message: ClassVar[str] = ""
    """Shown until a trial's first step."""

    def __init__(self, session: Session, clock: Callable[[], float]) -> None:
        self.session, self.clock = session, clock
        self.is_paused = self.is_shift_pressed = False
        self.error_message = ""
        """Why the last click had no effect."""
        self.edit_count = 0
        """The number of changes to the canvas other than steps. Incrementing it causes a redraw."""
        self.canvas: Canvas = session.render_canvas()
        """The canvas on display."""
        self.reset()

    @property
    def is_running(self) -> bool:
        return not self.is_paused and not self.session.is_finished

    @abstractmethod
    def reset(self) -> None:
        """Release all controls, at the start of a trial."""

    @abstractmethod
    def handle_direction(self, source: InputSource, x: float, y: float) -> None:
        """Record that `source` is held toward (`x`, `y`), with y up and each in [-1, 1]. (0, 0) releases it."""

    @abstractmethod
    def run_due_steps(self) -> None:
        """Take the steps that are due by `clock`, if `is_running`. The window calls this every few milliseconds."""

    def is_interactive_at(self, pixel: Pixel) -> bool:
        """Return whether the cursor should be a hand at `pixel`."""
        return False

    def handle_mouse_down(self, button: MouseButton, pixel: Pixel) -> None: ...  # noqa: B027

    def handle_mouse_move(self, pixel: Pixel) -> None: ...  # noqa: B027

    def handle_mouse_up(self, button: MouseButton) -> None: ...  # noqa: B027
