"""The label beside each sensed object, which shows the intention toward it. Lengths are in pixels."""

import itertools

import numpy as np
from numpy.typing import ArrayLike, NDArray

from intentgym.envs.holonomic.scene_geometry import FloatArray, compute_bounding_box
from intentgym.envs.rendering.canvas import ALARM_COLOR, BACKGROUND_COLOR, BLUE, GREEN, MUTED_COLOR, PINK, Canvas, Pixel
from intentgym.estimators import Intention

INTENTION_COLORS = {Intention.G: GREEN, Intention.R: PINK, Intention.P: BLUE, Intention.N: (135, 135, 135)}
BADGE_SIZE_PX = 38
_LABEL_SIZE_PX = np.array([2 * BADGE_SIZE_PX + 16, BADGE_SIZE_PX + 26])


def compute_label_positions(
    robot: FloatArray,
    radius: float,
    hits: FloatArray,
    directions: FloatArray,
    outline: FloatArray,
    area: NDArray[np.int64],
) -> list[NDArray[np.float64]]:
    """Return the center of each label: behind its ray's point in `hits`, or at the nearest free position in `area`."""
    offsets = 12 * (np.indices((41, 41)).reshape(2, -1).T - 20)
    centers: list[NDArray[np.float64]] = []
    rays = np.linspace(robot, hits, 8)
    for hit, direction in zip(hits, directions, strict=True):
        preferred = np.clip(
            hit + direction * (_LABEL_SIZE_PX / 2 + 16), _LABEL_SIZE_PX / 2 + 4, area - _LABEL_SIZE_PX / 2 - 4
        )
        candidates = np.clip(preferred + offsets, _LABEL_SIZE_PX / 2 + 4, area - _LABEL_SIZE_PX / 2 - 4)
        cost = np.hypot(*(candidates - preferred).T)
        cost += 70 * _overlaps_points(candidates, outline, 8) + 120 * _overlaps_points(candidates, rays, 8)
        cost += 1000 * (
            _overlaps_points(candidates, [robot], radius + 6)
            | _overlaps_points(candidates, centers, _LABEL_SIZE_PX / 2 + 14)
        )
        centers.append(candidates[cost.argmin()])
    return centers


def _overlaps_points(centers: FloatArray, points: ArrayLike, margin: float | FloatArray) -> NDArray[np.bool_]:
    """Return whether a label at each of `centers` would be within `margin` of any of `points`."""
    points, half_size, (low, high) = (
        np.reshape(points, (-1, 2)),
        _LABEL_SIZE_PX / 2 + margin,
        compute_bounding_box(centers),
    )
    x, y = points[((points > low - half_size) & (points < high + half_size)).all(1)].T
    return ((abs(centers[:, :1] - x) < half_size[0]) & (abs(centers[:, 1:] - y) < half_size[1])).any(1)


def draw_label(
    canvas: Canvas, center: FloatArray, true_intention: int | None, belief: FloatArray | None, alarm: bool
) -> None:
    """Draw the most probable intention beside the true one (or else its probability), above the belief's bar."""
    image_draw, (x, y) = canvas.image_draw, center
    if belief is None:
        if true_intention is not None:
            draw_badge(canvas, (x, y), Intention(true_intention), is_estimate=False)
        return
    image_draw.rounded_rectangle(
        make_centered_box(center, _LABEL_SIZE_PX + 8 * alarm),
        9,
        BACKGROUND_COLOR,
        ALARM_COLOR if alarm else MUTED_COLOR,
        6 if alarm else 2,
    )
    draw_badge(
        canvas,
        (x - BADGE_SIZE_PX / 2 - 2, y - 8),
        select_displayed_intention(belief, true_intention is None),
        is_estimate=True,
    )
    if true_intention is None:
        canvas.draw_text((x + BADGE_SIZE_PX / 2 + 2, y - 8), f"{min(belief.max(), 0.99):.0%}", size=19, anchor="mm")
    else:
        draw_badge(canvas, (x + BADGE_SIZE_PX / 2 + 2, y - 8), Intention(true_intention), is_estimate=False)
    draw_belief_bar(canvas, (x, y + 21), 2 * BADGE_SIZE_PX, belief)


def select_displayed_intention(belief: FloatArray, is_interactive: bool) -> Intention:
    """Return the most probable intention. A uniform belief is N in play, where G would look like a wrong estimate."""
    return Intention.N if is_interactive and np.ptp(belief) == 0 else Intention(int(belief.argmax()))


def draw_belief_bar(canvas: Canvas, center: Pixel, width: float, belief: FloatArray) -> None:
    start, top, _, bottom = make_centered_box(center, (width, 10))
    edges = start + width * np.cumsum([0, *belief])
    for color, (left, right) in zip(INTENTION_COLORS.values(), itertools.pairwise(edges), strict=True):
        if right - left >= 1:
            canvas.image_draw.rectangle((left, top, right, bottom), color)


def draw_badge(canvas: Canvas, center: Pixel, intention: Intention, *, is_estimate: bool) -> None:
    color = INTENTION_COLORS[intention]
    if is_estimate:
        canvas.image_draw.circle(center, BADGE_SIZE_PX / 2 - 2, color)
    else:
        canvas.image_draw.rounded_rectangle(
            make_centered_box(center, (BADGE_SIZE_PX - 5, BADGE_SIZE_PX - 5)), 4, BACKGROUND_COLOR, color, 3
        )
    text_color = BACKGROUND_COLOR if is_estimate else color
    canvas.draw_text(center, intention.name, text_color, 24, anchor="mm", stroke_width=1, stroke_fill=text_color)


def make_centered_box(center: Pixel | FloatArray, size: Pixel | NDArray[np.int64]) -> tuple[float, float, float, float]:
    (x, y), (width, height) = center, size
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
