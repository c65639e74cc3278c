"""Assistants that commit to one goal."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.agents.wheelchair import lookahead
from intentgym.agents.wheelchair.action_constraints import ConstrainedAgent
from intentgym.core import batch_axes, geometry
from intentgym.core.pytrees import pytree
from intentgym.envs import Observation
from intentgym.envs.wheelchair import GoalCircle, world
from intentgym.estimators.switch_input.press_model import SwitchModel, compute_goal_offsets

_TIE_RATIO = 0.999
"""Goals with this fraction of the highest weight count as equally likely."""


def select_action_for_best_goal(
    goals_m: Array | np.ndarray, observation: Observation, allowed: Array, weights: Array
) -> Array:
    """Return the best `allowed` action for the goal with the highest of `weights` `[goals, *batch]`.

    A press fits many goals equally well. Of those, this selects the one nearest to straight ahead, or after a
    turn to 45° on that side. Aiming wider makes `ml` orbit its goal far more often.
    """
    press = observation["press"]
    ahead_m, left_m = compute_goal_offsets(goals_m, observation["pose"])
    alignment = (ahead_m + (press[0] - press[2]) * left_m) / (geometry.hypot(ahead_m, left_m) + 1e-6)
    # This breaks ties between mirror-image goals.
    tie_break = 1e-5 * batch_axes.append_batch_axes(np.arange(len(weights), dtype=np.float32), press[0])
    goal = batch_axes.argmin_first_axis(
        jnp.where(weights >= _TIE_RATIO * weights.max(0), tie_break - alignment, jnp.inf)
    )
    costs = lookahead.compute_action_costs(
        lookahead.estimate_manual_press_count,
        batch_axes.gather_per_batch(ahead_m, goal),
        batch_axes.gather_per_batch(left_m, goal),
    )
    return lookahead.select_min_cost_action(costs, allowed)


@pytree
class MaximumLikelihoodAgent(ConstrainedAgent):
    """Drives to the goal with the highest likelihood of the last press."""

    model: SwitchModel

    def select_action(self, observation: Observation, allowed: Array) -> Array:
        return select_action_for_best_goal(self.model.goals_m, observation, allowed, jnp.exp(self.model(observation)))


@pytree
class MaximumPosteriorAgent(ConstrainedAgent):
    """Drives to the most probable goal under the belief."""

    world: GoalCircle

    def select_action(self, observation: Observation, allowed: Array) -> Array:
        return select_action_for_best_goal(self.world.goals_m, observation, allowed, observation["belief"])


@pytree
class BlendingAgent(ConstrainedAgent):
    """Policy blending (Dragan and Srinivasa), with Jain and Argall's confidence.

    The motion of `manual` and that of `map` are mixed by the gap between the two highest probabilities,
    and the nearest action that is allowed is taken.
    """

    world: GoalCircle

    def select_action(self, observation: Observation, allowed: Array) -> Array:
        belief, press = observation["belief"], observation["press"]
        goal_indices = batch_axes.append_batch_axes(np.arange(len(belief)), belief[0])
        is_best_goal = goal_indices == batch_axes.argmin_first_axis(-belief)
        confidence = belief.max(0) - jnp.where(is_best_goal, 0, belief).max(0)
        assisted_action = select_action_for_best_goal(self.world.goals_m, observation, allowed, belief)

        def compute_errors(motions: np.ndarray, manual_motion: Array) -> Array:
            blended = (1 - confidence) * manual_motion + confidence * batch_axes.gather_from_table(
                motions, assisted_action
            )
            return jnp.abs(batch_axes.append_batch_axes(motions, blended) - blended)

        # Actions are every pair of a turn and an advance, so the minimum sum minimises both errors.
        turn_errors = compute_errors(world.ACTION_TURN_DEG, (press[0] - press[2]) * lookahead.MANUAL_TURN_DEG)
        advance_errors = compute_errors(world.ACTION_ADVANCE_M, press[1] * lookahead.MANUAL_ADVANCE_M)
        return batch_axes.argmin_first_axis(jnp.where(allowed, turn_errors + advance_errors, jnp.inf))
