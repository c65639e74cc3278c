"""Tahboub's compliant controller (equations 5 to 7)."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from intentgym.agents.holonomic import control_components
from intentgym.agents.protocols import StatelessAgent
from intentgym.core import batch_axes, geometry
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation
from intentgym.estimators import Intention
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N

_MIN_DISTANCE_M = 0.05
"""Not in the paper: equation 6 would divide by zero at contact."""


def select_map_intention(belief: Any) -> Array:
    """Return the most probable intention. A tie selects the last, so a uniform belief is N, as in the paper's run."""
    return len(belief) - 1 - batch_axes.argmin_first_axis(-belief[::-1])


def compute_control_force_n(desired_velocity: Array, velocity: Array) -> Array:
    """Return the force that tracks `desired_velocity` along one axis (equation 5)."""
    return 15 * (desired_velocity - velocity) + 15 * desired_velocity


def compute_desired_vx(intention: Array, distance_m: Array) -> Array:
    """Return the desired velocity toward the object (equation 6)."""
    retreat_m_s = jnp.where(intention == Intention.R, -2 / jnp.maximum(distance_m, _MIN_DISTANCE_M), 0)
    return jnp.where(intention == Intention.G, 0.2 * distance_m, retreat_m_s)


def compute_desired_vy(intention: Array, vy: Array) -> Array:
    """Return the desired velocity parallel to the object (equation 7)."""
    return jnp.where((intention == Intention.G) | (intention == Intention.R), 0, vy)


@pytree
class CompliantAgent(StatelessAgent):
    """Computes a saturated force for each sensed object's most probable intention, and averages them."""

    def select_action(self, observation: Observation) -> Array:
        intention, direction = select_map_intention(observation["belief"]), observation["direction"]
        vx, vy = geometry.rotate_into_frame(*observation["velocity"], *direction)
        x_n = compute_control_force_n(compute_desired_vx(intention, observation["distance"]), vx)
        y_n = compute_control_force_n(compute_desired_vy(intention, vy), vy)
        # An object that is not sensed has a zero direction, and so contributes no force.
        sticks = geometry.clip_norm((x_n * direction + y_n * geometry.rotate_left_90(direction)) / MAX_FORCE_N, 1.0)
        sensed_count = batch_axes.sum_first_axis(observation["sensed"])
        return control_components.sum_over_objects(sticks) / jnp.maximum(sensed_count, 1)
