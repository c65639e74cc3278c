"""The hidden route that a user follows. It does not depend on how the robot is driven."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, geometry
from intentgym.core.runtime.fusion import prevent_fusion

ALONG_TRACK_TOLERANCE_M, CROSS_TRACK_TOLERANCE_M = 0.15, 0.5
NOMINAL_BRAKING_M_S2 = 0.25
_STEERING_GAIN_PER_S, _MAX_STEERING_M_S = 0.7, 0.3


class Route(NamedTuple):
    points_m: Array
    """`[2, legs + 1, *batch]`: the start, and the end of each leg."""
    pause_s: Array
    """`[legs, *batch]`: the pause before each leg."""
    beyond_m: Array
    """`[legs, *batch]`: the distance from the end of a dropped leg to its goal, and 0 for any other leg."""
    n_legs: Array


class LegProgress(NamedTuple):
    """The robot's position relative to one leg."""

    direction: Array
    remaining_m: Array
    cross_track_m: Array
    """The offset from the robot to the leg's line, positive to the left."""
    beyond_m: Array
    end_m: Array

    @property
    def goal_m(self) -> Array:
        """The waypoint that the user is heading for. A dropped leg ends before it."""
        return self.end_m + self.beyond_m * self.direction

    @property
    def is_complete(self) -> Array:
        is_at_end = abs(self.remaining_m) <= ALONG_TRACK_TOLERANCE_M
        has_arrived = is_at_end & (abs(self.cross_track_m) <= CROSS_TRACK_TOLERANCE_M)
        return jnp.where(self.beyond_m > 0, self.remaining_m <= 0, has_arrived)

    def compute_desired_velocity(self, cruise_m_s: Array, braking_m_s2: float | Array) -> Array:
        """Return the velocity `[2, *batch]` that cruises along the leg, brakes for its goal and steers to its line."""
        to_goal_m = self.remaining_m + self.beyond_m
        speed = jnp.copysign(jnp.minimum(cruise_m_s, jnp.sqrt(2 * braking_m_s2 * abs(to_goal_m))), to_goal_m)
        steering = jnp.clip(_STEERING_GAIN_PER_S * self.cross_track_m, -_MAX_STEERING_M_S, _MAX_STEERING_M_S)
        return speed * self.direction + steering * geometry.rotate_left_90(self.direction)


def compute_leg_progress(route: Route, leg: Array, position_m: Array) -> LegProgress:
    start_m, end_m = (
        jnp.stack([batch_axes.gather_per_batch(axis, index) for axis in route.points_m]) for index in (leg, leg + 1)
    )
    direction = (end_m - start_m) / geometry.hypot(*(end_m - start_m))
    offset_m = prevent_fusion(geometry.rotate_into_frame(*(end_m - position_m), *direction))
    return LegProgress(direction, *offset_m, batch_axes.gather_per_batch(route.beyond_m, leg), end_m)
