"""Renders the wheelchair task to an image, with no display."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from intentgym.envs.rendering.canvas import (
    ALARM_COLOR,
    BACKGROUND_COLOR,
    BLUE,
    FOREGROUND_COLOR,
    GREEN,
    MUTED_COLOR,
    SUPERSAMPLING_FACTOR,
    TRAJECTORY_COLOR,
    Canvas,
    Pixel,
)
from intentgym.envs.wheelchair.task import WheelchairState
from intentgym.envs.wheelchair.world import GOAL_RADIUS_M, GoalCircle
from intentgym.estimators.switch_input.press_model import Button

IMAGE_SIZE_PX = 480
_CANVAS_SIZE_PX = IMAGE_SIZE_PX * SUPERSAMPLING_FACTOR
_MAX_BAR_LENGTH_M = 0.75
"""The length of a belief bar at probability 1."""
_MAX_TRAJECTORY_STEPS = 400
_MARGIN_PX, _ARROW_RADIUS_PX, _ARROW_PITCH_PX = 20, 24, 52

BELIEF_COLOR, GOAL_COLOR = BLUE, GREEN
_CHAIR_OUTLINE_M = np.array([[0.26, 0], [-0.17, 0.18], [-0.08, 0], [-0.17, -0.18]])


class _TrajectoryPoint(NamedTuple):
    position_m: NDArray[np.float32]
    has_alarm: bool
    leg_index: int


class WheelchairViewer:
    """Draws the wheelchair and its trajectory, the true goal, the belief as a bar beyond each goal, and the alarms.

    With `is_interactive`, a person drives, and the legend labels the goal as theirs.
    """

    def __init__(self, world: GoalCircle, *, is_interactive: bool = False) -> None:
        self._goal_label = "your goal" if is_interactive else "true goal"
        self._goals_m = np.asarray(world.goals_m).T
        self._trajectory: list[_TrajectoryPoint] = []
        self._press_count = self._arrival_count = self._leg_index = 0

    def record_step(
        self, observation: Mapping[str, NDArray[np.float32]], info: Mapping[str, Any], state: WheelchairState
    ) -> None:
        self._observation, self._goal_m = observation, np.asarray(state.leg.goal_m)
        self._press_count += bool(observation["press"].any())  # an interactive session starts without a press
        self._arrival_count += bool(info["arrived"])
        self._leg_index += bool(info["intent_changed"])
        self._trajectory.append(
            _TrajectoryPoint(observation["pose"][:2], bool(info.get("alarm", False)), self._leg_index)
        )
        del self._trajectory[:-_MAX_TRAJECTORY_STEPS]

    def render_image(self) -> NDArray[np.uint8]:
        return self.render_canvas().to_rgb_array()

    def render_canvas(self) -> Canvas:
        # The view widens with the distance of the wheelchair, so that it is always in the image.
        min_half_width_m = np.abs(self._goals_m).max() + GOAL_RADIUS_M + _MAX_BAR_LENGTH_M + 0.3
        half_width_m = float(max(min_half_width_m, 1.15 * np.abs(self._trajectory[-1].position_m).max()))
        canvas = Canvas(
            (_CANVAS_SIZE_PX, _CANVAS_SIZE_PX),
            (_CANVAS_SIZE_PX / 2, _CANVAS_SIZE_PX / 2),
            _CANVAS_SIZE_PX / 2 / half_width_m,
        )
        self._draw_goals(canvas)
        self._draw_trajectory(canvas)
        self._draw_chair(canvas)
        self._draw_captions(canvas)
        return canvas

    def _draw_goals(self, canvas: Canvas) -> None:
        for goal_m in self._goals_m:
            canvas.draw_circle(goal_m, GOAL_RADIUS_M, outline=MUTED_COLOR, width=2)
        canvas.draw_circle(self._goal_m, GOAL_RADIUS_M, fill=GOAL_COLOR)
        width_m = min(0.3, 0.7 * np.linalg.norm(self._goals_m[1] - self._goals_m[0]))
        for goal_m, probability in zip(self._goals_m, self._observation.get("belief", ()), strict=False):
            outward = goal_m / np.linalg.norm(goal_m)
            base_m = goal_m + (GOAL_RADIUS_M + 0.05) * outward
            # The square root keeps a belief that is spread over many goals visible.
            if (length_m := _MAX_BAR_LENGTH_M * np.sqrt(probability)) > 0.02:
                canvas.draw_line(
                    [base_m, base_m + length_m * outward], BELIEF_COLOR, max(round(width_m * canvas.pixels_per_m), 1)
                )

    def _draw_trajectory(self, canvas: Canvas) -> None:
        for start, end in zip(self._trajectory, self._trajectory[1:], strict=False):
            canvas.draw_line(
                [start.position_m, end.position_m], TRAJECTORY_COLOR if self._is_recent(start) else MUTED_COLOR, 4
            )
        for step in filter(self._is_recent, self._trajectory):
            canvas.draw_circle(
                step.position_m,
                0.085 if step.has_alarm else 0.035,
                fill=ALARM_COLOR if step.has_alarm else TRAJECTORY_COLOR,
            )

    def _is_recent(self, step: _TrajectoryPoint) -> bool:
        return step.leg_index >= self._leg_index - 2

    def _draw_chair(self, canvas: Canvas) -> None:
        x, y, cos, sin = self._observation["pose"]
        if self._trajectory[-1].has_alarm:
            canvas.draw_circle((x, y), 0.45, outline=ALARM_COLOR, width=8)
        corners_m = _CHAIR_OUTLINE_M @ np.array([[cos, sin], [-sin, cos]]) + (x, y)
        canvas.image_draw.polygon(
            [canvas.convert_to_pixel(corner) for corner in corners_m],
            fill=FOREGROUND_COLOR,
            outline=BACKGROUND_COLOR,
            width=2,
        )

    def _draw_captions(self, canvas: Canvas) -> None:
        image_draw, margin = canvas.image_draw, _MARGIN_PX
        canvas.draw_text((margin, margin), f"press {self._press_count}\nreached {self._arrival_count}")
        if self._trajectory[-1].has_alarm:
            canvas.draw_text((_CANVAS_SIZE_PX - margin, margin), "change alarm", ALARM_COLOR, anchor="ra")
        legend = [(self._goal_label, GOAL_COLOR)]
        if "belief" in self._observation:
            legend += [("belief", BELIEF_COLOR), ("alarm", ALARM_COLOR)]
        for row, (label, color) in enumerate(reversed(legend)):
            y = _CANVAS_SIZE_PX - margin - 14 - 34 * row
            image_draw.circle((margin + 10, y), 10, fill=color)
            canvas.draw_text((margin + 30, y), label, anchor="lm")
        for button, pressed, rotation_deg in zip(Button, self._observation["press"], (90, 0, 270), strict=True):
            image_draw.regular_polygon(
                (*get_arrow_center(button), _ARROW_RADIUS_PX),
                3,
                rotation_deg,
                fill=FOREGROUND_COLOR if pressed else MUTED_COLOR,
            )


def get_arrow_center(button: Button) -> Pixel:
    """Return the canvas pixel at the center of the arrow for `button`."""
    corner = _CANVAS_SIZE_PX - _MARGIN_PX - _ARROW_RADIUS_PX
    return corner - _ARROW_PITCH_PX * (Button.RIGHT - button), corner


def find_button_at_pixel(pixel: Pixel) -> Button | None:
    """Return the button whose arrow is drawn at `pixel` of the canvas, or None."""
    for button in Button:
        if abs(np.subtract(pixel, get_arrow_center(button))).max() <= _ARROW_PITCH_PX / 2:
            return button
    return None
