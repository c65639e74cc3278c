"""Detection of invalid values from plug-ins inside a compiled rollout, which cannot raise an exception."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from numpy.typing import NDArray

from intentgym.benchmarks.metrics.accumulators import StatelessAccumulator, StepIncrements
from intentgym.core.pytrees import pytree
from intentgym.envs import Task, TimeStep, fault_flags
from intentgym.envs.protocols import TaskWrapper

_NO_FAULT, _INVALID_ACTION, _INVALID_REWARD, _INVALID_OBSERVATION, _INVALID_BELIEF, _INVALID_ARBITRATION = range(6)
_INVALID_INTENT = 6
_USER_OR_TASK = "The user gave NaN or another invalid output, or the task's reset or step did"
_FAULT_MESSAGES = {
    _INVALID_ACTION: "The agent gave an action that is NaN, infinite or out of range",
    _INVALID_REWARD: f"{_USER_OR_TASK}: the reward is not finite",
    _INVALID_OBSERVATION: f"{_USER_OR_TASK}: the observation holds NaN",
    _INVALID_BELIEF: "The estimator gave a belief that is NaN, is negative or does not sum to 1",
    _INVALID_INTENT: "The task's info['intent'] must be -1 or an index of the belief, which counts from 0, but is not",
    _INVALID_ARBITRATION: fault_flags.FAULT_MESSAGES[fault_flags.INVALID_ARBITRATION_KEY],
}


@pytree
class FaultCheckedTask(TaskWrapper):
    """Terminates an episode of `task` at its first invalid value, and reports the kind in `info["_fault"]`."""

    task: Task

    def reset(self, key: Array) -> tuple[tuple[object, Array], TimeStep]:
        task_state, timestep = self.task.reset(key)
        fault = _classify_fault(timestep)
        return (task_state, fault), timestep._replace(info=timestep.info | {"_fault": fault})

    def step(self, state: tuple[object, Array], action: Array) -> tuple[tuple[object, Array], TimeStep]:
        task_state, fault = state
        is_valid = _is_valid_action(self.task.action_space, action, fault.ndim)
        action = jnp.where(is_valid, action, 0).astype(jnp.float32 if self.action_space.shape else jnp.int32)
        task_state, timestep = self.task.step(task_state, action)
        fault = jnp.where(fault > _NO_FAULT, fault, jnp.where(is_valid, _classify_fault(timestep), _INVALID_ACTION))
        terminated = timestep.terminated | (fault > _NO_FAULT)
        return (task_state, fault), timestep._replace(terminated=terminated, info=timestep.info | {"_fault": fault})


def _is_valid_action(space: spaces.Space[Any], action: Array, batch_ndim: int) -> Array:
    """Return whether each action is finite and in range. A wrong shape or dtype raises while tracing."""
    is_discrete, shape = isinstance(space, spaces.Discrete), action.shape[: action.ndim - batch_ndim]
    if shape != space.shape or action.dtype.kind not in ("iu" if is_discrete else "iuf"):
        expected = "one integer" if is_discrete else f"numbers of shape {space.shape}"
        raise ValueError(f"An action must be {expected}, got {action.dtype} of shape {shape}.")
    if isinstance(space, spaces.Discrete):
        return (action >= 0) & (action < space.n)
    return jnp.isfinite(action).all(0)


def _classify_fault(timestep: TimeStep) -> Array:
    """Return the fault code `[*batch]`. The task's outputs come first, because their NaN spreads to the belief."""
    fault = jnp.where(jnp.isfinite(timestep.reward), _NO_FAULT, _INVALID_REWARD).astype(jnp.int32)
    if fault_flags.INVALID_ARBITRATION_KEY in timestep.info:
        fault = jnp.where(timestep.info[fault_flags.INVALID_ARBITRATION_KEY], _INVALID_ARBITRATION, fault)

    def flag_invalid(fault: Array, is_valid: Array, code: int) -> Array:
        return jnp.where((fault == _NO_FAULT) & ~is_valid.reshape(-1, *fault.shape).all(0), code, fault)

    for name, values in timestep.observation.items():
        if name != "belief":
            fault = flag_invalid(fault, ~jnp.isnan(values), _INVALID_OBSERVATION)
    if (belief := timestep.observation.get("belief")) is None:
        return fault
    intent = timestep.info["intent"]
    fault = flag_invalid(fault, (intent >= -1) & (intent < len(belief)), _INVALID_INTENT)
    return flag_invalid(fault, (abs(belief.sum(0) - 1) < 1e-2) & (belief >= 0).all(0), _INVALID_BELIEF)


def _get_fault_increment(previous_timestep: TimeStep, timestep: TimeStep) -> StepIncrements:
    return {"_fault": timestep.info["_fault"]}


FAULT_ACCUMULATOR = StatelessAccumulator(_get_fault_increment)


def raise_if_faulted(totals: Mapping[str, NDArray[Any]], episodes: range) -> None:
    """Raise a ValueError for the first of `episodes` in which `FAULT_ACCUMULATOR` recorded a fault."""
    for index in np.flatnonzero(totals["_fault"])[:1]:
        raise ValueError(f"{_FAULT_MESSAGES[totals['_fault'][index]]}, in episode {episodes[index]}.")
