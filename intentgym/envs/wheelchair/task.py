"""The goal-circle experiment of Demeester and Hüntemann (figure 5, left), as pure functions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array
from numpy.typing import ArrayLike, NDArray

from intentgym.core import batch_axes, geometry, prng, validation
from intentgym.core.batch_axes import gather_from_table
from intentgym.core.pytrees import pytree
from intentgym.envs import stateful_user
from intentgym.envs.protocols import BatchedTask, TaskInfo, TimeStep, User
from intentgym.envs.stateful_user import StatefulUser
from intentgym.envs.wheelchair import users, world
from intentgym.envs.wheelchair.itineraries import Itinerary, LegSpec, ScriptedItinerary, SeededItinerary
from intentgym.envs.wheelchair.users import SwitchUser
from intentgym.envs.wheelchair.world import GoalCircle
from intentgym.estimators.switch_input.press_model import NO_PRESS, Button, SwitchTraits

UNLISTED_INTENT = -1
"""The intention of a user whose goal is not among the robot's goals."""
_STAY_ACTION = world.action_index(turn_deg=0, advance_m=0)


class ActiveLeg(NamedTuple):
    """The leg of the itinerary that the user is on."""

    leg_index: Array
    goal: Array
    abandon_fraction: Array
    start_m: Array
    """`[2, *batch]`"""
    goal_m: Array
    """`[2, *batch]`"""


class WheelchairState(NamedTuple):
    key_data: Array
    """`[2, *batch]`"""
    traits: SwitchTraits | None
    """The traits of a `SwitchUser` in this episode."""
    position_m: Array
    """`[2, *batch]`"""
    heading: Array
    """In multiples of 7.5°, anticlockwise from +x."""
    press: Array
    """A `Button`, or `NO_PRESS` if the user gave an invalid one."""
    leg: ActiveLeg
    arrivals: Array
    step_count: Array
    terminated: Array
    user_state: Any = None
    """The state of a `StatefulUser`."""


class WheelchairInfo(TaskInfo):
    """The ground truth of one step. Each field is `[*batch]`."""

    arrived: Array
    driven_m: Array
    wasted_m: Array
    """Metres driven minus metres gained toward the true goal."""
    off_line_m: Array
    """The distance from the middle of the motion to the line from the leg's start through its goal."""


@pytree
class WheelchairTask(BatchedTask[WheelchairState]):
    """A wheelchair with three buttons starts at the centre of a circle of goals, facing +x.

    ## Actions
    One of 44: a turn (0, ±7.5, ±15, ±30, ±45 or ±90°) followed by an advance (0, 0.25, 0.5 or 1 m).

    ## Observations
    `pose` (x, y, cos, sin), and the one-hot `press` (left, forward, right) that the user made at that pose.

    ## Reward
    -1 for the press, and -4 for each metre driven but not gained toward the true goal.

    ## Endings
    The itinerary's last arrival, which is a stop within 0.35 m of the goal.

    ## Users with state
    An `envs.User` returns a `Button`. It observes `pose` `[4]`, its goal's position `goal_m` `[2]` and `bearing_rad`
    (positive to the left), `last_command` (`NO_PRESS` at first), and the robot's response to that: the index
    `last_action`, with its `last_turn_deg` and `last_advance_m` (no motion at first).
    """

    world: GoalCircle
    user: SwitchUser | StatefulUser
    itinerary: Itinerary
    all_goals_m: NDArray[np.float32]
    """`[2, n_goals + n_unlisted]`: the robot's goals, followed by those that only the user knows."""

    @property
    def observation_spaces(self) -> dict[str, spaces.Box]:
        max_position_m = np.finfo(np.float32).max  # the floor has no walls
        max_pose = np.array([max_position_m, max_position_m, 1, 1], np.float32)
        return {"pose": spaces.Box(-max_pose, max_pose), "press": spaces.Box(0, 1, (len(Button),), np.float32)}

    @property
    def action_space(self) -> spaces.Discrete[Any]:
        return spaces.Discrete(world.N_ACTIONS)

    def reset(self, key: Array) -> tuple[WheelchairState, TimeStep[WheelchairInfo]]:
        key_data = prng.get_key_data(key)
        zero, origin_m = jnp.zeros(key_data.shape[1:], jnp.int32), jnp.zeros(key_data.shape, jnp.float32)
        leg = self._start_leg(key_data, zero, zero, origin_m)
        false, zero_m = zero > 0, origin_m[0]
        state = WheelchairState(key_data, None, origin_m, zero, zero + NO_PRESS, leg, zero, zero, false)
        if isinstance(self.user, StatefulUser):
            state = state._replace(user_state=self.user.init(key_data))
        else:
            state = state._replace(traits=self.user.sample_traits(key_data))
        user_state, press = self._step_user(state, _STAY_ACTION)
        state = state._replace(user_state=user_state, press=press)
        info = WheelchairInfo(
            intent=self._get_intent(state),
            intent_changed=false,
            sudden_change=false,
            arrived=false,
            driven_m=zero_m,
            wasted_m=zero_m,
            off_line_m=zero_m,
        )
        return state, self._make_timestep(state, zero_m, info)

    def step(self, state: WheelchairState, action: Array) -> tuple[WheelchairState, TimeStep[WheelchairInfo]]:
        is_active = ~state.terminated
        advance_m = is_active * gather_from_table(world.ACTION_ADVANCE_M, action)
        heading_increment = is_active * gather_from_table(world.ACTION_HEADING_INCREMENTS, action)
        heading = (state.heading + heading_increment) % world.N_HEADINGS
        position_m = state.position_m + advance_m * gather_from_table(world.HEADING_VECTORS, heading)

        leg, goal_m = state.leg, state.leg.goal_m
        line_m, remaining_m = goal_m - leg.start_m, geometry.hypot(*(goal_m - position_m))
        length_m = geometry.hypot(*line_m)
        wasted_m = world.compute_wasted_m(advance_m, geometry.hypot(*(goal_m - state.position_m)), remaining_m)
        wasted_m = jnp.clip(wasted_m, 0, 2 * advance_m)  # its exact range, which rounding can exceed
        _, cross_product_m2 = geometry.rotate_into_frame(*((state.position_m + position_m) / 2 - leg.start_m), *line_m)
        off_line_m = is_active * jnp.abs(cross_product_m2) / jnp.maximum(length_m, 1e-6)

        # A user who is at their goal has arrived, even if they were about to abandon it.
        arrived = is_active & (remaining_m <= world.GOAL_RADIUS_M)
        abandoned = is_active & ~arrived & (remaining_m <= leg.abandon_fraction * length_m)
        arrivals = state.arrivals + arrived
        terminated = state.terminated | (arrived & self.itinerary.is_final_arrival(leg.leg_index, arrivals))
        intent_changed = (arrived | abandoned) & ~terminated
        next_leg = self._start_leg(state.key_data, leg.leg_index + 1, leg.goal, position_m)

        state = state._replace(
            position_m=position_m,
            heading=heading,
            leg=batch_axes.select_per_batch(intent_changed, next_leg, leg),
            arrivals=arrivals,
            step_count=state.step_count + is_active,
            terminated=terminated,
        )
        user_state, press = batch_axes.select_per_batch(
            is_active, self._step_user(state, action), (state.user_state, state.press)
        )
        state = state._replace(user_state=user_state, press=press)
        reward = jnp.where(is_active, -1 - world.WASTE_COST_PER_M * wasted_m, 0)
        reward = jnp.where(press == NO_PRESS, jnp.nan, reward)  # an invalid user must not get a plausible score
        info = WheelchairInfo(
            intent=self._get_intent(state),
            intent_changed=intent_changed,
            sudden_change=abandoned,
            arrived=arrived,
            driven_m=advance_m,
            wasted_m=wasted_m,
            off_line_m=off_line_m,
        )
        return state, self._make_timestep(state, reward, info)

    def _start_leg(self, key_data: Array, leg_index: Array, previous_goal: Array, start_m: Array) -> ActiveLeg:
        goal, abandon_fraction = self.itinerary.get_leg(self.world, key_data, leg_index, previous_goal)
        return ActiveLeg(leg_index, goal, abandon_fraction, start_m, gather_from_table(self.all_goals_m, goal))

    def _step_user(self, state: WheelchairState, last_action: Array | int) -> tuple[Any, Array]:
        """Return the user's next state and press. `state` has the new pose, and still the previous press."""
        offset_m = state.leg.goal_m - state.position_m
        bearing_rad = geometry.compute_bearing_rad(
            *geometry.rotate_into_frame(*offset_m, *gather_from_table(world.HEADING_VECTORS, state.heading))
        )
        if not isinstance(self.user, StatefulUser):
            assert state.traits is not None
            uniform, _ = prng.sample_uniform_pair(state.key_data, prng.RandomStream.USER_NOISE, state.step_count)
            return None, self.user.sample_press(state.traits, bearing_rad, state.press, uniform)
        last_action = jnp.clip(jnp.full_like(state.press, last_action), 0, world.N_ACTIONS - 1)
        observation = {
            "pose": _get_pose(state),
            "goal_m": state.leg.goal_m,
            "bearing_rad": bearing_rad,
            "last_command": state.press,
            "last_action": last_action,
            "last_turn_deg": gather_from_table(world.ACTION_TURN_DEG, last_action),
            "last_advance_m": gather_from_table(world.ACTION_ADVANCE_M, last_action),
        }
        user_state, press, is_valid = self.user.act(state.user_state, observation, spaces.Discrete(len(Button)))
        return user_state, jnp.where(is_valid, press, NO_PRESS)

    def _get_intent(self, state: WheelchairState) -> Array:
        return jnp.where(state.leg.goal < self.world.n_goals, state.leg.goal, UNLISTED_INTENT)

    def _make_timestep(self, state: WheelchairState, reward: Array, info: WheelchairInfo) -> TimeStep[WheelchairInfo]:
        pose = _get_pose(state)
        press = (batch_axes.append_batch_axes(np.arange(len(Button)), state.press) == state.press).astype(jnp.float32)
        timestep = TimeStep({"pose": pose, "press": press}, reward, state.terminated, info)
        if isinstance(self.user, StatefulUser):
            return stateful_user.flag_invalid_command(timestep, state.press != NO_PRESS)
        return timestep


def make_wheelchair_task(
    user: SwitchUser | User,
    n_goals: int = 24,
    radius_m: float = 3.0,
    arrivals: int | None = None,
    abandon_rate: float | None = None,
    itinerary: Sequence[LegSpec] | None = None,
    unlisted_m: ArrayLike | None = None,
) -> WheelchairTask:
    """Return the task. Without a scripted `itinerary`, `arrivals` defaults to 10 and `abandon_rate` to 0.3."""
    circle, task_user = GoalCircle(n_goals, radius_m), _adapt_user(user)
    if itinerary is None:
        if unlisted_m is not None:
            raise ValueError("Only a scripted itinerary can lead to the goals in unlisted_m, but itinerary is None.")
        seeded = SeededItinerary(10 if arrivals is None else arrivals, 0.3 if abandon_rate is None else abandon_rate)
        return WheelchairTask(circle, task_user, seeded, circle.goals_m)
    if arrivals is not None or abandon_rate is not None:
        raise ValueError(
            "A scripted itinerary determines the arrivals and the abandoned legs, so omit arrivals and abandon_rate. "
            f"Got arrivals={arrivals!r} and abandon_rate={abandon_rate!r}."
        )
    unlisted_goals_m = validation.validate_numbers(
        "Each number of unlisted_m", np.zeros((0, 2)) if unlisted_m is None else unlisted_m, -100, 100
    )
    if unlisted_goals_m.ndim != 2 or unlisted_goals_m.shape[1] != 2:
        raise ValueError(f"unlisted_m must be a list of positions (x, y), got {unlisted_m!r}.")
    all_goals_m = np.concatenate([circle.goals_m, unlisted_goals_m.T], axis=1)
    return WheelchairTask(circle, task_user, ScriptedItinerary(itinerary, all_goals_m.shape[1]), all_goals_m)


def _adapt_user(user: Any) -> SwitchUser | StatefulUser:
    if stateful_user.is_stateful_user(user):
        return stateful_user.vectorize_user(user)
    if not isinstance(user, SwitchUser):
        raise ValueError(
            f"user must be a SwitchUser, an object with init and act, or one of {', '.join(users.USERS)}. Got {user!r}."
        )
    return user


def _get_pose(state: WheelchairState) -> Array:
    """Return (x, y, cos, sin) `[4, *batch]`."""
    return jnp.concatenate([state.position_m, gather_from_table(world.HEADING_VECTORS, state.heading)])
