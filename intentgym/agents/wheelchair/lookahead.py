"""One-step prediction of each action's effect on a goal's distance and bearing, and the selection of an action."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from intentgym.core import batch_axes, geometry
from intentgym.envs.wheelchair import world

CostToGo = Callable[[Array, Array], Array]
"""The remaining cost of a goal that is not yet reached, from its distance in metres and absolute bearing in radians."""

MANUAL_TURN_DEG, MANUAL_ADVANCE_M = 15.0, 0.25

_TURN_RAD = np.radians(world.ACTION_TURN_DEG)
_ACTION_DISTANCES = sum(abs(x[:, None] - x) for x in (world.ACTION_TURN_DEG, world.ACTION_ADVANCE_M))

# Exact ties are common: the circle is symmetric, and every turn is free inside a goal. Left to rounding, they
# would differ between devices. Ties prefer turns near 30°, which was best for `greedy+bayes`, then the left.
_TIE_BREAK_COSTS = (1e-3 * abs(abs(_TURN_RAD) - np.pi / 6) + 1e-4 * (abs(_TURN_RAD) + (_TURN_RAD < 0))).astype(
    np.float32
)


def predict_goal_offsets(ahead_m: Array, left_m: Array) -> tuple[Array, Array]:
    """Return a goal's offsets ahead and to the left after each action, each `[44, *batch]`."""
    cos, sin = (batch_axes.append_batch_axes(function(_TURN_RAD), ahead_m) for function in (np.cos, np.sin))
    ahead, left = geometry.rotate_into_frame(ahead_m, left_m, cos, sin)
    return ahead - batch_axes.append_batch_axes(world.ACTION_ADVANCE_M, ahead_m), left


def predict_action_outcomes(ahead_m: Array, left_m: Array) -> tuple[Array, Array, Array]:
    """Return a goal's distance and absolute bearing after each action, and the wasted metres, each `[44, *batch]`."""
    next_offsets_m = predict_goal_offsets(ahead_m, left_m)
    advance_m = batch_axes.append_batch_axes(world.ACTION_ADVANCE_M, ahead_m)
    distance_m = geometry.hypot(*next_offsets_m)
    wasted_m = world.compute_wasted_m(advance_m, geometry.hypot(ahead_m, left_m), distance_m)
    return distance_m, geometry.compute_abs_bearing_rad(*next_offsets_m), wasted_m


def estimate_manual_press_count(distance_m: Array, bearing_rad: Array) -> Array:
    """Return the approximate number of presses that `manual` needs to reach a goal."""
    return (distance_m - world.GOAL_RADIUS_M) / MANUAL_ADVANCE_M + bearing_rad / np.radians(MANUAL_TURN_DEG).item()


def compute_action_costs(cost_to_go: CostToGo, ahead_m: Array, left_m: Array) -> Array:
    """Return each action's waste cost plus the cost-to-go after it, `[44, *batch]`, for one goal."""
    distance_m, bearing_rad, wasted_m = predict_action_outcomes(ahead_m, left_m)
    return world.WASTE_COST_PER_M * wasted_m + jnp.where(
        distance_m <= world.GOAL_RADIUS_M, 0, cost_to_go(distance_m, bearing_rad)
    )


def compute_expected_costs(cost_to_go: CostToGo, ahead_m: Array, left_m: Array, belief: Array) -> Array:
    """Return the mean `[44, *batch]` of `compute_action_costs` under `belief` `[goals, *batch]`."""

    # A scan over goals: XLA does not vectorise this much arithmetic inside a sum, and memory use is constant in n.
    def accumulate_goal(total: Array, goal: tuple[Array, Array, Array]) -> tuple[Array, None]:
        ahead_m, left_m, probability = goal
        return total + probability * compute_action_costs(cost_to_go, ahead_m, left_m), None

    zeros = jnp.zeros((world.N_ACTIONS, *belief.shape[1:]), belief.dtype)
    return lax.scan(accumulate_goal, zeros, (ahead_m, left_m, belief))[0]


def get_action_distances(action: Array) -> Array:
    """Return each action's distance from `action`, `[44, *batch]`. The turn dominates the advance."""
    return batch_axes.gather_from_table(_ACTION_DISTANCES, action)


def select_min_cost_action(costs: Array, allowed: Array | bool = True) -> Array:
    """Return the `allowed` action `[*batch]` that minimises `costs` `[44, *batch]`."""
    return batch_axes.argmin_first_axis(
        jnp.where(allowed, costs + batch_axes.append_batch_axes(_TIE_BREAK_COSTS, costs[0]), jnp.inf)
    )
