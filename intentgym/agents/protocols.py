"""The interface of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

from gymnasium import spaces
from jax import Array

from intentgym.core import prng
from intentgym.envs import Observation


class Agent(Protocol):
    """An assistant: a pytree with two pure functions. It observes neither the reward nor the true intention."""

    def init(self, key: Array) -> Any:
        """Return the initial state, which may be any pytree. `key` `[*batch]` is the agent's random stream."""

    def act(self, state: Any, observation: Observation) -> tuple[Any, Array]:
        """Return the next state and the action `[*action_space.shape, *batch]`."""


class Oracle(ABC):
    """An agent that also gets the ground truth. Regret is measured against it."""

    ground_truth_key: ClassVar[str] = "intent"
    """The field of the info that `act` gets."""

    def init(self, key: Array) -> None:
        return None

    @abstractmethod
    def act(self, state: Any, observation: Observation, ground_truth: Array, /) -> tuple[Any, Array]:
        """Return the next state and the action `[*action_space.shape, *batch]`."""


class StatelessAgent(ABC):
    """An agent whose action depends only on the current observation."""

    def init(self, key: Array) -> None:
        return None

    def act(self, state: None, observation: Observation) -> tuple[None, Array]:
        return None, self.select_action(observation)

    @abstractmethod
    def select_action(self, observation: Observation) -> Array:
        """Return the action `[*action_space.shape, *batch]`."""


def init_agent_state(agent: Agent | Oracle, episode_key: Array) -> Any:
    """Initialise `agent` with its random stream for the episodes of `episode_key` `[*batch]`."""
    return agent.init(prng.derive_agent_key(episode_key))


def step_agent(
    agent: Agent | Oracle, state: Any, observation: Observation, info: Mapping[str, Any]
) -> tuple[Any, Array]:
    """Return the agent's next state and action. Only an `Oracle` gets a field of `info`."""
    if isinstance(agent, Oracle):
        return agent.act(state, observation, info[agent.ground_truth_key])
    return agent.act(state, observation)


class ResidualCorrection(Protocol):
    """How a residual policy changes the action of a baseline agent."""

    @property
    def space(self) -> spaces.Space[Any]:
        """The residual policy's action space."""

    def make_zero_action(self, batch_shape: tuple[int, ...]) -> Array:
        """Return a placeholder action of the task, with the trailing axes `batch_shape`."""

    def encode_action(self, action: Array) -> Array:
        """Return `action` as features `[2, *batch]` within ±1."""

    def apply_residual(self, action: Array, residual: Array) -> Array:
        """Return the baseline's `action`, corrected by `residual`."""
