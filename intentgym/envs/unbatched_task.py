"""Adapts a task that is written for one episode to the batched contract of `Task`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from jax.typing import ArrayLike

from intentgym.core import batch_axes, plugin_loading, validation
from intentgym.core.pytrees import pytree
from intentgym.envs import state_encoding
from intentgym.envs.protocols import BatchedTask, Info, Observation, Simulator, Task, TimeStep

_TASK_MEMBERS = "world", "observation_spaces", "action_space", "reset", "step"
_RESERVED_INFO_KEYS = "observation", "reward", "terminated", "belief", "alarm", "alarm_score", "impossible", "_fault"
"""The keys that `gym.make`, the estimator and the benchmark add to the info."""
_CHANGE_INFO_KEYS = "intent_changed", "sudden_change"


class VectorizedState(NamedTuple):
    encoded_state: Any
    """The wrapped task's state, from `state_encoding.encode_state`."""
    idle_timestep: TimeStep
    """The last timestep with reward 0 and no change of intention, which a terminal state repeats."""


@pytree
class VectorizedTask(BatchedTask[VectorizedState]):
    """Maps `source` over the batch axes, and makes its terminal states absorbing with reward 0.

    It also clips actions to their space, converts values to 32 bits, and derives `intent_changed` and `sudden_change`
    if the info lacks them.
    """

    source: Simulator

    @property
    def world(self) -> Any:
        return self.source.world

    @property
    def observation_spaces(self) -> dict[str, spaces.Box]:
        return dict(self.source.observation_spaces)

    @property
    def action_space(self) -> spaces.Space[Any]:
        return self.source.action_space

    def reset(self, key: Array) -> tuple[VectorizedState, TimeStep]:
        return batch_axes.vectorize_over_batch(self._reset_episode, key.ndim)(key)

    def step(self, state: VectorizedState, action: Array) -> tuple[VectorizedState, TimeStep]:
        step = batch_axes.vectorize_over_batch(self._step_episode, state.idle_timestep.reward.ndim)
        return step(state, jnp.asarray(action))

    def unwrap_state(self, state: VectorizedState) -> Any:
        return state_encoding.decode_state(state.encoded_state)

    def _reset_episode(self, key: Array) -> tuple[VectorizedState, TimeStep]:
        return self._convert_result("reset", self.source.reset(key), None)

    def _step_episode(self, previous: VectorizedState, action: Array) -> tuple[VectorizedState, TimeStep]:
        result = self.source.step(self.unwrap_state(previous), _clip_action(action, self.action_space))
        idle_timestep = previous.idle_timestep
        state, timestep = self._convert_result("step", result, idle_timestep.info)
        state_encoding.validate_same_types("state", previous.encoded_state, state.encoded_state, ("reset", "step"))
        state_encoding.validate_same_types("info", idle_timestep.info, timestep.info, ("reset", "step"))
        return batch_axes.select_per_batch(idle_timestep.terminated, (previous, idle_timestep), (state, timestep))

    def _convert_result(
        self, method_name: str, result: object, previous_info: Info | None
    ) -> tuple[VectorizedState, TimeStep]:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
            raise ValueError(
                f"The task's {method_name} must return (state, envs.TimeStep), got {type(result).__name__}."
            )
        state, (observation, reward, terminated, info) = result
        if jnp.ndim(reward) or jnp.ndim(terminated):
            raise ValueError(
                f"reward and terminated from {method_name} must be scalars, "
                f"got the shapes {jnp.shape(reward)} and {jnp.shape(terminated)}."
            )
        timestep = TimeStep(
            _convert_observation(method_name, observation, self.observation_spaces),
            jnp.asarray(reward, jnp.float32),
            jnp.asarray(terminated, bool),
            _convert_info(method_name, info, previous_info),
        )
        no_changes = {name: jnp.zeros_like(timestep.info[name]) for name in _CHANGE_INFO_KEYS}
        idle_timestep = timestep._replace(reward=jnp.float32(0), info=timestep.info | no_changes)
        return VectorizedState(state_encoding.encode_state(state, "task"), idle_timestep), timestep


def vectorize_task(task: Simulator) -> Task:
    """Return `task` in a form that accepts batch axes. It may be a pytree or a plain object."""
    if isinstance(task, BatchedTask):
        return task
    if batch_axes.supports_batch_axes(task):
        raise ValueError(f"{type(task).__name__} sets supports_batch_axes, so it must subclass envs.BatchedTask.")
    source = plugin_loading.wrap_as_pytree(task)
    validation.validate_component("task", source, _TASK_MEMBERS, "the protocol envs.Simulator")
    fields, action_space = task.observation_spaces, task.action_space
    if not isinstance(fields, Mapping) or not fields or not all(map(_is_float32_box, fields.values())):
        raise ValueError(f"observation_spaces must map each field's name to a float32 Box, got {fields!r}.")
    is_discrete = isinstance(action_space, spaces.Discrete) and action_space.start == 0
    if not is_discrete and not (_is_float32_box(action_space) and len(action_space.shape or ()) == 1):
        raise ValueError(
            f"action_space must be a Discrete that starts at 0 or a one-dimensional float32 Box, got {action_space}."
        )
    return VectorizedTask(source)


def _is_float32_box(space: object) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.float32


def _clip_action(action: Array, space: Any) -> Array:
    if isinstance(space, spaces.Box):
        return jnp.clip(action.astype(jnp.float32), space.low, space.high)
    return jnp.clip(action.astype(jnp.int32), 0, int(space.n) - 1)


def _convert_observation(method_name: str, observation: object, fields: Mapping[str, spaces.Box]) -> Observation:
    """Return `observation` as float32 arrays, after checking it against the spaces in `fields`."""
    expected = {name: space.shape for name, space in fields.items()}
    requirement = f"The observation from {method_name} must be a dict with the shapes {expected}"
    if not isinstance(observation, Mapping):
        raise ValueError(f"{requirement}, got {type(observation).__name__}.")
    arrays = {name: jnp.asarray(value, jnp.float32) for name, value in observation.items()}
    if (actual := {name: array.shape for name, array in arrays.items()}) != expected:
        raise ValueError(f"{requirement}, got {actual}.")
    return arrays


def _convert_info(method_name: str, info: object, previous_info: Info | None) -> Info:
    """Return `info` as 32-bit arrays, with defaults for `intent_changed` and `sudden_change`."""
    if not isinstance(info, Mapping):
        raise ValueError(f"The info from {method_name} must be a dict, got {type(info).__name__}.")
    for name, value in info.items():
        if name in _RESERVED_INFO_KEYS:
            raise ValueError(f"The info from {method_name} has the reserved key {name!r}. Rename it.")
        if not isinstance(value, ArrayLike):
            raise ValueError(f"info[{name!r}] from {method_name} must be a number or an array, got {value!r}.")
    arrays = {name: state_encoding.convert_to_32_bits(value) for name, value in info.items()}
    if "intent" not in arrays or arrays["intent"].dtype.kind not in "iu":
        actual = f"the dtype {arrays['intent'].dtype}" if "intent" in arrays else f"the keys {list(arrays)}"
        raise ValueError(
            f"The info from {method_name} must hold 'intent', the integer index of the true intention, got {actual}."
        )
    arrays |= {name: arrays[name].astype(bool) for name in _CHANGE_INFO_KEYS if name in arrays}
    is_changed = arrays["intent"] != (arrays if previous_info is None else previous_info)["intent"]
    return {"intent_changed": is_changed, "sudden_change": jnp.zeros_like(is_changed)} | arrays
