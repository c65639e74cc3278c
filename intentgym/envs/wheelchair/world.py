"""The goal circle and the wheelchair's motions: everything that the robot knows in advance."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from intentgym.core import validation
from intentgym.core.pytrees import pytree, set_frozen_fields

GOAL_RADIUS_M = 0.35
WASTE_COST_PER_M = 4.0
"""A wasted metre costs the four presses that driving a metre by hand takes."""
MAX_GOALS = 2000

TURNS_DEG = np.array([-90, -45, -30, -15, -7.5, 0, 7.5, 15, 30, 45, 90], np.float32)
"""Positive turns are to the left."""
ADVANCES_M = np.array([0, 0.25, 0.5, 1], np.float32)
N_ACTIONS = len(TURNS_DEG) * len(ADVANCES_M)
ACTION_TURN_DEG = np.repeat(TURNS_DEG, len(ADVANCES_M))
ACTION_ADVANCE_M = np.tile(ADVANCES_M, len(TURNS_DEG))

# Every turn is a multiple of 7.5°, so a heading is an integer count of those, and never drifts.
_HEADING_RESOLUTION_DEG = 7.5
N_HEADINGS = round(360 / _HEADING_RESOLUTION_DEG)
ACTION_HEADING_INCREMENTS = np.round(ACTION_TURN_DEG / _HEADING_RESOLUTION_DEG).astype(np.int32)


def _make_unit_vectors(count: int) -> NDArray[np.float32]:
    """Return `count` unit vectors `[2, count]`, evenly spaced anticlockwise from +x."""
    angles_rad = 2 * np.pi * np.arange(count) / count
    return np.stack([np.cos(angles_rad), np.sin(angles_rad)]).round(12).astype(np.float32)


HEADING_VECTORS = _make_unit_vectors(N_HEADINGS)


def action_index(turn_deg: float, advance_m: float) -> int:
    """Return the index of the action that turns by `turn_deg` and then advances by `advance_m`."""
    matches = np.flatnonzero((turn_deg == ACTION_TURN_DEG) & (advance_m == ACTION_ADVANCE_M))
    if not matches.size:
        raise ValueError(
            f"No action turns {turn_deg}° and advances {advance_m} m. "
            f"Turns: {TURNS_DEG.tolist()}. Advances: {ADVANCES_M.tolist()}."
        )
    return int(matches[0])


def compute_wasted_m(advance_m: Any, before_m: Any, after_m: Any) -> Any:
    """Return the metres driven minus the metres gained, from the goal's distance before and after the motion."""
    return advance_m - (before_m - after_m)


@pytree
class GoalCircle:
    """Goal `i` lies `360° i / n_goals` anticlockwise from +x."""

    goals_m: NDArray[np.float32]
    """`[2, n_goals]`"""
    overlap_count: np.int32
    """The number of goals on each side of a goal whose arrival regions overlap that goal's."""

    def __init__(self, n_goals: int, radius_m: float) -> None:
        n_goals = validation.validate_integer("n_goals", n_goals, 2, MAX_GOALS)
        goals_m = validation.validate_number("radius_m", radius_m, 1, 50) * _make_unit_vectors(n_goals)
        is_overlapping = np.hypot(*(goals_m - goals_m[:, :1])) <= 2 * GOAL_RADIUS_M
        set_frozen_fields(self, goals_m=goals_m, overlap_count=np.int32(is_overlapping[1 : n_goals // 2 + 1].sum()))

    @property
    def n_goals(self) -> int:
        return self.goals_m.shape[1]
