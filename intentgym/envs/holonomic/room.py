"""A room with doors, corridors and pillars, similar to Tahboub's figure 10. The seed sets the layout and the route.

    +-----------------------+-----------------------+
    |  4                    |    7               6  |
    |                  3         8   ----------     |
    |        o              |                    11 |
    | 5                     |              o        |
    |     ----------   2         9                  |
    | 0                1    |                   10  |
    +-----------------------+-----------------------+

The numbers are waypoint indices. The east half is the west half rotated by 180°, with independently sampled sizes.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from intentgym.core import batch_axes, geometry, prng
from intentgym.core.prng import RandomStream
from intentgym.core.pytrees import pytree
from intentgym.envs.holonomic import scenes
from intentgym.envs.holonomic.objects import SceneObjects, is_path_clear, make_scene_objects
from intentgym.envs.holonomic.routes import Route

WIDTH_M, DEPTH_M, DOOR_M, CORRIDOR_M = 12.0, 8.0, 1.2, 1.5
LEG_COUNT = 7
_PILLAR_RADIUS_M = 0.3
_DOOR_APPROACH_M = 1.1
_PAUSE_PROBABILITY, _PAUSE_RANGE_S = 0.25, (1.0, 3.0)
_DROP_PROBABILITY, _DROP_AT_RANGE = 0.25, (0.3, 0.7)

_DETOUR_CLEARANCE_M, _MAX_DETOUR_COSINE = 0.15, 0.7
"""After a dropped leg, the user turns by 45° or more to a waypoint whose path has this clearance, or else returns."""

_WAYPOINTS_PER_HALF, _WAYPOINT_COUNT = 6, 12
_WEST_LEGS = (0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (5, 0), (5, 2), (2, 9)
_SUCCESSOR_COUNT = 12
"""Each list of successors is repeated to this length, which is a multiple of every list's length."""

type _Point = tuple[float | Array, float | Array]


class _WalkState(NamedTuple):
    start_index: Array
    goal_index: Array
    start_m: Array
    follows_drop: Array


def _build_successor_table() -> NDArray[np.int32]:
    """Return the waypoints that may follow each leg, as a flattened table `[start, goal, successors]`."""
    east_legs = [tuple((index + _WAYPOINTS_PER_HALF) % _WAYPOINT_COUNT for index in leg) for leg in _WEST_LEGS]
    legs = [*_WEST_LEGS, *east_legs]
    legs += [leg[::-1] for leg in legs]
    rows = [
        np.resize([b for a, b in legs if a == goal and b != start], _SUCCESSOR_COUNT)
        for start, goal in np.ndindex(_WAYPOINT_COUNT, _WAYPOINT_COUNT)
    ]
    return np.ravel(rows).astype(np.int32)


@pytree
class Room:
    """A room of 12 m by 8 m, halved by a wall with two doors. Each half has a corridor and a pillar."""

    n_objects: ClassVar[int] = 11
    range_m: ClassVar[float] = scenes.DEFAULT_SENSOR_RANGE_M

    def sample_episode(self, key_data: Array) -> tuple[SceneObjects, Route]:
        uniforms = iter(prng.sample_uniforms(key_data, RandomStream.SCENE, 0, 11))

        def sample_between(low: float, high: float) -> Array:
            return low + (high - low) * next(uniforms)

        def sample_half(width_m: Array, near_door_y: Array, far_door_y: Array) -> list[list[_Point]]:
            """Return the waypoints, the ends of the corridor's wall, and the pillar's centre."""
            midline_m, approach_x = CORRIDOR_M / 2, width_m - _DOOR_APPROACH_M
            waypoints: list[_Point] = [(midline_m, midline_m), (approach_x, midline_m)]
            waypoints += [(approach_x, near_door_y), (approach_x, far_door_y)]
            waypoints += [(sample_between(0.8, 1.8), 7.1), (midline_m, sample_between(3.2, 4.2))]
            corridor: list[_Point] = [(CORRIDOR_M, CORRIDOR_M), (approach_x - 0.9, CORRIDOR_M)]
            return [waypoints, corridor, [(sample_between(2.2, 2.7), sample_between(4.6, 5.1))]]

        divider_x = sample_between(5.6, 6.4)
        south_y, north_y = sample_between(2.4, 2.9), DEPTH_M - sample_between(2.4, 2.9)
        west = sample_half(divider_x, south_y, north_y)
        rotated_east = sample_half(WIDTH_M - divider_x, DEPTH_M - north_y, DEPTH_M - south_y)
        east = [[(WIDTH_M - x, DEPTH_M - y) for x, y in points] for points in rotated_east]

        corners, jamb_m = [(0, 0), (WIDTH_M, 0), (WIDTH_M, DEPTH_M), (0, DEPTH_M)], DOOR_M / 2
        divider_spans = (0, south_y - jamb_m), (south_y + jamb_m, north_y - jamb_m), (north_y + jamb_m, DEPTH_M)
        walls: list[tuple[float | Array, ...]] = [(*corners[i - 1], *corners[i]) for i in range(4)]
        walls += [(divider_x, start_y, divider_x, end_y) for start_y, end_y in divider_spans]
        walls += [(*half[1][0], *half[1][1]) for half in (west, east)]
        pillars = [(*half[2][0], _PILLAR_RADIUS_M) for half in (west, east)]

        def stack_columns(rows: Sequence[Sequence[float | Array]]) -> Array:
            return jnp.stack([jnp.stack([x + 0 * divider_x for x in column]) for column in zip(*rows, strict=True)])

        objects = make_scene_objects(stack_columns(walls), stack_columns(pillars))
        return objects, _sample_route(objects, stack_columns(west[0] + east[0]), key_data)


def _sample_route(objects: SceneObjects, waypoints_m: Array, key_data: Array) -> Route:
    """Sample a random walk over `waypoints_m` `[2, waypoints, *batch]` that reverses only after a dropped leg."""
    uniforms = prng.sample_uniforms(key_data, RandomStream.ITINERARY, 0, 3 * LEG_COUNT + 2)
    first_index = _sample_index(_WAYPOINT_COUNT, uniforms[-1])

    def get_waypoint_m(index: Array) -> Array:
        return jnp.stack([batch_axes.gather_per_batch(axis, index) for axis in waypoints_m])

    def sample_successor(start_index: Array, goal_index: Array, uniform: Array) -> Array:
        row = start_index * _WAYPOINT_COUNT + goal_index
        return batch_axes.gather_from_table(
            _build_successor_table(), row * _SUCCESSOR_COUNT + _sample_index(_SUCCESSOR_COUNT, uniform)
        )

    def sample_detour(state: _WalkState, drop_m: Array, leg_m: Array, uniform: Array) -> Array:
        index = state.goal_index - state.goal_index % _WAYPOINTS_PER_HALF + _sample_index(_WAYPOINTS_PER_HALF, uniform)
        detour_m = get_waypoint_m(index) - drop_m
        is_turn = geometry.dot(detour_m, leg_m) < _MAX_DETOUR_COSINE * geometry.hypot(*detour_m) * geometry.hypot(
            *leg_m
        )
        is_clear = is_path_clear(objects, drop_m, detour_m, _DETOUR_CLEARANCE_M)
        return jnp.where(is_turn & is_clear, index, state.start_index)

    def sample_leg(state: _WalkState, inputs: tuple[Array, Array]) -> tuple[_WalkState, tuple[Array, Array, Array]]:
        is_last, (goal_uniform, drop_uniform, pause_uniform) = inputs
        drop_at = prng.sample_zero_inflated(_DROP_PROBABILITY, _DROP_AT_RANGE, drop_uniform)
        drop_at = jnp.where(is_last | state.follows_drop, 0, drop_at)
        pause_s = prng.sample_zero_inflated(_PAUSE_PROBABILITY, _PAUSE_RANGE_S, pause_uniform)
        pause_s = jnp.where(state.follows_drop, 0, pause_s)
        leg_m, is_dropped = get_waypoint_m(state.goal_index) - state.start_m, drop_at > 0
        end_m = state.start_m + (1 - drop_at) * leg_m
        next_index = jnp.where(
            is_dropped,
            sample_detour(state, end_m, leg_m, goal_uniform),
            sample_successor(state.start_index, state.goal_index, goal_uniform),
        )
        beyond_m = drop_at * geometry.hypot(*leg_m)
        return _WalkState(state.goal_index, next_index, end_m, is_dropped), (end_m, pause_s, beyond_m)

    first_goal_index = sample_successor(first_index, first_index, uniforms[-2])
    initial_state = _WalkState(first_index, first_goal_index, get_waypoint_m(first_index), first_index < 0)
    inputs: Any = jnp.arange(LEG_COUNT) == LEG_COUNT - 1, uniforms[:-2].reshape(LEG_COUNT, 3, *first_index.shape)
    ends_m, pause_s, beyond_m = lax.scan(sample_leg, initial_state, inputs)[1]
    points_m = jnp.concatenate([get_waypoint_m(first_index)[:, None], jnp.swapaxes(ends_m, 0, 1)], axis=1)
    return Route(points_m, pause_s, beyond_m, jnp.full_like(first_index, LEG_COUNT))


def _sample_index(count: int, uniform: Array) -> Array:
    return (uniform * count).astype(jnp.int32)
