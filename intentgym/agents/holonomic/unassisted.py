"""Agents that do not assist."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.agents.protocols import StatelessAgent
from intentgym.core import prng
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation
from intentgym.estimators.holonomic.robot_model import MAX_FORCE_N, STEP_S


@pytree
class PassiveAgent(StatelessAgent):
    """Applies no force."""

    def select_action(self, observation: Observation) -> Array:
        return jnp.zeros_like(observation["velocity"])


class RandomAgentState(NamedTuple):
    key_data: Array
    step_count: Array
    noise: Array


@pytree
class RandomAgent:
    """Applies a random force, which masks the user's intention in the motion. It serves to compare estimators."""

    sd_n: float = 15.0
    """The standard deviation, on each axis, of an Ornstein-Uhlenbeck process."""
    time_constant_s = 0.5

    def init(self, key: Array) -> RandomAgentState:
        key_data = prng.get_key_data(key)
        return RandomAgentState(key_data, jnp.zeros_like(key_data[0]), jnp.zeros(key_data.shape, jnp.float32))

    def act(self, state: RandomAgentState, observation: Observation) -> tuple[RandomAgentState, Array]:
        normal = prng.convert_to_normal(
            prng.sample_uniforms(state.key_data, prng.RandomStream.AGENT, state.step_count, 2)
        )
        noise = prng.step_ornstein_uhlenbeck(state.noise, normal, STEP_S / self.time_constant_s)
        return RandomAgentState(state.key_data, state.step_count + 1, noise), jnp.clip(
            noise * self.sd_n / MAX_FORCE_N, -1, 1
        )
