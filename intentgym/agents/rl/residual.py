"""A policy that corrects a hand-written agent (Schaff and Walter, "Residual Policy Learning for Shared Autonomy")."""

from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces
from jax import Array

from intentgym.agents.protocols import Agent, ResidualCorrection
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation, transforms


class _ResidualState(NamedTuple):
    transform: object
    baseline: object
    suggestion: Array


@pytree
class ResidualTransform:
    """Adds the action of `baseline` to the observation as `suggestion`, and applies the action to it as a residual."""

    transform: transforms.InvertibleTransform
    baseline: Agent
    correction: ResidualCorrection

    def observation_spaces(self, task_spaces: transforms.ObservationSpaces) -> dict[str, spaces.Box]:
        shape = jax.eval_shape(lambda: self.correction.encode_action(self.correction.make_zero_action(()))).shape
        return self.transform.observation_spaces(task_spaces) | {"suggestion": spaces.Box(-1, 1, shape, np.float32)}

    def action_space(self, task_space: spaces.Space[Any]) -> spaces.Space[Any]:
        return self.correction.space

    def init(self, key: Array) -> _ResidualState:
        return _ResidualState(
            self.transform.init(key), self.baseline.init(key), self.correction.make_zero_action(key.shape)
        )

    def transform_observation(
        self, transform_state: _ResidualState, observation: Observation
    ) -> tuple[_ResidualState, Observation]:
        inner_state, transformed = self.transform.transform_observation(transform_state.transform, observation)
        baseline_state, action = self.baseline.act(transform_state.baseline, observation)
        suggestion = self.transform.invert_action(inner_state, observation, action)
        transformed = transformed | {"suggestion": self.correction.encode_action(suggestion)}
        return _ResidualState(inner_state, baseline_state, suggestion), transformed

    def act(
        self, transform_state: _ResidualState, observation: Observation, action: Array
    ) -> tuple[_ResidualState, Array]:
        corrected = self.correction.apply_residual(transform_state.suggestion, action)
        inner_state, action = self.transform.act(transform_state.transform, observation, corrected)
        return transform_state._replace(transform=inner_state), action
