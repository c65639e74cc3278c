"""Variants of the tutorial's task, with other action spaces and a residual correction."""

import contextlib
import dataclasses
from functools import partial
from unittest import mock

import gymnasium as gym
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from intentgym import agents, envs
from intentgym.core import task_registry
from intentgym.core.pytrees import pytree, static

SHELF, DISCRETE, OFFSET, UNBOUNDED = "shelf", "discrete_shelf", "offset_shelf", "unbounded_shelf"
_ACTION_SPACES = {
    "discrete": spaces.Discrete(3),
    "offset": spaces.Box(0, 4, (1,)),
    "unbounded": spaces.Box(-np.inf, np.inf, (1,)),
}


@pytree
class RemappedShelf:
    """The action 0, or the lower bound, moves left at full speed."""

    shelf: object
    kind: str = static()

    @property
    def world(self):
        return self.shelf.world

    @property
    def observation_spaces(self):
        return self.shelf.observation_spaces

    @property
    def action_space(self):
        return _ACTION_SPACES[self.kind]

    def reset(self, key):
        return self.shelf.reset(key)

    def step(self, state, action):
        return self.shelf.step(state, action[None] - 1.0 if self.kind == "discrete" else action / 2 - 1)


class DiscreteManual(agents.StatelessAgent):
    def select_action(self, observation):
        return jnp.where(observation["command"][0] > 0, 2, 0)


class ContinuousManual(agents.StatelessAgent):
    def select_action(self, observation):
        return 2 * observation["command"] + 2


@pytree
class DiscreteCorrection:
    space = spaces.Discrete(3)

    def make_zero_action(self, batch_shape):
        return jnp.zeros(batch_shape, jnp.int32)

    def encode_action(self, action):
        return action[None] - 1.0

    def apply_residual(self, action, residual):
        return (action + residual) % 3


@pytree
class ContinuousCorrection:
    space = spaces.Box(-1, 1, (1,))

    def make_zero_action(self, batch_shape):
        return jnp.zeros((1, *batch_shape))

    def encode_action(self, action):
        return action / 2 - 1

    def apply_residual(self, action, residual):
        return action + residual


def _make_task(kind, user):
    return RemappedShelf(envs.get_environment_spec(SHELF).make_task(user), kind)


def register_variant(name, **components):
    """Register the tutorial's task with other `components`, and return `name`."""
    spec = dataclasses.replace(task_registry.get_task(SHELF), name=name, gym_id=f"tests/{name}-v0", **components)
    return task_registry.register_task(spec, replace=True).name


@contextlib.contextmanager
def use_variants():
    """Register the action space variants, and restore the registries afterwards. `shelf` must be registered."""
    with mock.patch.dict(task_registry._TASKS), mock.patch.dict(gym.registry):
        for kind, manual, correction in [
            ("discrete", DiscreteManual, DiscreteCorrection()),
            ("offset", ContinuousManual, ContinuousCorrection()),
            ("unbounded", ContinuousManual, None),
        ]:
            register_variant(
                f"{kind}_shelf",
                environment=dataclasses.replace(envs.get_environment_spec(SHELF), make_task=partial(_make_task, kind)),
                agents=agents.AgentCatalog(controllers={"manual": manual}, correction=correction),
            )
        yield
