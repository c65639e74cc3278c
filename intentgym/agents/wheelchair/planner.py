"""The assistant that looks ahead over the belief."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from intentgym.agents.wheelchair import lookahead
from intentgym.agents.wheelchair.action_constraints import ConstrainedAgent
from intentgym.agents.wheelchair.unassisted import ManualAgent
from intentgym.agents.wheelchair.value_iteration import CostToGoTable
from intentgym.core import geometry
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation
from intentgym.envs.wheelchair import GoalCircle, world
from intentgym.estimators.switch_input import press_model

_EXPECTED_SLIP = 0.05
_FALLBACK_AGENT = ManualAgent(turn_deg=30, forward_m=0.5)


@pytree
class PlannerAgent(ConstrainedAgent):
    """`qmdp`, which acts as if the goal will be known after this step, plus a cost for the remaining uncertainty.

    For each action and each press that may follow, it computes the posterior belief and its scatter over directions.
    It therefore turns to where the next press discriminates between goals. The weights were tuned with
    examples/tune_planner.py, on users outside the benchmark.
    """

    world: GoalCircle
    table: CostToGoTable
    scatter_cost: float = 2.8
    """The cost, in presses, of a scatter of 1."""
    forward_gain: float = 0.45
    """A forward press confines the goal to a narrow cone, whereas a turn leaves half the plane."""
    waste_discount: float = 0.86
    """Driving also separates the goals' bearings, which offsets part of the cost of each wasted metre."""
    max_override_count: ClassVar[int] = 1

    def select_action(self, observation: Observation, allowed: Array) -> Array:
        def accumulate_goal(totals: list[Array], goal: tuple[Array, Array, Array]) -> tuple[list[Array], None]:
            *offsets_m, probability = goal
            terms = self._compute_goal_terms(*offsets_m)
            return [total + probability * term for total, term in zip(totals, terms, strict=True)], None

        goals = (*press_model.compute_goal_offsets(self.world.goals_m, observation["pose"]), observation["belief"])
        (cost, unreached_probability, *resultants), _ = lax.scan(
            accumulate_goal, [jnp.zeros(allowed.shape, goals[2].dtype)] * 8, goals
        )
        # A press's resultant has the length of its probability if all goals that fit it lie in one direction.
        left, forward, right = map(geometry.hypot, resultants[::2], resultants[1::2])
        scatter = jnp.sqrt(
            unreached_probability * jnp.maximum(unreached_probability - left - forward - right, 0) + 1e-4
        )
        cost += self.scatter_cost * scatter - self.forward_gain * forward
        # A flat belief means that no goal fits, and steering for the goals would obstruct the user.
        # With few goals a belief is often nearly flat, so the threshold is higher.
        goal_count = len(goals[2])
        is_belief_flat = goal_count * goals[2].min(0) > 0.5 + 0.8 / goal_count
        return lookahead.select_min_cost_action(
            jnp.where(is_belief_flat, lookahead.get_action_distances(_FALLBACK_AGENT.select_action(observation)), cost),
            allowed,
        )

    def _compute_goal_terms(self, ahead_m: Array, left_m: Array) -> list[Array]:
        """Return each action's cost, whether the goal is still unreached, and its direction weighted by each press."""
        next_offsets_m = lookahead.predict_goal_offsets(ahead_m, left_m)
        distance_m, _, wasted_m = lookahead.predict_action_outcomes(ahead_m, left_m)
        is_unreached = distance_m > world.GOAL_RADIUS_M
        cost = lookahead.compute_action_costs(self.table, ahead_m, left_m) - self.waste_discount * wasted_m
        cone_rad = np.radians(press_model.FORWARD_CONE_DEG).item()
        press_probabilities = press_model.compute_button_probabilities(
            geometry.compute_bearing_rad(*next_offsets_m), cone_rad, _EXPECTED_SLIP
        )
        scale = is_unreached / jnp.maximum(distance_m, world.GOAL_RADIUS_M)
        return [
            cost,
            is_unreached,
            *(
                scale * press_probability * offset_m
                for press_probability in press_probabilities
                for offset_m in next_offsets_m
            ),
        ]
