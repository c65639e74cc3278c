"""A safety filter for learned policies: the robot stops when the user lets go, and yields to a sustained push.

Training users never let go permanently, and never push with a constant force. Without this filter a policy keeps
driving in the first case, and can hold the robot still in the second. It assumes `arbitration="average"`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from intentgym.agents.holonomic.control_components import ForceEstimate, ForceEstimator, init_force_estimate
from intentgym.core import geometry
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation, transforms
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N

_FORCE_ESTIMATOR = ForceEstimator(gain=0.15)
_RELEASED_N, _HELD_N = 2.5, 5.0
"""The estimated force of a released stick stays below `_RELEASED_N`."""
_BRAKING_KG_S = 60.0
_MIN_STALL_FORCE_N, _MAX_STALL_SPEED_M_S = 10.0, 0.12
_STALL_TIMEOUT_STEPS, _YIELD_STEPS = 30, 40


class _MonitorState(NamedTuple):
    force_estimate: ForceEstimate
    stalled_steps: Array
    """The steps for which a firm push has not moved the robot. While the policy yields, it counts up from below 0."""

    @property
    def policy_weight(self) -> Array:
        hold_fraction = (geometry.hypot(*self.force_estimate.human_n) - _RELEASED_N) / (_HELD_N - _RELEASED_N)
        return jnp.clip(hold_fraction, 0, 1) * (self.stalled_steps >= 0)


class SafeguardState(NamedTuple):
    inner: Any
    """The state of the wrapped transform."""
    monitor: _MonitorState


def _update_monitor(monitor: _MonitorState, observation: Observation) -> _MonitorState:
    estimate, steps = _FORCE_ESTIMATOR(monitor.force_estimate, observation), monitor.stalled_steps
    force_n = geometry.hypot(*estimate.human_n)
    power_w = geometry.dot(estimate.velocity, estimate.human_n)
    is_stalled = (force_n > _MIN_STALL_FORCE_N) & (power_w < _MAX_STALL_SPEED_M_S * force_n)
    steps = jnp.where(is_stalled | (steps < 0), steps + 1, jnp.maximum(steps - 1, 0))
    return _MonitorState(estimate, jnp.where(steps >= _STALL_TIMEOUT_STEPS, -_YIELD_STEPS, steps))


@pytree
class ReleaseSafeguard:
    """A transform that blends the policy's force with damping. The policy observes its own weight as `grip`."""

    transform: transforms.TaskTransform

    def observation_spaces(self, task_spaces: transforms.ObservationSpaces) -> dict[str, spaces.Box]:
        return self.transform.observation_spaces(task_spaces) | transforms.make_box_spaces(grip=(1,))

    def action_space(self, task_space: spaces.Space[Any]) -> spaces.Space[Any]:
        return self.transform.action_space(task_space)

    def init(self, key: Array) -> SafeguardState:
        monitor = _MonitorState(init_force_estimate(key), jnp.zeros(key.shape, jnp.int32))
        return SafeguardState(self.transform.init(key), monitor)

    def transform_observation(
        self, transform_state: SafeguardState, observation: Observation
    ) -> tuple[SafeguardState, Observation]:
        inner, fields = self.transform.transform_observation(transform_state.inner, observation)
        monitor = _update_monitor(transform_state.monitor, observation)
        return SafeguardState(inner, monitor), fields | {"grip": monitor.policy_weight[None]}

    def act(
        self, transform_state: SafeguardState, observation: Observation, action: Array
    ) -> tuple[SafeguardState, Array]:
        inner, action = self.transform.act(transform_state.inner, observation, action)
        monitor = transform_state.monitor
        braking, weight = -_BRAKING_KG_S / MAX_FORCE_N * monitor.force_estimate.velocity, monitor.policy_weight
        return SafeguardState(inner, monitor), geometry.clip_norm(weight * action + (1 - weight) * braking, 1.0)
