"""The geometry of walls and pillars relative to the robot."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, geometry
from intentgym.core.runtime.fusion import prevent_fusion

ROBOT_RADIUS_M = 0.3
_OCCLUSION_TOLERANCE_M = 1e-3


class SceneObjects(NamedTuple):
    """Segments with a radius: a wall has radius 0, and a pillar has length 0. Shapes end in `[objects, *batch]`."""

    centre_m: Array
    tangent: Array
    half_length_m: Array
    radius_m: Array


class ObjectFrames(NamedTuple):
    """Each object relative to the robot. Shapes end in `[objects, *batch]`."""

    direction: Array
    """The object's x axis: the unit vector to its nearest point."""
    clearance_m: Array
    flat: Array
    """Whether that point is on a wall's face, and not on a corner or a pillar."""


def make_scene_objects(walls: Array, pillars: Array) -> SceneObjects:
    """Concatenate `walls` `[(x, y, x, y), n, *batch]` and `pillars` `[(x, y, radius), m, *batch]`, in that order."""
    span_m = walls[2:] - walls[:2]
    length_m, zeros = geometry.hypot(*span_m), jnp.zeros_like(pillars[2])
    return SceneObjects(
        jnp.concatenate([walls[:2] + span_m / 2, pillars[:2]], axis=1),
        jnp.concatenate([span_m / length_m, jnp.stack([zeros + 1, zeros])], axis=1),
        jnp.concatenate([length_m / 2, zeros]),
        jnp.concatenate([jnp.zeros_like(length_m), pillars[2]]),
    )


def compute_object_frames(objects: SceneObjects, position_m: Array) -> ObjectFrames:
    """Return the frames of `objects` for a robot at `position_m` `[2, *batch]`."""
    along_m, across_m = geometry.rotate_into_frame(*(objects.centre_m - position_m[:, None]), *objects.tangent)
    beyond_m = along_m - jnp.clip(along_m, -objects.half_length_m, objects.half_length_m)
    distance_m = geometry.hypot(beyond_m, across_m)
    offset_m = beyond_m * objects.tangent + across_m * geometry.rotate_left_90(objects.tangent)
    flat = abs(along_m) < objects.half_length_m
    return ObjectFrames(offset_m / jnp.maximum(distance_m, 1e-9), distance_m - objects.radius_m - ROBOT_RADIUS_M, flat)


def compute_visibility(objects: SceneObjects, position_m: Array, frames: ObjectFrames) -> Array:
    """Return whether the ray to each object's nearest point is not occluded, `[objects, *batch]`."""
    # A wall occludes between its ends, and a pillar across the diameter that faces the robot.
    half_span_m = objects.half_length_m * objects.tangent + objects.radius_m * geometry.rotate_left_90(frames.direction)
    centre_m, half_span_m = prevent_fusion((objects.centre_m - position_m[:, None], half_span_m))
    ray, ray_length_m = frames.direction[:, None], frames.clearance_m + ROBOT_RADIUS_M - _OCCLUSION_TOLERANCE_M
    # Occluders are on the first axis and rays on the second. The distance is scaled by half_width_m² to avoid dividing.
    half_width_m = abs(geometry.cross(ray, half_span_m[:, :, None]))
    is_between_ends = abs(geometry.cross(ray, centre_m[:, :, None])) < half_width_m
    scaled_distance = geometry.cross(centre_m, half_span_m)[:, None] * geometry.cross(ray, half_span_m[:, :, None])
    occludes = is_between_ends & (scaled_distance > 0) & (scaled_distance < ray_length_m * half_width_m * half_width_m)
    return ~batch_axes.reduce_first_axis(jnp.logical_or, occludes)


def is_path_clear(objects: SceneObjects, start_m: Array, displacement_m: Array, clearance_m: float) -> Array:
    """Return whether a straight `displacement_m` keeps `clearance_m`, given that both of its ends do."""
    length_m, half_span_m = geometry.hypot(*displacement_m), objects.half_length_m * objects.tangent
    ends_m = (objects.centre_m + sign * half_span_m - start_m[:, None] for sign in (-1, 1))
    (x0, y0), (x1, y1) = ends = [geometry.rotate_into_frame(*end_m, *(displacement_m / length_m)) for end_m in ends_m]
    crossing_m = (x0 * y1 - x1 * y0) / (y1 - y0)
    blocks = (y0 * y1 < 0) & (crossing_m > 0) & (crossing_m < length_m)
    for x, y in ends:
        blocks |= geometry.hypot(x - jnp.clip(x, 0, length_m), y) < objects.radius_m + ROBOT_RADIUS_M + clearance_m
    return ~batch_axes.reduce_first_axis(jnp.logical_or, blocks)
