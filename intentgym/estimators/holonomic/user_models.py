"""User models of a `Motion` that need no discretisation."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, fastmath, geometry, validation
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.estimators.holonomic import robot_model
from intentgym.estimators.holonomic.motion import Motion
from intentgym.estimators.holonomic.robot_model import Intention

_INTENTION_DURATION_S = 8.0
CRUISE_M_S, ALONG_SD_M_S, ACROSS_SD_M_S = 0.5, 0.2, 0.1
REST_SD_M_S, UNRELATED_SD_M_S = 0.05, 0.5
FEEDFORWARD_KG_S, FEEDBACK_KG_S, FORCE_SD_N = 20.0, 35.0, 8.0
"""The modelled force is `FEEDFORWARD * desired + FEEDBACK * (desired - velocity)`, with deviation `FORCE_SD_N`."""
_OUTLIER_DENSITY = 0.01
_HEADING_SLIP = 0.1


def compute_stay_probability(interval_s: float) -> float:
    return math.exp(-interval_s / _INTENTION_DURATION_S)


def _invert_user_model(human_n: Array, velocity: Array) -> Array:
    """Return the desired velocity of the modelled user, given their force `human_n` at `velocity`."""
    return (human_n + FEEDBACK_KG_S * velocity) / (FEEDFORWARD_KG_S + FEEDBACK_KG_S)


@pytree
class ForceModel:
    """The continuous form that Tahboub proposes as the next step.

    It recovers the human's force from the change of velocity and the machine's force, and from that their
    desired velocity, which is Gaussian under each intention.
    """

    velocity_noise_m_s: Any = robot_model.VELOCITY_NOISE_M_S
    supports_batch_axes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        set_frozen_fields(
            self, velocity_noise_m_s=validation.validate_number("velocity_noise_m_s", self.velocity_noise_m_s, 0, 1)
        )

    def __call__(self, motion: Motion) -> Array:
        # With an interval or a human share of 0, the variance is so large that the sample is no evidence.
        decay, share = (
            jnp.exp(-jnp.maximum(motion.interval_s, 1e-4) / robot_model.TIME_CONSTANT_S),
            jnp.maximum(motion.human_share, 1e-6),
        )

        def estimate_desired_velocity(previous: Array, current: Array, machine_n: Array) -> Array:
            return _invert_user_model(
                (robot_model.compute_total_force_n(previous, current, decay) - (1 - share) * machine_n) / share,
                previous,
            )

        x, y = (
            estimate_desired_velocity(motion.previous_vx, motion.vx, motion.mfx),
            estimate_desired_velocity(motion.previous_vy, motion.vy, motion.mfy),
        )
        sensing_n = robot_model.DAMPING_KG_S * self.velocity_noise_m_s / (share * (1 - decay))
        noise_variance = (FORCE_SD_N**2 + sensing_n**2 * (1 + decay**2)) / (FEEDFORWARD_KG_S + FEEDBACK_KG_S) ** 2

        def compute_density(along: Array, across: Array, along_sd: float, across_sd: float) -> Array:
            along_precision, across_precision = 1 / (along_sd**2 + noise_variance), 1 / (across_sd**2 + noise_variance)
            return (
                jnp.exp(-(along**2 * along_precision + across**2 * across_precision) / 2)
                * jnp.sqrt(along_precision * across_precision)
                / (2 * math.pi)
            )

        def compute_cruise_density(along: Array, across: Array) -> Array:
            return compute_density(along - CRUISE_M_S, across, ALONG_SD_M_S, ACROSS_SD_M_S)

        parallel = (compute_cruise_density(y, x) + compute_cruise_density(-y, x)) / 2
        unrelated = (
            compute_density(x, y, REST_SD_M_S, REST_SD_M_S) + compute_density(x, y, UNRELATED_SD_M_S, UNRELATED_SD_M_S)
        ) / 2
        return fastmath.approximate_log(
            jnp.stack([compute_cruise_density(x, y), compute_cruise_density(-x, y), parallel, unrelated])
            + _OUTLIER_DENSITY
        )


@pytree
class HeadingModel:
    """The baseline: the intention is that of the velocity's direction, and N below `rest_m_s`."""

    rest_m_s: Any = 0.15
    supports_batch_axes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        set_frozen_fields(self, rest_m_s=validation.validate_number("rest_m_s", self.rest_m_s, 0, 2))

    def __call__(self, motion: Motion) -> Array:
        speed = geometry.hypot(motion.vx, motion.vy)
        label = robot_model.classify_intention(motion.vx / jnp.maximum(speed, 1e-9), speed > self.rest_m_s)
        is_match = batch_axes.append_batch_axes(jnp.arange(len(Intention)), label) == label
        return jnp.where(is_match, math.log(1 - _HEADING_SLIP), math.log(_HEADING_SLIP / 3)).astype(jnp.float32)
