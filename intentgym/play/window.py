"""The window's event loop: read the input, step the session, and redraw what changed."""

import contextlib
import time
from typing import Any

from PIL import Image

from intentgym.envs.rendering import display
from intentgym.play import status_panel
from intentgym.play.event_dispatcher import EventDispatcher, WindowCommand
from intentgym.play.input_handlers import InputHandler
from intentgym.play.session import PlaySession
from intentgym.play.status_panel import SessionStatus

_ZOOM = 0.75
_POLL_INTERVAL_S = 0.005

type _CanvasKey = tuple[int, int, int]


class PlayWindow:
    def __init__(self, task_name: str, input_handler: InputHandler[Any]) -> None:
        self._pygame, self._task_name, self._handler = display.init_display(), task_name, input_handler
        self._session: PlaySession = input_handler.session
        self._pygame.event.clear()  # an earlier window's key and close events must not reach this one
        self._image_window = display.ImageWindow(self._format_title(), self._compose_image().size, _ZOOM)
        self._dispatcher = EventDispatcher(input_handler, self._image_window.convert_to_image_pixel)
        self._rendered_key = self._get_canvas_key()
        self._displayed_key: tuple[_CanvasKey, SessionStatus] | None = None
        self._has_hand_cursor = False

    def run(self) -> None:
        while self.run_iteration():
            time.sleep(_POLL_INTERVAL_S)

    def run_iteration(self) -> bool:
        """Handle the pending events, take the steps that are due and redraw. Return False if the person quit."""
        pygame, handler = self._pygame, self._handler
        for event in pygame.event.get():
            if event.type in (pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED):
                self._displayed_key = None
            match self._dispatcher.handle_event(event):
                case WindowCommand.QUIT:
                    return False
                case WindowCommand.TOGGLE_ASSISTANT:
                    self._session.toggle_assistant()
                case WindowCommand.TOGGLE_PAUSE:
                    handler.is_paused = not handler.is_paused
                case WindowCommand.NEXT_TRIAL:
                    self._session.start_next_trial()
                    handler.reset()
                    handler.is_paused, handler.error_message = False, ""
        handler.run_due_steps()
        self._redraw_if_changed()
        return True

    def close(self) -> None:
        self._image_window.close()

    def _get_canvas_key(self) -> _CanvasKey:
        """Return a value that changes whenever the session's canvas does."""
        return self._session.trial, self._session.step_count, self._handler.edit_count

    def _redraw_if_changed(self) -> None:
        canvas_key = self._get_canvas_key()
        if canvas_key != self._rendered_key:
            self._handler.canvas, self._rendered_key = self._session.render_canvas(), canvas_key
        if (display_key := (canvas_key, self._get_status())) != self._displayed_key:
            self._image_window.show_image(self._compose_image())
            self._displayed_key = display_key
            if (title := self._format_title()) != self._image_window.window.title:
                self._image_window.window.title = title
        if self._dispatcher.pointer is not None:
            self._set_cursor(is_hand=self._handler.is_interactive_at(self._dispatcher.pointer))
            self._dispatcher.pointer = None

    def _set_cursor(self, *, is_hand: bool) -> None:
        pygame = self._pygame
        if is_hand != self._has_hand_cursor:
            self._has_hand_cursor = is_hand
            with contextlib.suppress(pygame.error):  # some video drivers have no cursors
                pygame.mouse.set_cursor(pygame.SYSTEM_CURSOR_HAND if is_hand else pygame.SYSTEM_CURSOR_ARROW)

    def _get_status(self) -> SessionStatus:
        handler, session = self._handler, self._session
        if session.is_finished:
            message = f"Finished: {session.describe_outcome()}. Press R."
        elif handler.is_paused:
            message = handler.error_message or "Paused. Press P to resume."
        else:
            message = handler.error_message or ("" if session.step_count else handler.start_message)
        agent_name = session.assistant.name if session.assistant.has_agent else None
        return SessionStatus(agent_name, session.is_assisted, session.trial, session.log is not None, message)

    def _format_title(self) -> str:
        status = self._get_status()
        title = f"intentgym {self._task_name}: trial {status.trial}, {status.assistance_label}"
        if self._session.is_finished:
            return f"{title}, finished"
        return f"{title}, paused" if self._handler.is_paused else title

    def _compose_image(self) -> Image.Image:
        """Return the canvas with the status panel under it."""
        scene = self._handler.canvas.image
        panel = status_panel.render_status_panel(scene.width, self._get_status(), self._handler.help_rows)
        image = Image.new("RGB", (scene.width, scene.height + panel.height))
        image.paste(scene)
        image.paste(panel, (0, scene.height))
        return image
