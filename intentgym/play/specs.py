"""The play component of a task."""

import dataclasses
import inspect
from typing import Any

from intentgym.play.input_handlers import InputHandler
from intentgym.play.session import PlaySession


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlaySpec:
    """What `intentgym play` needs to let a person replace the task's simulated user."""

    session_type: type[PlaySession]
    """Steps the task with the person's input, renders it and builds the log's rows."""
    input_handler_type: type[InputHandler[Any]]
    """Converts keys, the mouse and gamepads to calls of the session."""
    default_agent: str
    """The agent to use without `--agent`."""

    def __post_init__(self) -> None:
        for field_name, base_type in ("session_type", PlaySession), ("input_handler_type", InputHandler):
            value = getattr(self, field_name)
            if not (isinstance(value, type) and issubclass(value, base_type)):
                raise ValueError(f"{field_name} must be a subclass of {base_type.__name__}, got {value!r}.")
            if inspect.isabstract(value):
                missing = ", ".join(sorted(value.__abstractmethods__))
                raise ValueError(f"{field_name}={value.__name__} does not implement {missing}.")
