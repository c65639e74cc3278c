"""Transforms of observations and actions, such as the robot's frame, and reward shaping."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces
from jax import Array

from intentgym.core import batch_axes, prng
from intentgym.core.pytrees import pytree, static
from intentgym.envs.protocols import Observation, Task, TaskWrapper, TimeStep

ObservationSpaces = Mapping[str, spaces.Box]
OBSERVATION_BOUND = 5.0
"""A robot frame scales its fields to about 1, and clips them to this bound."""


class TaskTransform[State](Protocol):
    """Converts between a task and a policy. It is a pytree, handles batch axes, and reads only the observation."""

    def observation_spaces(self, task_spaces: ObservationSpaces) -> dict[str, spaces.Box]:
        """Return the spaces of the policy's observation, given the task's."""

    def action_space(self, task_space: spaces.Space[Any]) -> spaces.Space[Any]:
        """Return the policy's action space, given the task's."""

    def init(self, key: Array) -> State:
        """Return the state at the start of an episode, for each key."""

    def transform_observation(self, transform_state: State, observation: Observation) -> tuple[State, Observation]:
        """Return the next state, and the policy's observation for the task's."""

    def act(self, transform_state: State, observation: Observation, action: Array) -> tuple[State, Array]:
        """Return the next state, and the task's action for the policy's.

        `observation` is the task's, the same as in the preceding call of `transform_observation`.
        """


class InvertibleTransform[State](TaskTransform[State], Protocol):
    def invert_action(self, transform_state: State, observation: Observation, action: Array) -> Array:
        """Return the policy's action that `act` converts to the task's `action`."""


@pytree
class IdentityTransform:
    """Passes observations and actions through unchanged."""

    def observation_spaces(self, task_spaces: ObservationSpaces) -> dict[str, spaces.Box]:
        return dict(task_spaces)

    def action_space(self, task_space: spaces.Space[Any]) -> spaces.Space[Any]:
        return task_space

    def init(self, key: Array) -> None:
        return None

    def transform_observation(self, transform_state: None, observation: Observation) -> tuple[None, Observation]:
        return None, observation

    def act(self, transform_state: None, observation: Observation, action: Array) -> tuple[None, Array]:
        return None, action

    def invert_action(self, transform_state: None, observation: Observation, action: Array) -> Array:
        return action


def make_box_spaces(**shapes: tuple[int, ...]) -> dict[str, spaces.Box]:
    """Return a Box within ±`OBSERVATION_BOUND` for each named shape."""
    return {
        name: spaces.Box(-OBSERVATION_BOUND, OBSERVATION_BOUND, shape, np.float32) for name, shape in shapes.items()
    }


def make_unit_spaces(**shapes: tuple[int, ...]) -> dict[str, spaces.Box]:
    """Return a Box within [0, 1], for flags and probabilities, for each named shape."""
    return {name: spaces.Box(0.0, 1.0, shape, np.float32) for name, shape in shapes.items()}


class TransformedState(NamedTuple):
    task: Any
    """The state of the wrapped task."""
    timestep: TimeStep
    """The last timestep of the wrapped task, before the transform and the shaping."""
    transform: Any
    """The state of the transform."""
    observation: Observation
    """The last transformed observation."""


@pytree
class TransformedTask(TaskWrapper):
    """`task` as a policy sees it through `transform`, with `shaping` added to its reward."""

    task: Task
    transform: TaskTransform
    shaping: Callable[[TimeStep, TimeStep], Array] | None = static(default=None)

    @property
    def observation_spaces(self) -> dict[str, spaces.Box]:
        return self.transform.observation_spaces(self.task.observation_spaces)

    @property
    def action_space(self) -> spaces.Space[Any]:
        return self.transform.action_space(self.task.action_space)

    def reset(self, key: Array) -> tuple[TransformedState, TimeStep]:
        task_state, timestep = self.task.reset(key)
        transform_state, observation = self.transform.transform_observation(
            self.transform.init(prng.derive_agent_key(key)), timestep.observation
        )
        state = TransformedState(task_state, timestep, transform_state, observation)
        return state, timestep._replace(observation=observation)

    def step(self, state: TransformedState, action: Array) -> tuple[TransformedState, TimeStep]:
        previous_timestep = state.timestep
        transform_state, action = self.transform.act(state.transform, previous_timestep.observation, action)
        task_state, timestep = self.task.step(state.task, action)
        transform_state, observation = batch_axes.select_per_batch(
            previous_timestep.terminated,
            (state.transform, state.observation),
            self.transform.transform_observation(transform_state, timestep.observation),
        )
        reward = timestep.reward + self.shaping(previous_timestep, timestep) if self.shaping else timestep.reward
        state = TransformedState(task_state, timestep, transform_state, observation)
        return state, timestep._replace(observation=observation, reward=reward)

    def unwrap_state(self, state: TransformedState) -> Any:
        return self.task.unwrap_state(state.task)
