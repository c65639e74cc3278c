"""Adapts an agent that is written for one episode. It is compiled if it has `init`, and otherwise runs in Python."""

import copy
import dataclasses
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.agents.protocols import Agent, Oracle
from intentgym.core import batch_axes, plugin_loading
from intentgym.core.pytrees import PytreeCacheKey, pytree, static
from intentgym.envs import Observation

_PURITY_TRACE_COUNT = 3


class ActionFunction(Protocol):
    def __call__(self, observation: Any, /) -> Any:
        """Return the action for one episode's observation, which is a dict of NumPy arrays."""


@pytree
class VectorizedAgent:
    """Maps a JAX agent over the batch axes."""

    agent: Agent
    token: plugin_loading.TraceToken = static()

    def init(self, key: Array) -> tuple[Any, Array]:
        # The marker records the batch shape, since the agent's state may have no arrays.
        return batch_axes.vectorize_over_batch(self.agent.init, key.ndim)(key), jnp.zeros(key.shape, bool)

    def act(self, state: tuple[Any, Array], observation: Observation) -> tuple[tuple[Any, Array], Array]:
        agent_state, batch_marker = state
        act = batch_axes.vectorize_over_batch(self._act_in_episode, batch_marker.ndim)
        agent_state, action = act(agent_state, observation)
        return (agent_state, batch_marker), action

    def _act_in_episode(self, state: Any, observation: Observation) -> tuple[Any, Array]:
        self._raise_if_impure(state, observation)
        return _validate_act_result(self.agent.act(state, observation))

    def _raise_if_impure(self, state: Any, observation: Observation) -> None:
        """Compare several traces. Python runs only during tracing, so a random draw or a counter would be constant."""

        def trace_act() -> Hashable:
            jaxpr = jax.make_jaxpr(lambda *inputs: self.agent.act(*inputs))(state, observation)
            attributes = getattr(plugin_loading.unwrap_pytree(self.agent), "__dict__", {})
            constants = [
                value
                for value in (*jaxpr.consts, *jax.tree.leaves(attributes))
                if isinstance(value, np.ndarray | np.number | int | float)
            ]
            return re.sub(r"0x[0-9a-f]+", "", str(jaxpr)), PytreeCacheKey(constants)

        if len({trace_act() for _ in range(_PURITY_TRACE_COUNT)}) > 1:
            raise ValueError(
                "An agent with `init` is compiled, so `act` must keep all mutable values in its state, and draw random "
                "numbers with jax.random. This one changes from call to call. Without `init`, it runs as plain Python."
            )


@pytree
class VectorizedOracle(Oracle):
    """Maps a task's oracle over the batch axes."""

    agent: Oracle
    token: plugin_loading.TraceToken = static()

    @property
    def ground_truth_key(self) -> str:  # type: ignore[override]
        return self.agent.ground_truth_key

    def init(self, key: Array) -> Any:
        return VectorizedAgent(self.agent, self.token).init(key)  # type: ignore[arg-type]

    def act(self, state: Any, observation: Observation, ground_truth: Array, /) -> tuple[Any, Array]:
        agent_state, batch_marker = state
        act = batch_axes.vectorize_over_batch(
            lambda *inputs: _validate_act_result(self.agent.act(*inputs)), batch_marker.ndim
        )
        agent_state, action = act(agent_state, observation, ground_truth)
        return (agent_state, batch_marker), action


@dataclasses.dataclass(frozen=True)
class PythonAgent:
    """An agent in plain Python. It runs one episode at a time, as it would in a Gymnasium loop."""

    agent: Any

    def start_episode(self, rng: np.random.Generator) -> ActionFunction:
        """Reset the agent, and return its action function. An agent without `reset` is deep-copied instead."""
        agent = self.agent
        reset: Callable[..., object] | None = getattr(agent, "reset", None)
        if reset is None:
            agent = copy.deepcopy(agent)
        elif plugin_loading.has_parameter(reset, "rng"):
            reset(rng=rng)
        else:
            reset()
        return getattr(agent, "act", agent)


def build_plugin_agent(plugin: object, world: object, *, allow_oracle: bool = False) -> Agent | Oracle | PythonAgent:
    """Instantiate `plugin` for `world`, and wrap it in the adapter for its interface."""
    agent = plugin_loading.instantiate_plugin(plugin, world)
    if late_options := get_declared_options(agent).keys() - get_declared_options(plugin).keys():
        raise ValueError(
            f"It declares the task option {min(late_options)!r} only once it is built, but the task is built first. "
            "Set `task_options` on the class or function itself."
        )
    if isinstance(agent, Oracle):
        if not allow_oracle:
            raise ValueError("It is an Oracle, but only the controller `oracle` of a task gets the ground truth.")
        return VectorizedOracle(plugin_loading.wrap_as_pytree(agent), plugin_loading.TraceToken())
    if hasattr(agent, "init") and hasattr(agent, "act"):
        return VectorizedAgent(plugin_loading.wrap_as_pytree(agent), plugin_loading.TraceToken())
    if not callable(getattr(agent, "act", agent)):
        raise ValueError(f"{agent!r} is no agent. Expected a function of the observation, or an object with `act`.")
    return PythonAgent(agent)


def get_declared_estimator(plugin: object) -> str | None:
    """Return the attribute `estimator`: a name, None for no belief, or "" if it is missing or of another type."""
    estimator = getattr(plugin, "estimator", "")
    return estimator if isinstance(estimator, str | None) else ""


def get_declared_options(plugin: object) -> dict[str, Any]:
    """Return the attribute `task_options`: the options that the agent's task must have."""
    options = getattr(plugin, "task_options", {})
    if not isinstance(options, Mapping) or not all(isinstance(name, str) for name in options):
        raise ValueError(f"task_options must be a dict of option names and values, got {options!r}.")
    return dict(options)


def _validate_act_result(result: object) -> tuple[Any, Array]:
    if not isinstance(result, tuple) or len(result) != 2:
        raise ValueError(
            f"An agent with `init` must have `act(state, observation)` return (state, action), "
            f"got a {type(result).__name__}."
        )
    return result[0], jnp.asarray(result[1])
