"""`gru` on the holonomic robot: a cell that reads one object's `Motion`."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.core import geometry
from intentgym.core.pytrees import pytree
from intentgym.estimators.gru import gru_estimator, layers
from intentgym.estimators.gru.gru_estimator import GRUEstimator, PosteriorState
from intentgym.estimators.holonomic import robot_model
from intentgym.estimators.holonomic.motion import DEFAULT_INTERVAL_S, Motion
from intentgym.estimators.protocols import Estimate

_INTENTION_COUNT = len(robot_model.Intention)
_MOTION_INPUTS, _INPUT_UNITS, _UNITS = 13, 32, 32
_MAX_DISTANCE_M = 2.5
"""The room's sensing range, which is the largest distance in the training data."""
_MAX_SPEED_M_S, _MAX_FORCE_N = 1.5, 1.5 * robot_model.MAX_FORCE_N


class MotionGRUState(NamedTuple):
    posterior: PosteriorState
    hidden: Array


@pytree
class MotionGRU(GRUEstimator):
    """Infers the intention toward one object. `PerObject` runs it for each."""

    n: ClassVar[int] = _INTENTION_COUNT
    interval_s: ClassVar[float] = DEFAULT_INTERVAL_S
    task: ClassVar[str] = "holonomic"
    window: ClassVar[int] = 8
    weight_shapes: ClassVar[layers.WeightShapes] = {
        **layers.get_dense_shapes("input", _MOTION_INPUTS + _INTENTION_COUNT, _INPUT_UNITS),
        **layers.get_gru_shapes("object", _INPUT_UNITS, _UNITS),
        **layers.get_dense_shapes("output", _UNITS, gru_estimator.N_OUTPUTS * _INTENTION_COUNT),
    }
    memory_steps: ClassVar[dict[str, float]] = {"object": 20}

    def init(self) -> MotionGRUState:
        return MotionGRUState(self._init_posterior(_INTENTION_COUNT), jnp.zeros(_UNITS, jnp.float32))

    def update(self, state: MotionGRUState, motion: Motion) -> tuple[MotionGRUState, Estimate]:
        inputs = jnp.concatenate([_compute_inputs(motion), gru_estimator.encode_belief(state.posterior.belief)])
        hidden = layers.apply_gru(
            self.weights, "object", state.hidden, jnp.tanh(layers.apply_dense(self.weights, "input", inputs))
        )
        outputs = layers.apply_dense(self.weights, "output", hidden).reshape(
            gru_estimator.N_OUTPUTS, _INTENTION_COUNT, *hidden.shape[1:]
        )
        posterior, estimate = self._update_posterior(state.posterior, outputs)
        return MotionGRUState(posterior, hidden), estimate


def _compute_inputs(motion: Motion) -> Array:
    """Return the network's inputs, scaled to about 1 and clipped to the range of the training data."""
    decay, share = jnp.exp(-motion.interval_s / robot_model.TIME_CONSTANT_S), motion.human_share
    previous, current = (
        [jnp.clip(v, -_MAX_SPEED_M_S, _MAX_SPEED_M_S) for v in pair]
        for pair in ((motion.previous_vx, motion.previous_vy), (motion.vx, motion.vy))
    )
    machine_n = [jnp.clip(force, -_MAX_FORCE_N, _MAX_FORCE_N) for force in (motion.mfx, motion.mfy)]

    def estimate_human_force_n(previous: Array, current: Array, machine_n: Array) -> Array:
        """Return the part of the force that the machine did not apply."""
        residual_n = robot_model.compute_total_force_n(previous, current, decay) - (1 - share) * machine_n
        return jnp.clip(residual_n / jnp.maximum(share, 0.1), -_MAX_FORCE_N, _MAX_FORCE_N)

    human_n = list(map(estimate_human_force_n, previous, current, machine_n))
    speeds = *current, jnp.abs(current[1]), geometry.hypot(*current), geometry.hypot(*previous)
    forces_n = *machine_n, *human_n, jnp.abs(human_n[1]), geometry.hypot(*human_n)
    inputs = (
        *(3 * v for v in speeds),
        *(f / 15 for f in forces_n),
        jnp.clip(motion.d, 0, _MAX_DISTANCE_M) - 1,
        2 * share - 1,
    )
    return jnp.stack(jnp.broadcast_arrays(*inputs), dtype=jnp.float32)
