"""The wheelchair's robot frame and reward shaping, for reinforcement learning."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array, lax
from numpy.typing import NDArray

from intentgym.core import batch_axes, geometry
from intentgym.core.pytrees import pytree
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.envs import transforms
from intentgym.envs.protocols import Observation, TimeStep
from intentgym.envs.wheelchair import world
from intentgym.envs.wheelchair.task import WheelchairInfo
from intentgym.envs.wheelchair.world import GoalCircle
from intentgym.estimators.switch_input.press_model import Button, compute_goal_offsets

BEARINGS_DEG = np.array([-180, -90, -45, -30, -15, -7.5, 0, 7.5, 15, 30, 45, 65, 90, 135, 180], np.float32)
"""The angles of the turn actions, and more on the left, where the likely goals are after a turn is pressed."""
DISTANCES_M = np.array([0.4, 0.8, 1.3, 2.5, 6], np.float32)
_MIRRORED_ACTIONS = np.arange(world.N_ACTIONS, dtype=np.int32).reshape(len(world.TURNS_DEG), -1)[::-1].ravel()
_CENTRE_SCALE_M = 3.0
_BONUS_PER_M, _BONUS_PER_ARRIVAL = 1.5, 4.0


@pytree
class WheelchairFrameTransform:
    """The wheelchair's frame, mirrored after a right press, so that every pressed turn is to the left.

    `forward` is 1 after a forward press, `centre` is the position of the circle's centre, and `belief` is the
    square root of the probability at each of `BEARINGS_DEG` and `DISTANCES_M`, whatever the number of goals.
    """

    world: GoalCircle

    def observation_spaces(self, task_spaces: transforms.ObservationSpaces) -> dict[str, spaces.Box]:
        belief = {"belief": (len(DISTANCES_M), len(BEARINGS_DEG))} if "belief" in task_spaces else {}
        return (
            transforms.make_unit_spaces(forward=(1,))
            | transforms.make_box_spaces(centre=(2,))
            | transforms.make_unit_spaces(**belief)
        )

    def action_space(self, task_space: spaces.Space[Any]) -> spaces.Space[Any]:
        return task_space

    def init(self, key: Array) -> None:
        return None

    def transform_observation(self, transform_state: None, observation: Observation) -> tuple[None, Observation]:
        pose, press = observation["pose"], observation["press"]
        mirror_sign = 1 - 2 * press[Button.RIGHT]
        ahead_m, left_m = geometry.rotate_into_frame(-pose[0], -pose[1], pose[2], pose[3])
        centre = jnp.clip(
            jnp.stack([ahead_m, mirror_sign * left_m]) / _CENTRE_SCALE_M,
            -transforms.OBSERVATION_BOUND,
            transforms.OBSERVATION_BOUND,
        )
        transformed = {"forward": press[Button.FORWARD][None], "centre": centre}
        if "belief" in observation:
            ahead_m, left_m = compute_goal_offsets(self.world.goals_m, pose)
            polar_belief = _interpolate_belief(ahead_m, mirror_sign * left_m, observation["belief"])
            transformed["belief"] = jnp.sqrt(jnp.minimum(polar_belief, 1))
        return None, transformed

    def act(self, transform_state: None, observation: Observation, action: Array) -> tuple[None, Array]:
        return None, self.invert_action(transform_state, observation, action)

    def invert_action(self, transform_state: None, observation: Observation, action: Array) -> Array:
        return jnp.where(
            observation["press"][Button.RIGHT] > 0, batch_axes.gather_from_table(_MIRRORED_ACTIONS, action), action
        )


def _interpolate_belief(ahead_m: Array, left_m: Array, belief: Array) -> Array:
    """Distribute `belief` `[n_goals, *batch]` over the polar grid `[DISTANCES_M, BEARINGS_DEG, *batch]`."""

    def add_goal(grid: Array, goal: tuple[Array, Array, Array]) -> tuple[Array, None]:
        bearing_rad, distance_m, probability = goal
        bearing_weights = prevent_fusion(probability * _compute_knot_weights(np.radians(BEARINGS_DEG), bearing_rad))
        return grid + prevent_fusion(_compute_knot_weights(DISTANCES_M, distance_m))[:, None] * bearing_weights, None

    goals = geometry.compute_bearing_rad(ahead_m, left_m), geometry.hypot(ahead_m, left_m), belief
    return lax.scan(add_goal, jnp.zeros((len(DISTANCES_M), len(BEARINGS_DEG), *belief.shape[1:]), "float32"), goals)[0]


def _compute_knot_weights(knots: NDArray[np.float32], value: Array) -> Array:
    """Return the linear interpolation weights `[len(knots), *batch]`. Beyond either end, that end has weight 1."""
    slopes = 1 / np.diff(knots)
    rising, falling = (batch_axes.append_batch_axes(np.pad(slopes, padding), value) for padding in ((1, 0), (0, 1)))
    offset = value - batch_axes.append_batch_axes(knots, value)
    return jnp.maximum(1 + jnp.minimum(offset * rising, -offset * falling), 0)


def compute_progress_reward(previous_timestep: TimeStep[WheelchairInfo], timestep: TimeStep[WheelchairInfo]) -> Array:
    """Return a bonus that about offsets the cost of a goal. Without it, standing still is optimal under discounting."""
    info = timestep.info
    return _BONUS_PER_M * (info["driven_m"] - info["wasted_m"]) + _BONUS_PER_ARRIVAL * info["arrived"]
