"""A damped mass among objects (Tahboub, section 6). The contact model is ours. Vectors have shape `[2, *batch]`."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, geometry
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.envs.holonomic.objects import ROBOT_RADIUS_M, ObjectFrames, SceneObjects, compute_object_frames
from intentgym.estimators.holonomic.robot_model import DAMPING_KG_S, STEP_S, TIME_CONSTANT_S, VELOCITY_DECAY

PENETRATION_TOLERANCE_M = 1e-4
"""The maximum depth to which rounding lets the robot penetrate an object."""
_MIN_PENETRATION_M, _CONTACT_MARGIN_M = 1e-6, 1e-3


class DynamicsResult(NamedTuple):
    position_m: Array
    velocity: Array
    frames: ObjectFrames
    impact_m_s: Array
    """The magnitude of the change in velocity that contacts caused."""


def saturate_stick(stick: Array) -> Array:
    """Return any finite `stick`, scaled down to length 1 if it is longer."""
    for _ in range(2):  # scale a huge value first, since its square would overflow
        stick = jnp.where(jnp.maximum(*abs(stick)) > 2.0**50, stick * 2.0**-40, stick)
    return geometry.clip_norm(stick, 1.0)


def integrate_free_motion(velocity: Array, force_n: Array) -> tuple[Array, Array]:
    """Return the exact displacement and the next velocity after one step of constant force."""
    terminal_velocity = force_n / DAMPING_KG_S
    transient = velocity - terminal_velocity
    displacement_m = terminal_velocity * STEP_S + transient * (TIME_CONSTANT_S * (1 - VELOCITY_DECAY))
    return displacement_m, terminal_velocity + transient * VELOCITY_DECAY


def step_dynamics(
    objects: SceneObjects, position_m: Array, frames: ObjectFrames, velocity: Array, force_n: Array
) -> DynamicsResult:
    """Advance the robot by one step. `frames` are those of `objects` at `position_m`."""
    displacement_m, free_velocity = prevent_fusion(integrate_free_motion(velocity, force_n))
    min_clearance_m = batch_axes.reduce_first_axis(jnp.minimum, frames.clearance_m)
    may_touch = min_clearance_m < geometry.hypot(*displacement_m) + _CONTACT_MARGIN_M
    resolve_contacts = partial(_resolve_contacts, objects, position_m, frames, displacement_m, free_velocity)
    position_m, velocity = batch_axes.compute_if_needed(
        may_touch, resolve_contacts, (position_m + displacement_m, free_velocity)
    )
    next_frames = compute_object_frames(objects, position_m)
    return DynamicsResult(position_m, velocity, next_frames, geometry.hypot(*(free_velocity - velocity)))


def _resolve_contacts(
    objects: SceneObjects, position_m: Array, frames: ObjectFrames, displacement_m: Array, velocity: Array
) -> tuple[Array, Array]:
    """Return the position and velocity after `displacement_m`, with inelastic and frictionless contacts.

    An object is convex, so it lies entirely behind each of its tangents. The robot slides along the two tangents that
    it would penetrate most. If it still penetrates one, it is wedged, and stops at the first tangent in `frames`.
    """
    tangents = prevent_fusion(_find_tangents_along_path(objects, position_m, frames, displacement_m))

    def compute_depths_m(displacement_m: Array) -> Array:
        return prevent_fusion(geometry.dot(tangents.direction, displacement_m) - tangents.clearance_m)

    for _ in range(2):
        depths_m = compute_depths_m(displacement_m)
        max_depth_m = jnp.maximum(batch_axes.reduce_first_axis(jnp.maximum, depths_m), 0)
        is_deepest = batch_axes.keep_first_true(depths_m >= jnp.maximum(max_depth_m, _MIN_PENETRATION_M))
        normal = jnp.stack([batch_axes.sum_first_axis(jnp.where(is_deepest, axis, 0)) for axis in tangents.direction])
        displacement_m = prevent_fusion(displacement_m - max_depth_m * normal)
        velocity = prevent_fusion(velocity - jnp.maximum(geometry.dot(normal, velocity), 0) * normal)
    is_wedged = (
        batch_axes.reduce_first_axis(jnp.maximum, compute_depths_m(displacement_m)) > PENETRATION_TOLERANCE_M / 2
    )
    approach_m = geometry.dot(frames.direction, displacement_m)
    fractions = jnp.where(approach_m > 0, jnp.maximum(frames.clearance_m, 0) / approach_m, 1)
    fraction = jnp.where(is_wedged, jnp.minimum(batch_axes.reduce_first_axis(jnp.minimum, fractions), 1), 1)
    return prevent_fusion(position_m + fraction * displacement_m), jnp.where(is_wedged, 0, velocity)


def _find_tangents_along_path(
    objects: SceneObjects, position_m: Array, frames: ObjectFrames, displacement_m: Array
) -> ObjectFrames:
    """Return each object's tangent at the path's closest approach, with its clearance from `position_m`.

    The tangents in `frames` would cut off free space at a corner, and turn a near miss into a contact.
    """
    distance_m = frames.clearance_m + objects.radius_m + ROBOT_RADIUS_M
    projection_m2 = geometry.dot(frames.direction, displacement_m) * distance_m
    fraction = projection_m2 / jnp.maximum(geometry.dot(displacement_m, displacement_m), 1e-12)
    closest_m = prevent_fusion(jnp.clip(fraction, 0, 1)) * displacement_m[:, None]
    tangents = compute_object_frames(objects._replace(centre_m=objects.centre_m - closest_m), position_m)
    return tangents._replace(clearance_m=tangents.clearance_m + geometry.dot(tangents.direction, closest_m))
