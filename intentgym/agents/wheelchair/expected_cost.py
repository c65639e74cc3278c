"""Assistants that minimise the expected cost under the belief."""

from jax import Array

from intentgym.agents.wheelchair import lookahead
from intentgym.agents.wheelchair.action_constraints import ConstrainedAgent
from intentgym.agents.wheelchair.value_iteration import CostToGoTable
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation
from intentgym.envs.wheelchair import GoalCircle
from intentgym.estimators.switch_input.press_model import compute_goal_offsets


def _minimize_expected_cost(
    world: GoalCircle, observation: Observation, allowed: Array, cost_to_go: lookahead.CostToGo
) -> Array:
    offsets_m = compute_goal_offsets(world.goals_m, observation["pose"])
    return lookahead.select_min_cost_action(
        lookahead.compute_expected_costs(cost_to_go, *offsets_m, observation["belief"]), allowed
    )


@pytree
class GreedyAgent(ConstrainedAgent):
    """Our reconstruction of the paper's greedy POMDP: the minimum expected cost after one action."""

    world: GoalCircle

    def select_action(self, observation: Observation, allowed: Array) -> Array:
        return _minimize_expected_cost(self.world, observation, allowed, lookahead.estimate_manual_press_count)


@pytree
class QMDPAgent(ConstrainedAgent):
    """Hindsight optimisation (Javdani et al.): acts as if the goal will be known after this step."""

    world: GoalCircle
    table: CostToGoTable

    def select_action(self, observation: Observation, allowed: Array) -> Array:
        return _minimize_expected_cost(self.world, observation, allowed, self.table)
