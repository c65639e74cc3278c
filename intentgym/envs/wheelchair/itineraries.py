"""The goals that a user pursues, leg by leg. Their order doesn't depend on how the wheelchair is driven."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from intentgym.core import prng, validation
from intentgym.core.batch_axes import gather_from_table
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.envs.wheelchair.world import GoalCircle

LegSpec = int | tuple[int, float]
"""A leg of a scripted itinerary: a goal to reach, or (goal, abandon fraction)."""
_ABANDON_FRACTION_BOUNDS = 0.3, 0.7


class Leg(NamedTuple):
    goal: Array
    abandon_fraction: Array
    """The fraction of the leg's length that remains when the user abandons this goal. 0 if they complete the leg."""


class Itinerary(Protocol):
    def is_final_arrival(self, index: Array, arrivals: Array) -> Array:
        """Return whether the episode ends on arrival at the goal of leg `index`. `arrivals` includes that arrival."""

    def get_leg(self, world: GoalCircle, key_data: Array, index: Array, previous_goal: Array) -> Leg:
        """Return leg `index`, counted from 0, which follows `previous_goal`."""


@pytree
class SeededItinerary:
    """Samples each goal uniformly from those whose arrival region doesn't overlap the previous goal's."""

    arrivals: int
    """The number of arrivals that ends the episode."""
    abandon_rate: float
    """The probability that a leg has an abandon fraction."""

    def __post_init__(self) -> None:
        set_frozen_fields(
            self,
            arrivals=np.int32(validation.validate_integer("arrivals", self.arrivals, 1, 1_000_000)),
            abandon_rate=validation.validate_number("abandon_rate", self.abandon_rate, 0, 0.99),
        )

    def is_final_arrival(self, index: Array, arrivals: Array) -> Array:
        return arrivals >= self.arrivals

    def get_leg(self, world: GoalCircle, key_data: Array, index: Array, previous_goal: Array) -> Leg:
        goal_uniform, abandon_uniform = prng.sample_uniform_pair(key_data, prng.RandomStream.ITINERARY, index)
        n_goals, is_first = world.n_goals, index == 0
        candidate_count = jnp.where(is_first, n_goals, n_goals - 1 - 2 * world.overlap_count)
        candidate = jnp.minimum((goal_uniform * candidate_count).astype(jnp.int32), candidate_count - 1)
        goal = jnp.where(is_first, 0, previous_goal + 1 + world.overlap_count) + candidate
        return Leg(
            jnp.where(goal >= n_goals, goal - n_goals, goal),
            prng.sample_zero_inflated(self.abandon_rate, _ABANDON_FRACTION_BOUNDS, abandon_uniform),
        )


@pytree
class ScriptedItinerary:
    """Follows a fixed list of legs."""

    goals: NDArray[np.int32]
    abandon_fractions: NDArray[np.floating]

    def __init__(self, legs: Sequence[Any], n_goals: int) -> None:
        if isinstance(legs, str) or not isinstance(legs, Sequence | np.ndarray) or len(legs) == 0:
            raise ValueError(f"itinerary must be a list of legs, such as [3, (17, 0.5), 8], got {legs!r}.")
        goals: list[int] = []
        fractions = []
        for index, leg in enumerate(legs):
            goal, fraction = leg if np.shape(leg) == (2,) else (leg, 0)
            goals.append(validation.validate_integer(f"The goal of itinerary[{index}]", goal, 0, n_goals - 1))
            fractions.append(validation.validate_number(f"The abandon fraction of itinerary[{index}]", fraction, 0, 1))
            if index and goals[-1] == goals[-2]:
                raise ValueError(f"itinerary[{index}] repeats goal {goal}. Consecutive legs must have different goals.")
        if fractions[-1]:
            raise ValueError(
                f"itinerary[{len(legs) - 1}] must be a goal index without an abandon fraction, because the last goal "
                f"ends the episode; got {legs[-1]!r}."
            )
        set_frozen_fields(self, goals=np.array(goals, np.int32), abandon_fractions=np.array(fractions))

    def is_final_arrival(self, index: Array, arrivals: Array) -> Array:
        return index >= len(self.goals) - 1

    def get_leg(self, world: GoalCircle, key_data: Array, index: Array, previous_goal: Array) -> Leg:
        return Leg(gather_from_table(self.goals, index), gather_from_table(self.abandon_fractions, index))
