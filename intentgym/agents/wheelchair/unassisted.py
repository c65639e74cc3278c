"""Agents that do not infer the goal."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.agents.protocols import StatelessAgent
from intentgym.agents.wheelchair import lookahead
from intentgym.core import batch_axes, geometry
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.envs import Observation
from intentgym.envs.wheelchair import GoalCircle, action_index
from intentgym.envs.wheelchair.world import GOAL_RADIUS_M
from intentgym.estimators.switch_input.press_model import compute_goal_offsets


@pytree
class ManualAgent(StatelessAgent):
    """Maps each button to a fixed action. A turn rotates by `turn_deg` and then advances by `turn_advance_m`."""

    actions: Array

    def __init__(
        self,
        turn_deg: float = lookahead.MANUAL_TURN_DEG,
        turn_advance_m: float = 0,
        forward_m: float = lookahead.MANUAL_ADVANCE_M,
    ) -> None:
        motions = (turn_deg, turn_advance_m), (0, forward_m), (-turn_deg, turn_advance_m)
        set_frozen_fields(self, actions=np.array([action_index(*motion) for motion in motions], np.int32))

    def select_action(self, observation: Observation) -> Array:
        is_pressed = observation["press"] > 0
        return jnp.where(is_pressed[0], self.actions[0], jnp.where(is_pressed[1], self.actions[1], self.actions[2]))


@pytree
class TourAgent:
    """Ignores the user and drives from goal to goal, anticlockwise. Its state is the current goal's index.

    It is a lower bound: every assistant should cost less.
    """

    world: GoalCircle

    def init(self, key: Array) -> Array:
        return jnp.zeros(key.shape, jnp.int32)

    def act(self, state: Array, observation: Observation) -> tuple[Array, Array]:
        ahead_m, left_m = compute_goal_offsets(self.world.goals_m, observation["pose"])
        goal_count = self.world.n_goals
        tour_positions = (
            batch_axes.append_batch_axes(np.arange(goal_count, dtype=np.int32), state) - state
        ) % goal_count
        goal = batch_axes.argmin_first_axis(
            jnp.where(geometry.hypot(ahead_m, left_m) <= GOAL_RADIUS_M, goal_count, tour_positions)
        )
        costs = lookahead.compute_action_costs(
            lookahead.estimate_manual_press_count,
            batch_axes.gather_per_batch(ahead_m, goal),
            batch_axes.gather_per_batch(left_m, goal),
        )
        return goal, lookahead.select_min_cost_action(costs)
