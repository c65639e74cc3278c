"""The assistant that knows the goal."""

from jax import Array

from intentgym.agents.protocols import Oracle
from intentgym.agents.wheelchair import lookahead
from intentgym.agents.wheelchair.value_iteration import CostToGoTable
from intentgym.core import batch_axes
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation
from intentgym.envs.wheelchair import GoalCircle
from intentgym.estimators.switch_input.press_model import compute_goal_offsets


@pytree
class GoalOracle(Oracle):
    """Follows the minimum-cost path to the true goal, and ignores the presses."""

    world: GoalCircle
    table: CostToGoTable

    def act(self, state: None, observation: Observation, intent: Array) -> tuple[None, Array]:
        ahead_m, left_m = (
            batch_axes.gather_per_batch(x, intent)
            for x in compute_goal_offsets(self.world.goals_m, observation["pose"])
        )
        return None, lookahead.select_min_cost_action(lookahead.compute_action_costs(self.table, ahead_m, left_m))
