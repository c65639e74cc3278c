"""The panel under the canvas, with the session's status and the controls."""

import functools
from typing import NamedTuple

from PIL import Image

from intentgym.envs.rendering.canvas import (
    ALARM_COLOR,
    BACKGROUND_COLOR,
    FOREGROUND_COLOR,
    GREEN,
    MUTED_COLOR,
    TRAJECTORY_COLOR,
    Canvas,
)
from intentgym.play.event_dispatcher import COMMAND_HELP

_MARGIN_PX, _LINE_HEIGHT_PX, _HELP_TOP_PX, _HELP_INDENT_PX = 20, 31, 122, 180
_MAX_NAME_LENGTH = 28


class SessionStatus(NamedTuple):
    agent_name: str | None
    """None if there is no assistant to switch on."""
    is_assisted: bool
    trial: int
    is_recording: bool
    message: str

    @property
    def assistance_label(self) -> str:
        if self.agent_name is None:
            return "no assistant"
        return "assistant on" if self.is_assisted else "assistant off"


@functools.lru_cache(maxsize=1)
def render_status_panel(width_px: int, status: SessionStatus, help_rows: tuple[tuple[str, str], ...]) -> Image.Image:
    canvas = Canvas((width_px, _HELP_TOP_PX + _LINE_HEIGHT_PX * (len(help_rows) + 1)), (0, 0), 1)
    draw, y = canvas.image_draw, 36
    draw.line([(0, 1), (width_px, 1)], MUTED_COLOR, 2)
    badge_color = GREEN if status.is_assisted else TRAJECTORY_COLOR
    draw.rounded_rectangle((_MARGIN_PX, y - 20, _MARGIN_PX + 190, y + 20), 20, badge_color)
    canvas.draw_text((_MARGIN_PX + 95, y), status.assistance_label, BACKGROUND_COLOR, anchor="mm")
    if name := status.agent_name:
        truncated_name = name if len(name) <= _MAX_NAME_LENGTH else "..." + name[3 - _MAX_NAME_LENGTH :]
        canvas.draw_text((_MARGIN_PX + 206, y), truncated_name, anchor="lm")
    canvas.draw_text((width_px - _MARGIN_PX, y), f"trial {status.trial}", anchor="rm")
    if status.is_recording:
        draw.circle((width_px - 270, y), 9, ALARM_COLOR)
        canvas.draw_text((width_px - 252, y), "recording", anchor="lm")
    canvas.draw_text((_MARGIN_PX, y + 46), status.message, FOREGROUND_COLOR, 27, anchor="lm")
    for index, (control, effect) in enumerate([*help_rows, (COMMAND_HELP, "")]):
        y = _HELP_TOP_PX + _LINE_HEIGHT_PX * index
        canvas.draw_text((_MARGIN_PX, y), control, FOREGROUND_COLOR, 22, anchor="lm")
        canvas.draw_text((_MARGIN_PX + _HELP_INDENT_PX, y), effect, TRAJECTORY_COLOR, 22, anchor="lm")
    return canvas.image
