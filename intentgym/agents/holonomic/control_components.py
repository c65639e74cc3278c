"""Components of the assistants: an estimator of the human's force, a velocity servo and a barrier filter."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, geometry
from intentgym.core.pytrees import pytree
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.envs import Observation
from intentgym.estimators.holonomic import robot_model
from intentgym.estimators.holonomic.robot_model import DAMPING_KG_S, MAX_FORCE_N

_UNSENSED_DISTANCE_M = 1e6


class ForceEstimate(NamedTuple):
    velocity: Array
    human_n: Array


def init_force_estimate(key: Array) -> ForceEstimate:
    zero_vector = jnp.zeros((2, *key.shape), jnp.float32)
    return ForceEstimate(zero_vector, zero_vector)


def sum_over_objects(vectors: Array) -> Array:
    """Sum `vectors` `[2, objects, *batch]` over the objects."""
    return jnp.stack([batch_axes.sum_first_axis(axis) for axis in prevent_fusion(vectors)])


@pytree
class ForceEstimator:
    """Recovers the human's force from the change in velocity under averaging, and low-pass filters it."""

    gain: float = 0.4

    def __call__(self, estimate: ForceEstimate, observation: Observation) -> ForceEstimate:
        velocity = observation["velocity"]
        human_n = robot_model.compute_human_force_n(estimate.velocity, velocity, observation["machine_stick"])
        return ForceEstimate(velocity, estimate.human_n + self.gain * (human_n - estimate.human_n))


@pytree
class VelocityServo:
    """Computes the machine's force that tracks a velocity and cancels a fraction of the human's force."""

    feedforward_kg_s: float
    feedback_kg_s: float
    cancellation: float

    def __call__(self, target_velocity: Array, estimate: ForceEstimate) -> Array:
        tracking_n = self.feedforward_kg_s * target_velocity + self.feedback_kg_s * (
            target_velocity - estimate.velocity
        )
        return tracking_n - self.cancellation * estimate.human_n


@pytree
class ClearanceFilter:
    """Limits the speed toward each of the two nearest objects to `rate_per_s * (distance - margin_m)`."""

    margin_m: float = 0.1
    rate_per_s: float = 0.8
    stiffness_kg_s: float = 90.0

    def __call__(self, machine_n: Array, estimate: ForceEstimate, observation: Observation) -> Array:
        """Return the action `[2, *batch]` nearest to the force `machine_n` that satisfies the limit."""
        distance_m = jnp.where(observation["sensed"] > 0, observation["distance"], _UNSENSED_DISTANCE_M)
        for mask in reversed(batch_axes.find_smallest_masks(distance_m, min(2, len(distance_m)))):
            direction = sum_over_objects(mask * observation["direction"])
            speed = geometry.dot(estimate.velocity, direction)
            max_speed = self.rate_per_s * (batch_axes.sum_first_axis(mask * distance_m) - self.margin_m)
            max_force_n = 2 * (DAMPING_KG_S * speed + self.stiffness_kg_s * (max_speed - speed))
            excess_n = jnp.maximum(geometry.dot(machine_n + estimate.human_n, direction) - max_force_n, 0)
            machine_n = prevent_fusion(machine_n - excess_n * direction)
        return geometry.clip_norm(machine_n / MAX_FORCE_N, 1.0)
