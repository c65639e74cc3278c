"""The evidence about one object: how the robot moved in that object's frame over an interval."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes, geometry, validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.estimators.holonomic import robot_model
from intentgym.estimators.protocols import Estimate, Estimator

DEFAULT_INTERVAL_S = 0.2


class Motion(NamedTuple):
    """One sample, in m, m/s and N. The x axis points to the object as it lies now, and y is 90° anticlockwise."""

    previous_d: Any
    previous_vx: Any
    previous_vy: Any
    mfx: Any
    """The machine's mean force, with each step weighted by its remaining effect."""
    mfy: Any
    d: Any
    vx: Any
    vy: Any
    human_share: Any = 0.5
    """The weight of the human's force in the total."""
    interval_s: Any = DEFAULT_INTERVAL_S


class MotionSamplerState(NamedTuple):
    """The current sampling interval."""

    steps_left: Array
    velocity: Array
    """At the interval's start, as is `distance`."""
    distance: Array
    sensed_throughout: Array
    sums: Array
    """Decaying sums of the machine's part of the total force (x, y) and of the human's share."""


@pytree
class MotionSampler:
    """Converts a stream of observations into one `Motion` for each object and interval."""

    n_objects: int = static()
    steps: Any
    arbitration: str = static()

    def init(self) -> MotionSamplerState:
        distance = jnp.zeros(self.n_objects, jnp.float32)
        return MotionSamplerState(
            jnp.int32(1), jnp.zeros(2, jnp.float32), distance, distance > 0, jnp.zeros(3, jnp.float32)
        )

    def update(
        self, interval: MotionSamplerState, observation: Mapping[str, Array]
    ) -> tuple[MotionSamplerState, Motion, Array]:
        """Return the next state, the motions `[objects, *batch]`, and which of them cover a whole interval."""
        velocity, distance, direction = observation["velocity"], observation["distance"], observation["direction"]
        sensed = observation["sensed"] > 0
        share, machine_contribution_n = robot_model.compute_blend_terms(self.arbitration, observation)
        sums = robot_model.VELOCITY_DECAY * interval.sums + jnp.stack([*machine_contribution_n, share])

        interval_s = self.steps * robot_model.STEP_S
        means = sums * (1 - robot_model.VELOCITY_DECAY) / -jnp.expm1(-interval_s / robot_model.TIME_CONSTANT_S)
        machine_n = means[:2] / jnp.maximum(1 - means[2], 1e-4)
        previous, machine, current = (
            geometry.rotate_into_frame(*v, *direction) for v in (interval.velocity, machine_n, velocity)
        )
        motion = Motion(interval.distance, *previous, *machine, distance, *current, means[2], interval_s)

        is_due, throughout = interval.steps_left == 1, interval.sensed_throughout & sensed
        continued = interval._replace(steps_left=interval.steps_left - 1, sensed_throughout=throughout, sums=sums)
        restarted = MotionSamplerState(self.steps, velocity, distance, sensed, jnp.zeros_like(sums))
        return (
            batch_axes.select_per_batch(is_due, restarted, continued),
            Motion(*jnp.broadcast_arrays(*prevent_fusion(motion))),
            is_due & throughout,
        )


class PerObjectState(NamedTuple):
    interval: MotionSamplerState
    estimator_states: Any
    belief: Array


@pytree
class PerObject:
    """Runs an `estimator` of one object's `Motion` for each object, every `interval_s`.

    Its evidence is the holonomic task's observation, and its belief is `[4, objects]`. A belief holds between
    samples. It is uniform while its object isn't sensed, and restarts when the object is sensed again.
    """

    estimator: Estimator
    sampler: MotionSampler
    supports_batch_axes: ClassVar[bool] = True

    def __init__(
        self, estimator: Estimator, n_objects: int, interval_s: float | None = None, arbitration: str | None = None
    ) -> None:
        """The interval and the arbitration default to the estimator's own, or else to 0.2 s and averaging."""
        validation.validate_component("estimator", estimator, ("init", "update", "n"), "a DBN or an Observer")
        if interval_s is None:
            interval_s = getattr(estimator, "interval_s", DEFAULT_INTERVAL_S)
        if arbitration is None:
            arbitration = getattr(estimator, "arbitration", "average")
        robot_model.validate_sampler_arbitration(arbitration)
        steps = robot_model.count_interval_steps(interval_s)
        if (
            robot_model.count_interval_steps(estimator_interval_s := getattr(estimator, "interval_s", interval_s))
            != steps
        ):
            raise ValueError(
                f"The estimator is for interval_s={estimator_interval_s}, but would be run every {interval_s} s."
            )
        if (estimator_arbitration := getattr(estimator, "arbitration", arbitration)) != arbitration:
            raise ValueError(
                f"The estimator is for arbitration={estimator_arbitration!r}, but the task has {arbitration!r}."
            )
        sampler = MotionSampler(validation.validate_integer("n_objects", n_objects, 1), np.int32(steps), arbitration)
        set_frozen_fields(self, estimator=estimator, sampler=sampler)

    @property
    def n(self) -> int:
        return self.estimator.n

    @property
    def subjects(self) -> tuple[int, ...]:
        return (self.sampler.n_objects,)

    def init(self) -> PerObjectState:
        uniform = jnp.full((self.n, *self.subjects), 1 / self.n, jnp.float32)
        return PerObjectState(
            self.sampler.init(), batch_axes.broadcast_to_batch(self.estimator.init(), self.subjects), uniform
        )

    def update(self, state: PerObjectState, observation: Mapping[str, Array]) -> tuple[PerObjectState, Estimate]:
        interval, motion, is_complete = self.sampler.update(state.interval, observation)
        update = partial(_update_estimator, self.estimator, state.estimator_states, motion, is_complete.ndim)
        placeholder = state.estimator_states, Estimate(state.belief, state.belief[0], is_complete, is_complete)
        held = state.estimator_states, Estimate(state.belief, 0.0, False, False)  # type: ignore[arg-type]
        updated = batch_axes.select_per_batch(
            is_complete, batch_axes.compute_if_needed(state.interval.steps_left == 1, update, placeholder), held
        )
        estimator_states, estimate = _reset_where_absent(self.estimator, updated, observation["sensed"] > 0)
        return PerObjectState(interval, estimator_states, estimate.belief), estimate


def update_or_reset_state(
    estimator: Estimator, estimator_states: Any, motion: Motion, present: Array
) -> tuple[Any, Estimate]:
    """Update the batch elements whose object is `present`, and reset the others."""
    return _reset_where_absent(estimator, _update_estimator(estimator, estimator_states, motion, present.ndim), present)


def _update_estimator(estimator: Estimator, estimator_states: Any, motion: Motion, n_axes: int) -> tuple[Any, Estimate]:
    return batch_axes.vectorize_if_unbatched(estimator, estimator.update, n_axes)(estimator_states, motion)


def _reset_where_absent(estimator: Estimator, updated: tuple[Any, Estimate], present: Array) -> tuple[Any, Estimate]:
    initial = (
        batch_axes.broadcast_to_batch(estimator.init(), present.shape),
        Estimate(1 / estimator.n, 0.0, False, False),  # type: ignore[arg-type]
    )
    return batch_axes.select_per_batch(present, updated, initial)
