"""Stepping of any kind of agent from Python."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from intentgym.agents.plugin_agents import PythonAgent
from intentgym.agents.protocols import Agent, Oracle, init_agent_state, step_agent
from intentgym.core import prng
from intentgym.core.pytrees import pytree, static
from intentgym.core.runtime import compilation, devices
from intentgym.envs.adapters import flattening

type Fields = Mapping[str, ArrayLike]


class AgentRunner:
    """Holds the state of a JAX agent, an oracle or a plain Python agent, and steps it on the host.

    Args:
        agent: The agent. In a batch, each environment gets a deep copy of a plain Python agent.
        batch_shape: `()` for one environment, or `(n_envs,)`.
        layout: The fields of a flat observation, for `act_on_flat_observation`.
    """

    def __init__(
        self,
        agent: Agent | Oracle | PythonAgent,
        batch_shape: tuple[int, ...] = (),
        layout: flattening.ObservationShapes = (),
    ) -> None:
        self.agent, self.batch_shape = agent, batch_shape
        self._backend = (
            _PythonBackend(agent, batch_shape, layout)
            if isinstance(agent, PythonAgent)
            else _JaxBackend(agent, batch_shape, layout)
        )

    @property
    def ground_truth_key(self) -> str | None:
        """The field of the info that the agent reads. It is None unless the agent is an oracle."""
        return self.agent.ground_truth_key if isinstance(self.agent, Oracle) else None

    def reset(self, seed: int, episode: ArrayLike, mask: ArrayLike = True) -> None:
        """Start episode number `episode` of `seed` where `mask` is true. Both broadcast to `batch_shape`.

        The first call must reset every environment. The agent of environment 0 gets the random stream that the
        benchmark gives it in that episode.
        """
        episodes = np.broadcast_to(np.asarray(episode, np.uint32), self.batch_shape)
        self._backend.reset(seed, episodes, np.broadcast_to(mask, self.batch_shape))

    def act(self, observation: Fields, info: Fields | None = None) -> ArrayLike:
        """Return the unvalidated action for the observation of one environment, given as the task's fields."""
        key = self.ground_truth_key
        return self._backend.act(observation, {key: info[key]} if key and info else {})

    def act_on_flat_observation(self, observation: NDArray[np.float32], info: Fields | None = None) -> NDArray:
        """Return the actions `[*batch_shape, *action_shape]` for Gymnasium's observation `[*batch_shape, size]`."""
        key = self.ground_truth_key
        ground_truth = {key: np.asarray(info[key]).T} if key and info else {}
        return self._backend.act_on_flat_observation(observation, ground_truth)


class _JaxBackend:
    def __init__(
        self, agent: Agent | Oracle, batch_shape: tuple[int, ...], layout: flattening.ObservationShapes
    ) -> None:
        self._adapter = _FlatObservationAdapter(agent, layout)
        self._is_on_cpu = not batch_shape or devices.is_on_cpu()
        self._state: object = None

    def _compile[Result](self, function: Callable[..., Result]) -> Callable[..., Result]:
        return compilation.jit_synchronous_cached(function) if self._is_on_cpu else compilation.jit_cached(function)

    def reset(self, seed: int, episodes: NDArray[np.uint32], mask: NDArray[np.bool_]) -> None:
        batch_indices = np.arange(episodes.size, dtype=np.uint32).reshape(episodes.shape)
        initial_state = jax.device_get(
            self._compile(_init_state)(self._adapter.agent, prng.make_seed_data(seed), batch_indices, episodes)
        )
        self._state = initial_state if mask.all() else jax.tree.map(partial(np.where, mask), initial_state, self._state)

    def act(self, observation: Fields, ground_truth: Fields) -> NDArray:
        self._state, action = self._compile(step_agent)(self._adapter.agent, self._state, observation, ground_truth)
        return np.array(action)

    def act_on_flat_observation(self, observation: NDArray[np.float32], ground_truth: Fields) -> NDArray:
        self._state, action = self._compile(_step_flat)(self._adapter, self._state, observation, ground_truth)
        return np.array(action)


class _PythonBackend:
    def __init__(self, agent: PythonAgent, batch_shape: tuple[int, ...], layout: flattening.ObservationShapes) -> None:
        self._agents = [copy.deepcopy(agent) for _ in range(math.prod(batch_shape))] if batch_shape else [agent]
        self._layout = layout
        self._act_functions: dict[int, Callable[[Fields], ArrayLike]] = {}

    def reset(self, seed: int, episodes: NDArray[np.uint32], mask: NDArray[np.bool_]) -> None:
        for index in np.flatnonzero(mask).tolist():
            rng = np.random.default_rng([seed, int(episodes.flat[index]), *([index] if index else [])])
            self._act_functions[index] = self._agents[index].start_episode(rng)

    def act(self, observation: Fields, ground_truth: Fields) -> ArrayLike:
        return self._act_functions[0](observation)

    def act_on_flat_observation(self, observation: NDArray[np.float32], ground_truth: Fields) -> NDArray:
        rows = np.array(observation, ndmin=2)  # a copy, because the agent may modify or keep its input
        actions = np.array([self._act_functions[index](self._split_fields(row)) for index, row in enumerate(rows)])
        return actions.reshape(observation.shape[:-1] + actions.shape[1:])

    def _split_fields(self, row: NDArray[np.float32]) -> Fields:
        """Return the fields of `row` as the benchmark passes them, with scalars as Python numbers."""
        fields = flattening.unflatten_observation(self._layout, row)
        return {name: values if values.ndim else values.item() for name, values in fields.items()}


@pytree
class _FlatObservationAdapter:
    """Unflattening is compiled with the agent, because each array that crosses a compiled call adds to its cost."""

    agent: Agent | Oracle
    layout: flattening.ObservationShapes = static()


def _init_state(agent: Agent | Oracle, seed_data: Array, batch_indices: Array, episodes: Array) -> object:
    return init_agent_state(agent, prng.derive_key(seed_data, batch_indices, episodes))


def _step_flat(
    adapter: _FlatObservationAdapter, state: object, observation: Array, ground_truth: Mapping[str, Array]
) -> tuple[object, Array]:
    fields = flattening.unflatten_observation(adapter.layout, observation)
    state, action = step_agent(adapter.agent, state, fields, ground_truth)
    return state, jnp.transpose(action)
