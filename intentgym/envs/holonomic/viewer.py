"""Renders the holonomic task (Tahboub, figure 10) without a display."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from intentgym.envs.holonomic import intention_labels
from intentgym.envs.holonomic.objects import ROBOT_RADIUS_M, SceneObjects
from intentgym.envs.holonomic.routes import Route
from intentgym.envs.holonomic.scene_geometry import SceneGeometry, compute_bounding_box
from intentgym.envs.holonomic.task import HolonomicState
from intentgym.envs.holonomic.world import HolonomicWorld
from intentgym.envs.rendering.canvas import (
    ALARM_COLOR,
    AMBER,
    BACKGROUND_COLOR,
    FOREGROUND_COLOR,
    GREEN,
    MUTED_COLOR,
    SUPERSAMPLING_FACTOR,
    TRAJECTORY_COLOR,
    Canvas,
    Pixel,
)
from intentgym.estimators import Intention
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N, STEP_S

IMAGE_WIDTH_PX, IMAGE_HEIGHT_PX = 832, 480
ROBOT_COLOR, WALL_COLOR, CONTACT_COLOR = FOREGROUND_COLOR, (84, 90, 102), AMBER
_INTENTION_DESCRIPTIONS = "go to it", "away from it", "parallel to it", "nothing"

_CANVAS_SIZE_PX = IMAGE_WIDTH_PX * SUPERSAMPLING_FACTOR, IMAGE_HEIGHT_PX * SUPERSAMPLING_FACTOR
_MAP_WIDTH_PX = 1330
_MAP_SIZE_PX = np.array([_MAP_WIDTH_PX, _CANVAS_SIZE_PX[1]])
"""The size of the map area. The joysticks and the legend are to its right."""
_BORDER_PX = 116
"""The border around the scene, so that a label fits behind an outer wall."""
_ROUTE_MARGIN_M = 0.7
"""The margin around the route, so that an overshoot does not move the view."""
_TRAIL_STEPS, _RECENT_STEPS, _HIGHLIGHT_STEPS = 1000, 80, 5
_MAX_LABELS = 12
_HUMAN_STICK_PX, _MACHINE_STICK_PX, _STICK_RADIUS_PX = (_MAP_WIDTH_PX + 100, 168), (_MAP_WIDTH_PX + 100, 350), 74
_WAYPOINT_RADIUS_M = 0.22


class HolonomicViewer:
    """Shows the scene, the robot's trail and sensor rays, both forces, and the intention toward each sensed object.

    With `is_interactive` it shows the next waypoint and no true intention, which is unknown for a real person.
    """

    def __init__(self, world: HolonomicWorld, *, is_interactive: bool = False) -> None:
        self._is_interactive, self._step_index = is_interactive, -1
        self._trail_m: list[NDArray[np.float32]] = []
        self._contacts_m: list[NDArray[np.float32]] = []
        self._last_alarm_step, self._last_contact_step = np.full(world.n_objects, -np.inf), -np.inf

    def record_step(
        self, observation: Mapping[str, NDArray[np.float32]], info: Mapping[str, Any], state: HolonomicState
    ) -> None:
        if not self._trail_m:
            self._geometry = SceneGeometry(state.parameters.objects, state.parameters.route)
            route_m = self._geometry.route_m
            self._view_m = compute_bounding_box(
                np.vstack([route_m - _ROUTE_MARGIN_M, route_m + _ROUTE_MARGIN_M, self._geometry.find_view_points_m()])
            )
        self._route, self._leg = state.parameters.route, int(state.dynamic.leg)
        self._observation, self._info, position_m = observation, info, info["position_m"]
        self._step_index += 1
        self._trail_m = [*self._trail_m[-_TRAIL_STEPS:], position_m]
        # The view widens to keep the robot in the image.
        self._view_m = compute_bounding_box(
            np.vstack([self._view_m, position_m - ROBOT_RADIUS_M, position_m + ROBOT_RADIUS_M])
        )
        self._last_alarm_step = np.where(info.get("alarm", False), self._step_index, self._last_alarm_step)
        if info["contact"]:
            self._contacts_m.append(position_m)
            self._last_contact_step = self._step_index

    def set_objects(self, objects: SceneObjects) -> None:
        """Replace the episode's objects. The view is unchanged, so a dragged object stays under the pointer."""
        self._geometry = SceneGeometry(objects, self._route)

    def render_image(self) -> NDArray[np.uint8]:
        return self.render_canvas().to_rgb_array()

    def render_canvas(self) -> Canvas:
        low_m, high_m = self._view_m
        pixels_per_m = np.min((_MAP_SIZE_PX - 2 * _BORDER_PX) / (high_m - low_m))
        canvas = Canvas(_CANVAS_SIZE_PX, _MAP_SIZE_PX / 2 - pixels_per_m * (low_m + high_m) / 2 * (1, -1), pixels_per_m)
        if self._is_interactive:
            self._draw_waypoint(canvas)
        else:
            self._draw_route(canvas)
        self._draw_objects(canvas)
        self._draw_trail(canvas)
        self._draw_robot_and_sensors(canvas)
        canvas.image_draw.rectangle((_MAP_WIDTH_PX, 0, *_CANVAS_SIZE_PX), BACKGROUND_COLOR)
        self._draw_joysticks(canvas)
        self._draw_legend(canvas)
        self._draw_captions(canvas)
        return canvas

    def _is_recent(self, step: float) -> bool:
        """Return whether an event at `step` is still highlighted. A single frame would be too short to notice."""
        return self._step_index - step < _HIGHLIGHT_STEPS

    def _draw_route(self, canvas: Canvas) -> None:
        for start_m, end_m in itertools.pairwise(self._geometry.route_m):
            # Sort the ends, so that the dots of a leg and of its reverse coincide.
            _draw_dotted_line(canvas, *sorted([canvas.convert_to_pixel(start_m), canvas.convert_to_pixel(end_m)]))

    def _draw_objects(self, canvas: Canvas) -> None:
        for start_m, end_m, radius_m in zip(*self._geometry.ends_m, self._geometry.radii_m, strict=True):
            canvas.draw_line([start_m, end_m], WALL_COLOR, 9)
            for point_m in start_m, end_m:
                canvas.draw_circle(
                    point_m, max(radius_m, 4 / canvas.pixels_per_m), fill=MUTED_COLOR, outline=WALL_COLOR, width=5
                )

    def _draw_waypoint(self, canvas: Canvas) -> None:
        goal_m = get_leg_goal_m(self._route, self._leg)
        _draw_dotted_line(
            canvas, canvas.convert_to_pixel(self._route.points_m[:, self._leg]), canvas.convert_to_pixel(goal_m)
        )
        _draw_ring(canvas, canvas.convert_to_pixel(goal_m), max(_WAYPOINT_RADIUS_M * canvas.pixels_per_m, 12))

    def _draw_trail(self, canvas: Canvas) -> None:
        canvas.draw_line(self._trail_m, MUTED_COLOR, 5)
        canvas.draw_line(self._trail_m[-_RECENT_STEPS:], TRAJECTORY_COLOR, 5)
        for position_m in self._contacts_m:
            _draw_cross(canvas, canvas.convert_to_pixel(position_m))

    def _draw_robot_and_sensors(self, canvas: Canvas) -> None:
        """Draw the robot, its sensor rays, and a label near the end of each ray."""
        observation, position_m = self._observation, self._trail_m[-1]
        robot, radius = canvas.convert_to_pixel(position_m), max(ROBOT_RADIUS_M * canvas.pixels_per_m, 8)
        sensed = sorted(np.flatnonzero(observation["sensed"]), key=lambda index: observation["distance"][index])
        hits_m = position_m + (observation["direction"] * (observation["distance"] + ROBOT_RADIUS_M)).T
        beliefs: Any = observation["belief"].T if "belief" in observation else [None] * len(hits_m)
        for index in sensed:
            color = TRAJECTORY_COLOR
            if beliefs[index] is not None:
                intention = intention_labels.select_displayed_intention(beliefs[index], self._is_interactive)
                color = intention_labels.INTENTION_COLORS[intention]
            canvas.draw_line([position_m, hits_m[index]], color, 3)
            canvas.image_draw.circle(canvas.convert_to_pixel(hits_m[index]), 7, color)
        if self._is_recent(self._last_contact_step):
            canvas.image_draw.circle(robot, radius + 12, CONTACT_COLOR)
        canvas.image_draw.circle(robot, radius, ROBOT_COLOR)

        labelled = sensed[:_MAX_LABELS]
        hits = np.array([canvas.convert_to_pixel(hits_m[index]) for index in labelled]).reshape(-1, 2)
        directions = observation["direction"].T[labelled] * (1, -1)
        label_centers = intention_labels.compute_label_positions(
            np.array(robot), radius, hits, directions, _compute_outline_pixels(canvas, self._geometry), _MAP_SIZE_PX
        )
        for hit, label_center in zip(hits, label_centers, strict=True):
            canvas.image_draw.line([tuple(hit), tuple(label_center)], TRAJECTORY_COLOR, 2)
        for index, label_center in zip(labelled, label_centers, strict=True):
            true_intention = None if self._is_interactive else self._info["intent"][index]
            intention_labels.draw_label(
                canvas, label_center, true_intention, beliefs[index], self._is_recent(self._last_alarm_step[index])
            )

    def _draw_joysticks(self, canvas: Canvas) -> None:
        sticks = {"human": self._info["human_force_n"] / MAX_FORCE_N, "machine": self._observation["machine_stick"]}
        image_draw, radius = canvas.image_draw, _STICK_RADIUS_PX
        for (x, y), (name, stick) in zip((_HUMAN_STICK_PX, _MACHINE_STICK_PX), sticks.items(), strict=True):
            image_draw.line([(x - radius, y), (x + radius, y)], MUTED_COLOR, 2)
            image_draw.line([(x, y - radius), (x, y + radius)], MUTED_COLOR, 2)
            image_draw.circle((x, y), radius, outline=TRAJECTORY_COLOR, width=3)
            knob = x + radius * float(stick[0]), y - radius * float(stick[1])
            image_draw.line([(x, y), knob], WALL_COLOR, 7)
            image_draw.circle(knob, 13, WALL_COLOR)
            canvas.draw_text((x + radius + 24, y - 4), name, size=28, anchor="ld")
            canvas.draw_text((x + radius + 24, y + 4), f"{MAX_FORCE_N * np.hypot(*stick):.0f} N", TRAJECTORY_COLOR)

    def _draw_legend(self, canvas: Canvas) -> None:
        image_draw, x, rows = canvas.image_draw, _MAP_WIDTH_PX + 44, itertools.count(476, 40)

        def draw_entry(text: str) -> Pixel:
            canvas.draw_text((x + 34, y := next(rows)), text, size=24, anchor="lm")
            return x, y

        has_belief = "belief" in self._observation
        for intention, description in zip(Intention, _INTENTION_DESCRIPTIONS, strict=True):
            intention_labels.draw_badge(canvas, draw_entry(description), intention, is_estimate=has_belief)
        next(rows)
        if has_belief:
            image_draw.circle(draw_entry("believed intention"), 15, WALL_COLOR)
            intention_labels.draw_belief_bar(canvas, draw_entry("probabilities"), 36, np.full(4, 0.25))
        if not self._is_interactive:
            image_draw.rounded_rectangle(
                intention_labels.make_centered_box(draw_entry("true intention"), (30, 30)),
                4,
                outline=WALL_COLOR,
                width=3,
            )
        if has_belief:
            image_draw.rounded_rectangle(
                intention_labels.make_centered_box(draw_entry("change alarm"), (36, 26)),
                8,
                outline=ALARM_COLOR,
                width=5,
            )
        _draw_cross(canvas, draw_entry("contact"))
        if self._is_interactive:
            _draw_ring(canvas, draw_entry("next waypoint"), 15)
        else:
            _, y = draw_entry("hidden route")
            _draw_dotted_line(canvas, (x - 15, y), (x + 15, y))

    def _draw_captions(self, canvas: Canvas) -> None:
        left = _MAP_WIDTH_PX + 26
        canvas.draw_text((left, 44), f"{self._step_index * STEP_S:.1f} s", size=34, anchor="lm")
        bar_m = 10.0 ** np.floor(np.log10(130 / canvas.pixels_per_m))
        right = _CANVAS_SIZE_PX[0] - 30
        canvas.image_draw.line([(right - bar_m * canvas.pixels_per_m, 60), (right, 60)], WALL_COLOR, 4)
        canvas.draw_text((right, 52), f"{bar_m:g} m", TRAJECTORY_COLOR, 24, anchor="rd")


def get_leg_goal_m(route: Route, leg: int) -> NDArray[np.float32]:
    """Return the waypoint `[2]` that `leg` heads for. A dropped leg ends before it."""
    start_m, end_m = np.asarray(route.points_m).T[leg : leg + 2]
    return end_m + route.beyond_m[leg] * (end_m - start_m) / np.hypot(*(end_m - start_m))


def clip_to_map(pixel: Pixel) -> Pixel:
    """Return the nearest pixel inside the map area."""
    x, y = np.clip(pixel, 0, _MAP_SIZE_PX)
    return x, y


def convert_pixel_to_stick(pixel: Pixel) -> NDArray[np.float64]:
    """Return the human's stick position `[2]` whose knob is at `pixel`. Its length is 1 at the rim."""
    return (np.array(pixel, float) - _HUMAN_STICK_PX) * (1, -1) / _STICK_RADIUS_PX


def _compute_outline_pixels(canvas: Canvas, scene_geometry: SceneGeometry) -> NDArray[np.float64]:
    """Return pixels `[n, 2]` along the walls and on the pillars, which labels should not cover."""
    offsets_m = np.arange(-_MAP_WIDTH_PX, _MAP_WIDTH_PX, intention_labels.BADGE_SIZE_PX)[:, None] / canvas.pixels_per_m
    points_m = scene_geometry.find_nearest_points_m(
        canvas.convert_to_point_m((_MAP_WIDTH_PX / 2, _CANVAS_SIZE_PX[1] / 2))[None], offsets_m
    )
    rims_m = (
        scene_geometry.centres_m
        + scene_geometry.radii_m[:, None] * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])[:, None]
    )
    points_m = np.unique(np.concatenate([points_m, rims_m]).reshape(-1, 2), axis=0)
    return points_m * (1, -1) * canvas.pixels_per_m + canvas.convert_to_pixel((0, 0))


def _draw_cross(canvas: Canvas, center: Pixel) -> None:
    x, y = center
    for slope in -11, 11:
        canvas.image_draw.line([(x - 11, y - slope), (x + 11, y + slope)], CONTACT_COLOR, 6)


def _draw_ring(canvas: Canvas, center: Pixel, radius: float) -> None:
    canvas.image_draw.circle(center, radius, BACKGROUND_COLOR, GREEN, 5)
    canvas.image_draw.circle(center, radius / 3, GREEN)


def _draw_dotted_line(canvas: Canvas, start: Pixel, end: Pixel) -> None:
    for x, y in np.linspace(start, end, 2 + int(np.hypot(*np.subtract(end, start)) / 16)):
        canvas.image_draw.circle((x, y), 2, TRAJECTORY_COLOR)
