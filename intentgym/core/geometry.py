"""Plane geometry on vectors of shape `[2, ...]`, without the slow trigonometric functions."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from intentgym.core import fastmath


def hypot(x: Array, y: Array) -> Array:
    return jnp.sqrt(x * x + y * y)


def dot(a: Array, b: Array) -> Array:
    return a[0] * b[0] + a[1] * b[1]


def cross(a: Array, b: Array) -> Array:
    """Return the component of `b` to the left of the unit vector `a`."""
    return a[0] * b[1] - a[1] * b[0]


def rotate_left_90(vector: Array) -> Array:
    """Return `vector` rotated by 90° anticlockwise."""
    return jnp.stack([-vector[1], vector[0]])


def clip_norm(vector: Array, max_norm: Array | float) -> Array:
    """Scale `vector` down to the norm `max_norm` if its norm is larger."""
    return vector * (max_norm / jnp.maximum(hypot(*vector), max_norm))


def rotate_into_frame[T: (Array, NDArray[Any], float)](x: T, y: T, cos: T, sin: T) -> tuple[T, T]:
    """Return the components (ahead, left) of the vector (`x`, `y`) in the frame with heading (`cos`, `sin`)."""
    return x * cos + y * sin, y * cos - x * sin


def compute_abs_bearing_rad(ahead: Array, left: Array) -> Array:
    """Return `abs(arctan2(left, ahead))`, about ten times as fast on a CPU."""
    along, across = jnp.abs(ahead) + 1e-30, jnp.abs(left)
    from_axis = np.pi / 4 + fastmath.approximate_arctan((across - along) / (across + along))
    return jnp.where(ahead < 0, np.pi - from_axis, from_axis)


def compute_bearing_rad(ahead: Array, left: Array) -> Array:
    """Return `arctan2(left, ahead)`, which is positive to the left."""
    return jnp.copysign(compute_abs_bearing_rad(ahead, left), left)
