"""Action constraints that keep the user in control: holding a button moves the chair in that direction."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from intentgym.agents.wheelchair import lookahead
from intentgym.core import batch_axes
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation, transforms
from intentgym.envs.wheelchair import world
from intentgym.estimators.switch_input.press_model import Button

MAX_VEER_DEG = 45.0
"""While forward is held, the chair advances within this angle of the heading that it had at the first press."""
_AGREES_WITH_BUTTON = np.stack([world.ACTION_TURN_DEG > 0, world.ACTION_ADVANCE_M > 0, world.ACTION_TURN_DEG < 0])


class ButtonHoldState(NamedTuple):
    """The current run of consecutive presses of one button."""

    press: Array
    veer_deg: Array
    override_count: Array

    def match_press(self, press: Array) -> tuple[Array, Array, Array]:
        """Return whether `press` continues the run, and the veer and override count of the run it belongs to."""
        is_held = batch_axes.sum_first_axis(press * self.press) > 0
        return is_held, is_held * self.veer_deg, is_held * self.override_count


class ConstrainedAgent(ABC):
    """An assistant that chooses among the actions that agree with the press: left turns left, and forward advances."""

    max_override_count: ClassVar[int] = 0
    """The number of presses in one run that the agent may treat as slips and override."""

    def init(self, key: Array) -> ButtonHoldState:
        no_press = jnp.zeros((len(Button), *key.shape), jnp.float32)
        return ButtonHoldState(no_press, no_press[0], jnp.zeros(key.shape, jnp.int32))

    def act(self, state: ButtonHoldState, observation: Observation) -> tuple[ButtonHoldState, Array]:
        press = observation["press"]
        is_held, veer_deg, override_count = state.match_press(press)
        next_veers_deg = press[Button.FORWARD] * (
            veer_deg + batch_axes.append_batch_axes(world.ACTION_TURN_DEG, is_held)
        )
        agrees = sum(
            is_pressed * batch_axes.append_batch_axes(actions, is_pressed)
            for is_pressed, actions in zip(press, _AGREES_WITH_BUTTON, strict=True)
        )
        is_compliant = (agrees > 0) & (abs(next_veers_deg) <= MAX_VEER_DEG)
        # Beyond this veer, no single turn returns the chair to within MAX_VEER_DEG.
        may_override = (override_count < self.max_override_count) & (
            abs(next_veers_deg) <= MAX_VEER_DEG + world.TURNS_DEG.max()
        )
        action = self.select_action(observation, is_compliant | may_override)
        return ButtonHoldState(
            press,
            batch_axes.gather_per_batch(next_veers_deg, action),
            override_count + ~batch_axes.gather_per_batch(is_compliant, action),
        ), action

    @abstractmethod
    def select_action(self, observation: Observation, allowed: Array) -> Array:
        """Return an action `[*batch]` from the mask `allowed` `[44, *batch]`."""


class _NearestActionAgent(ConstrainedAgent):
    max_override_count: ClassVar[int] = 1

    def select_action(self, observation: Observation, allowed: Array) -> Array:
        return lookahead.select_min_cost_action(lookahead.get_action_distances(observation["proposed_action"]), allowed)


@pytree
class ActionConstraintSafeguard:
    """A transform that replaces a policy's action by the nearest allowed one, with one override in each run.

    The policy also observes `hold`: whether the press repeats the last one, the veer, and the run's override count.
    """

    transform: transforms.TaskTransform

    def observation_spaces(self, task_spaces: transforms.ObservationSpaces) -> dict[str, spaces.Box]:
        return self.transform.observation_spaces(task_spaces) | transforms.make_box_spaces(hold=(3,))

    def action_space(self, task_space: spaces.Space[Any]) -> spaces.Space[Any]:
        return self.transform.action_space(task_space)

    def init(self, key: Array) -> tuple[Any, ButtonHoldState]:
        return self.transform.init(key), _NearestActionAgent().init(key)

    def transform_observation(
        self, transform_state: tuple[Any, ButtonHoldState], observation: Observation
    ) -> tuple[tuple[Any, ButtonHoldState], Observation]:
        inner_state, fields = self.transform.transform_observation(transform_state[0], observation)
        is_held, veer_deg, override_count = transform_state[1].match_press(observation["press"])
        hold = jnp.stack([is_held, veer_deg / MAX_VEER_DEG, override_count], dtype="float32")
        return (inner_state, transform_state[1]), fields | {"hold": hold}

    def act(
        self, transform_state: tuple[Any, ButtonHoldState], observation: Observation, action: Array
    ) -> tuple[tuple[Any, ButtonHoldState], Array]:
        inner_state, proposed_action = self.transform.act(transform_state[0], observation, action)
        hold, action = _NearestActionAgent().act(
            transform_state[1], {"press": observation["press"], "proposed_action": proposed_action}
        )
        return (inner_state, hold), action
