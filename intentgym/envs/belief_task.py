"""Adds an estimator's belief to a task's observation."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from intentgym.core import batch_axes, validation
from intentgym.core.pytrees import pytree
from intentgym.envs.protocols import Info, Task, TaskWrapper, TimeStep
from intentgym.estimators import Estimate, Estimator
from intentgym.estimators.protocols import get_belief_shape, validate_estimate


class BeliefState(NamedTuple):
    task: Any
    """The state of the wrapped task."""
    estimator: Any
    """The state of the estimator."""
    belief: Array
    """`[n, *subjects, *batch]`"""
    terminated: Array


@pytree
class BeliefTask(TaskWrapper):
    """A task whose observation also holds `belief`. See `with_belief`."""

    task: Task
    estimator: Estimator

    @property
    def observation_spaces(self) -> dict[str, spaces.Box]:
        return self.task.observation_spaces | {"belief": make_belief_space(self.estimator)}

    def reset(self, key: Array) -> tuple[BeliefState, TimeStep]:
        task_state, timestep = self.task.reset(key)
        intent_shape = timestep.info["intent"].shape[: timestep.info["intent"].ndim - timestep.reward.ndim]
        if intent_shape != (subject_shape := get_belief_shape(self.estimator)[1:]):
            raise ValueError(
                f"The task's info['intent'] must have the shape {subject_shape}, with one index for each belief of "
                f"the estimator, got {intent_shape}."
            )
        estimator_state = batch_axes.broadcast_to_batch(self.estimator.init(), timestep.reward.shape)
        return _attach_estimate(task_state, timestep, *self._update_estimator(estimator_state, timestep))

    def step(self, state: BeliefState, action: Array) -> tuple[BeliefState, TimeStep]:
        task_state, timestep = self.task.step(state.task, action)
        estimator_state, estimate = self._update_estimator(state.estimator, timestep)
        # A terminal state keeps its belief, and raises no alarm.
        terminal_estimate = Estimate(state.belief, *map(jnp.zeros_like, estimate[1:]))
        estimator_state, estimate = batch_axes.select_per_batch(
            state.terminated, (state.estimator, terminal_estimate), (estimator_state, estimate)
        )
        return _attach_estimate(task_state, timestep, estimator_state, estimate)

    def unwrap_state(self, state: BeliefState) -> Any:
        return self.task.unwrap_state(state.task)

    def _update_estimator(self, estimator_state: Any, timestep: TimeStep) -> tuple[Any, Estimate]:
        update = batch_axes.vectorize_if_unbatched(self.estimator, self.estimator.update, timestep.reward.ndim)
        estimator_state, estimate = update(estimator_state, timestep.observation)
        validate_estimate(self.estimator, estimate, timestep.reward.shape)
        return estimator_state, estimate


def with_belief(task: Task, estimator: Estimator) -> BeliefTask:
    """Return a task that runs `estimator` on each observation of `task`.

    The observation gains `belief`, and the info gains `alarm`, `alarm_score` and `impossible`.
    """
    validation.validate_component("estimator", estimator, ("init", "update", "n"), "a name, a filter or an Observer")
    return BeliefTask(task, estimator)


def get_estimator(task: Task | TaskWrapper) -> Estimator | None:
    """Return the estimator that produces the belief of `task`, or None if it has no belief."""
    if isinstance(task, BeliefTask):
        return task.estimator
    return get_estimator(task.task) if isinstance(task, TaskWrapper) else None


def make_belief_space(estimator: Estimator) -> spaces.Box:
    """Return the space of one episode's belief, of shape `[n, *subjects]`."""
    return spaces.Box(0, 1, get_belief_shape(estimator), np.float32)


def make_estimate_info(estimate: Estimate) -> Info:
    """Return the info fields for `estimate`. `alarm_score` is NaN where the belief is, for the adapters to detect."""
    score = jnp.where(jnp.isnan(estimate.belief[0]), jnp.nan, estimate.score)
    return {"alarm": estimate.changed, "alarm_score": score, "impossible": estimate.impossible}


def make_belief_outputs(estimate: Estimate) -> dict[str, Array]:
    """Return the info of `make_estimate_info` together with `belief`, as the outputs of an `EstimatorRunner`."""
    return make_estimate_info(estimate) | {"belief": _clip_belief(estimate.belief)}


def _clip_belief(belief: Array) -> Array:
    return jnp.minimum(belief, 1)  # rounding must not take it out of its space


def _attach_estimate(
    task_state: Any, timestep: TimeStep, estimator_state: Any, estimate: Estimate
) -> tuple[BeliefState, TimeStep]:
    belief = _clip_belief(estimate.belief)
    return BeliefState(task_state, estimator_state, belief, timestep.terminated), timestep._replace(
        observation=timestep.observation | {"belief": belief}, info=timestep.info | make_estimate_info(estimate)
    )
