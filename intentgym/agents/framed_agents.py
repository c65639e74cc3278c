"""Runs an agent in the frame that its `task_options` name.

The transform wraps the agent and not the task, so metrics and replays still get the world frame.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from intentgym.agents.plugin_agents import ActionFunction, PythonAgent
from intentgym.agents.protocols import Agent, Oracle
from intentgym.core.pytrees import pytree
from intentgym.core.runtime import compilation
from intentgym.envs import Observation
from intentgym.envs.transforms import TaskTransform


@pytree
class FramedAgent:
    """Transforms the observations and the actions of a compiled agent."""

    agent: Agent
    transform: TaskTransform

    def init(self, key: Array) -> tuple[Any, Any]:
        return self.agent.init(key), self.transform.init(key)

    def act(self, state: tuple[Any, Any], observation: Observation) -> tuple[tuple[Any, Any], Array]:
        agent_state, transform_state = state
        transform_state, framed_observation = self.transform.transform_observation(transform_state, observation)
        agent_state, framed_action = self.agent.act(agent_state, framed_observation)
        transform_state, action = self.transform.act(transform_state, observation, framed_action)
        return (agent_state, transform_state), action


@dataclasses.dataclass(frozen=True)
class FramedPythonAgent(PythonAgent):
    """Transforms the observations and the actions of a Python agent."""

    transform: TaskTransform

    def start_episode(self, rng: np.random.Generator) -> ActionFunction:
        (transform_rng,) = rng.spawn(1)  # spawning draws nothing from the agent's generator
        state = _call_compiled(_init_transform, self.transform, transform_rng.integers(2**32, dtype=np.uint32))
        select_action = super().start_episode(rng)

        def select_framed_action(observation: Observation) -> Array:
            nonlocal state
            state, framed_observation = _call_compiled(_transform_observation, self.transform, state, observation)
            framed_action = np.asarray(select_action(framed_observation))
            state, action = _call_compiled(_transform_action, self.transform, state, observation, framed_action)
            return action

        return select_framed_action


def wrap_in_frame(agent: Agent | Oracle | PythonAgent, transform: TaskTransform) -> Agent | PythonAgent:
    """Return an agent of the world frame that runs `agent` behind `transform`."""
    if isinstance(agent, Oracle):
        raise ValueError("An Oracle cannot declare a frame, because its ground truth is in the world frame.")
    if isinstance(agent, PythonAgent):
        return FramedPythonAgent(agent.agent, transform)
    return FramedAgent(agent, transform)


def _call_compiled(function: Any, *arguments: object) -> Any:
    return jax.tree.map(np.array, compilation.jit_synchronous_cached(function)(*arguments))


def _init_transform(transform: TaskTransform, seed: Array) -> Any:
    return transform.init(jax.random.key(seed))


def _transform_observation(transform: TaskTransform, state: Any, observation: Observation) -> tuple[Any, Observation]:
    return transform.transform_observation(state, observation)


def _transform_action(
    transform: TaskTransform, state: Any, observation: Observation, action: Array
) -> tuple[Any, Array]:
    return transform.act(state, observation, action)
