"""The assistant that uses the belief. Its parameters come from examples/tune_holonomic.py."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.agents.holonomic.control_components import (
    ClearanceFilter,
    ForceEstimate,
    ForceEstimator,
    VelocityServo,
    init_force_estimate,
    sum_over_objects,
)
from intentgym.core import batch_axes, geometry
from intentgym.core.pytrees import pytree
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.envs import Observation
from intentgym.estimators import Intention

_MIN_MOVING_SPEED_M_S = 0.25


class AimEstimatorState(NamedTuple):
    perceived_velocity: Array
    """The velocity that the user is reacting to, which lags the robot's."""
    course: Array
    """The low-pass filtered aim."""
    filtered_force_n: Array
    """The low-pass filtered force of the user."""
    cruise_m_s: Array
    cruise_weight: Array
    """The effective number of steps in the mean `cruise_m_s`."""


@pytree
class AimEstimator:
    """Estimates the user's target velocity (the aim) from their force, and smooths its fluctuation."""

    seen_gain: float = 0.179
    """The filter gain of the velocity that the user perceives."""
    feedback_kg_s: float = 17.4
    lead_kg_s: float = 4.96
    stiffness_kg_s: float = 80.1
    course_gain: float = 0.107
    push_gain: float = 0.171
    smoothing: float = 0.53
    turn_m_s: float = 0.35
    """An aim that deviates this much from the course counts as a turn, and is not smoothed."""
    usual_cruise_m_s: float = 0.3
    usual_cruise_steps: float = 170.0
    """The prior of the cruising speed, and its weight in steps."""

    def init(self, zero_vector: Array) -> AimEstimatorState:
        cruise_m_s, cruise_weight = zero_vector[0] + self.usual_cruise_m_s, zero_vector[0] + self.usual_cruise_steps
        return AimEstimatorState(zero_vector, zero_vector, zero_vector, cruise_m_s, cruise_weight)

    def __call__(self, state: AimEstimatorState, estimate: ForceEstimate) -> tuple[AimEstimatorState, Array]:
        """Return the next state and the smoothed aim `[2, *batch]`."""
        perceived = state.perceived_velocity + self.seen_gain * (estimate.velocity - state.perceived_velocity)
        aim = prevent_fusion(
            (estimate.human_n + self.feedback_kg_s * perceived + self.lead_kg_s * estimate.velocity)
            / self.stiffness_kg_s
        )
        deviation = aim - state.course
        steadiness = prevent_fusion(1 / (1 + (geometry.dot(deviation, deviation) / self.turn_m_s**2) ** 2))
        course = state.course + self.course_gain * deviation
        speed = geometry.hypot(*course)
        weight = steadiness * (speed > _MIN_MOVING_SPEED_M_S)
        cruise_weight = state.cruise_weight + weight
        cruise_m_s = state.cruise_m_s + weight / cruise_weight * (speed - state.cruise_m_s)
        force_n = state.filtered_force_n + self.push_gain * (estimate.human_n - state.filtered_force_n)
        smoothed_aim = aim - jnp.minimum(self.smoothing * steadiness, 1) * deviation
        return AimEstimatorState(perceived, course, force_n, cruise_m_s, cruise_weight), smoothed_aim


class GuidedAgentState(NamedTuple):
    force_estimate: ForceEstimate
    aim_state: AimEstimatorState
    insistence: Array
    """The low-pass filtered probability of G toward a wall that is within `standoff_m`."""


@pytree
class GuidedAgent:
    """Estimates the user's aim, corrects it with the belief about each wall, and tracks it."""

    parallel_trust: float = 0.457
    radial_trust: float = 0.402
    nearness_m: float = 8.17
    cruise_pull: float = 1.34
    cruise_from_m_s: float = 0.203
    cruise_from_n: float = 3.78
    cruise_boost: float = 1.72
    rest_m_s: float = 0.00514
    braking_m_s2: float = 0.221
    standoff_m: float = 0.617
    creep_m_s: float = 0.8
    insistence_gain: float = 0.08
    centring: float = 0.378
    centring_m: float = 0.213
    sensing: ForceEstimator = ForceEstimator(gain=0.64)
    reader: AimEstimator = AimEstimator()
    servo: VelocityServo = VelocityServo(feedforward_kg_s=23.6, feedback_kg_s=150.0, cancellation=0.0606)
    clearance: ClearanceFilter = ClearanceFilter(margin_m=0.0711, rate_per_s=0.798, stiffness_kg_s=53.4)

    def init(self, key: Array) -> GuidedAgentState:
        estimate = init_force_estimate(key)
        return GuidedAgentState(estimate, self.reader.init(estimate.velocity), estimate.velocity[0])

    def act(self, state: GuidedAgentState, observation: Observation) -> tuple[GuidedAgentState, Array]:
        estimate = prevent_fusion(self.sensing(state.force_estimate, observation))
        aim_state, aim = self.reader(state.aim_state, estimate)
        is_near_wall = observation["flat"] * (observation["distance"] < self.standoff_m)
        go_probability = batch_axes.reduce_first_axis(jnp.maximum, is_near_wall * observation["belief"][Intention.G])
        insistence = state.insistence + self.insistence_gain * (go_probability - state.insistence)

        aim = self._remove_unintended_motion(prevent_fusion(aim), observation)
        aim = self._hold_cruise_speed(prevent_fusion(aim), aim_state)
        aim = self._limit_approach_speed(prevent_fusion(aim), insistence, observation)
        aim = self._center_in_passage(prevent_fusion(aim), observation)
        action = self.clearance(self.servo(aim, estimate), estimate, observation)
        return GuidedAgentState(estimate, aim_state, insistence), action

    def _remove_unintended_motion(self, aim: Array, observation: Observation) -> Array:
        """Attenuate the aim toward a wall under P, and along it under G and R."""
        belief, direction = observation["belief"], observation["direction"]
        vx, vy = geometry.rotate_into_frame(*aim, *direction)
        unintended = self.parallel_trust * belief[Intention.P] * vx * direction
        radial_probability = belief[Intention.G] + belief[Intention.R]
        unintended += self.radial_trust * radial_probability * vy * geometry.rotate_left_90(direction)
        weight = prevent_fusion(observation["flat"] / (observation["distance"] + self.nearness_m) ** 2)
        return aim - sum_over_objects(weight * unintended) / jnp.maximum(batch_axes.sum_first_axis(weight), 1e-12)

    def _hold_cruise_speed(self, aim: Array, aim_state: AimEstimatorState) -> Array:
        """Pull the aim to the cruising speed while the user pushes. Without a push, the pull would sustain itself."""
        speed_squared = geometry.dot(aim, aim)
        speed, force_n = jnp.sqrt(speed_squared), aim_state.filtered_force_n
        force_n4 = geometry.dot(force_n, force_n) ** 2
        speed_gate = speed_squared / (speed_squared + self.cruise_from_m_s**2)
        engagement = speed_gate * force_n4 / (force_n4 + self.cruise_from_n**4)
        change = jnp.minimum(self.cruise_pull * engagement, 1) * (self.cruise_boost * aim_state.cruise_m_s - speed)
        return aim * (speed + change) * speed / (speed_squared + self.rest_m_s**2)

    def _limit_approach_speed(self, aim: Array, insistence: Array, observation: Observation) -> Array:
        """Brake to stop at `standoff_m` from a wall, since users brake late. A persistent G allows a slow approach."""
        direction, braking_m = observation["direction"], jnp.maximum(observation["distance"] - self.standoff_m, 0)
        creep_m_s = self.creep_m_s * insistence**2 * observation["belief"][Intention.G]
        max_speed_m_s = jnp.sqrt(creep_m_s**2 + 2 * self.braking_m_s2 * braking_m)
        excess_m_s = jnp.maximum(geometry.dot(direction, aim) - max_speed_m_s, 0)
        return aim - sum_over_objects(observation["flat"] * excess_m_s * direction)

    def _center_in_passage(self, aim: Array, observation: Observation) -> Array:
        """Shift the aim sideways, away from near objects, toward the middle of a door or a corridor."""
        proximity = sum_over_objects(jnp.exp(-observation["distance"] / self.centring_m) * observation["direction"])
        left = geometry.rotate_left_90(aim)
        return aim - self.centring * geometry.dot(proximity, left) * left / (
            geometry.hypot(*aim) + _MIN_MOVING_SPEED_M_S
        )
