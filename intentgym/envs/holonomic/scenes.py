"""Scenes: the objects, and the routes that users take among them."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from intentgym.core import batch_axes, prng, validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static
from intentgym.envs.holonomic import objects
from intentgym.envs.holonomic.objects import SceneObjects
from intentgym.envs.holonomic.route_validation import validate_routes
from intentgym.envs.holonomic.routes import Route

MAX_OBJECTS, MAX_WAYPOINTS = 256, 4096
MAX_COORDINATE_M = 200.0
"""Beyond this, float32 cannot resolve a contact to `physics.PENETRATION_TOLERANCE_M`."""
DEFAULT_SENSOR_RANGE_M = 2.5
_MIN_LENGTH_M = 0.01


class SceneSampler(Protocol):
    """A pytree that samples each episode's objects and route."""

    @property
    def n_objects(self) -> int: ...

    @property
    def range_m(self) -> float:
        """The maximum clearance at which an object is sensed."""

    def sample_episode(self, key_data: Array) -> tuple[SceneObjects, Route]: ...


class Waypoint(NamedTuple):
    x: float
    y: float
    pause_s: float = 0.0
    """The duration of the user's pause at this waypoint."""
    drop_at: float = 0.0
    """The fraction of the leg to this waypoint that remains when the user abandons it. At 0 the user arrives."""


@pytree
class Scene:
    """Fixed objects, and routes from which each episode samples one.

    A wall is (x, y, x, y) from end to end, and a pillar is (x, y, radius). A door is a gap between two walls.
    A route is a list of `Waypoint`s or plain tuples, beginning with the start. Lengths are in metres.
    """

    objects: SceneObjects
    routes: Route
    range_m: float = static()

    def __init__(
        self,
        routes: Sequence[Sequence[Any]],
        walls: ArrayLike = (),
        pillars: ArrayLike = (),
        range_m: float = DEFAULT_SENSOR_RANGE_M,
    ) -> None:
        walls, pillars = (
            _parse_object_rows("wall", walls, "x, y, x, y"),
            _parse_object_rows("pillar", pillars, "x, y, radius"),
        )
        names = [f"wall {i}" for i in range(len(walls))] + [f"pillar {i}" for i in range(len(pillars))]
        if not 1 <= len(names) <= MAX_OBJECTS:
            raise ValueError(f"A scene needs from 1 to {MAX_OBJECTS} walls and pillars in all, got {len(names)}.")
        sizes_m = np.concatenate([np.hypot(*(walls[:, 2:] - walls[:, :2]).T), pillars[:, 2]])
        if (short_indices := np.flatnonzero(sizes_m < _MIN_LENGTH_M)).size:
            raise ValueError(f"The length or radius of {names[short_indices[0]]} must be at least {_MIN_LENGTH_M} m.")
        if not isinstance(routes, Sequence | np.ndarray) or not len(routes):
            raise ValueError(f"routes must be a list of routes, such as [[(0, 0), (3, 0)]], got {routes!r}.")
        waypoint_tables = [_parse_waypoints(index, route) for index, route in enumerate(routes)]
        if len(waypoint_tables) * (max_waypoint_count := max(map(len, waypoint_tables))) > MAX_WAYPOINTS:
            raise ValueError(
                f"A scene holds {MAX_WAYPOINTS:,} waypoints, with each route as long as the longest. "
                f"Got {len(waypoint_tables):,} of up to {max_waypoint_count:,}."
            )
        padded_routes = [
            _build_route(index, waypoints, max_waypoint_count) for index, waypoints in enumerate(waypoint_tables)
        ]
        with jax.ensure_compile_time_eval():
            scene_objects = jax.device_get(_make_scene_objects_compiled(walls.T, pillars.T))
        validate_routes(scene_objects, padded_routes, names)
        set_frozen_fields(
            self, objects=scene_objects, routes=jax.tree.map(lambda *fields: np.stack(fields, axis=-1), *padded_routes)
        )
        set_frozen_fields(self, range_m=float(validation.validate_number("range_m", range_m, 0.1, 1000)))

    @property
    def n_objects(self) -> int:
        return len(self.objects.radius_m)

    def sample_episode(self, key_data: Array) -> tuple[SceneObjects, Route]:
        uniform, _ = prng.sample_uniform_pair(key_data, prng.RandomStream.ITINERARY, 0)
        route_index = (uniform * len(self.routes.n_legs)).astype(jnp.int32)
        return batch_axes.broadcast_to_batch(self.objects, uniform.shape), jax.tree.map(
            lambda x: batch_axes.gather_from_table(x, route_index), self.routes
        )


def make_wall_scene() -> Scene:
    """Return the paper's scene: toward one long wall, right and left along it, and away. The sizes are ours."""
    route = [Waypoint(0, 0, pause_s=2), (0, 5.2), (5, 5.2), (0, 5.2), (0, 0)]
    return Scene([route], walls=[(-MAX_COORDINATE_M, 6, MAX_COORDINATE_M, 6)], range_m=2 * MAX_COORDINATE_M)


_make_scene_objects_compiled = jax.jit(objects.make_scene_objects)


def _parse_object_rows(kind: str, rows: Any, signature: str) -> NDArray[np.float32]:
    expected, width = f"{kind}s must be a list of ({signature})", len(signature.split())
    rows = () if rows is None else np.asarray(rows) if isinstance(rows, Array) else rows
    if not isinstance(rows, Sequence | np.ndarray):
        raise ValueError(f"{expected}, got {rows!r}.")
    if len(rows) and _is_numeric_array(rows, [(width,)]):
        raise ValueError(f"{expected}, got {rows!r}. One {kind} is written {kind}s=[({signature})].")
    for index, row in enumerate(rows):
        if not _is_numeric_array(row, [(width,), (2, width / 2)]):  # a wall may be a pair of points
            raise ValueError(f"{expected}, but {kind} {index} is {row!r}.")
    valid_rows = [np.ravel(_validate_coordinates(f"{kind} {index}", row)) for index, row in enumerate(rows)]
    return np.array(valid_rows, np.float32).reshape(-1, width)


def _is_numeric_array(values: object, shapes: list[tuple[float, ...]]) -> bool:
    cells = np.array(values, object)
    return cells.shape in shapes and all(isinstance(cell, Real) for cell in cells.flat)


def _validate_coordinates(name: str, values: ArrayLike) -> NDArray[np.float32]:
    return validation.validate_numbers(f"Each number of {name}", values, -MAX_COORDINATE_M, MAX_COORDINATE_M)


def _parse_waypoints(index: int, route: Any) -> NDArray[np.float32]:
    """Validate the route at `index`, and return a row of `Waypoint` fields for each of its waypoints."""
    signature = "(x, y[, pause_s[, drop_at]])"
    if not isinstance(route, Sequence | np.ndarray) or len(route) < 2 or all(isinstance(p, Real) for p in route):
        raise ValueError(
            f"Route {index} must be two or more waypoints {signature}, got {route!r}. "
            "One route is written routes=[[(0, 0), (3, 0)]]."
        )
    rows = []
    for waypoint_index, point in enumerate(route):
        name = f"waypoint {waypoint_index} of route {index}"
        if not _is_numeric_array(point, [(2,), (3,), (4,)]):
            raise ValueError(f"A waypoint must be the numbers {signature}, but {name} is {point!r}.")
        x, y, pause_s, drop_at = Waypoint(*point)
        if pause_s != 0 and waypoint_index == len(route) - 1:
            raise ValueError(f"The episode ends at a route's last waypoint, but {name} has a pause_s.")
        if drop_at != 0 and waypoint_index in (0, len(route) - 1):
            raise ValueError(f"The start and the end of a route cannot be dropped, but {name} has a drop_at.")
        pause_s = validation.validate_number(f"pause_s of {name}", pause_s, 0, 3600)
        rows.append(
            [
                *_validate_coordinates(name, (x, y)),
                pause_s,
                validation.validate_number(f"drop_at of {name}", drop_at, 0, 0.95),
            ]
        )
    return np.array(rows, np.float32)


def _build_route(index: int, waypoints: NDArray[np.float32], padded_count: int) -> Route:
    points_m, beyond_m = [waypoints[0, :2]], []
    for waypoint_index, (*goal_m, _, drop_at) in enumerate(waypoints[1:], 1):
        leg_m = np.array(goal_m) - points_m[-1]
        if (length_m := np.hypot(*leg_m)) < _MIN_LENGTH_M:
            raise ValueError(
                f"Waypoint {waypoint_index} of route {index} repeats the previous one. To pause, set pause_s."
            )
        points_m.append(points_m[-1] + (1 - drop_at) * leg_m)
        beyond_m.append(drop_at * length_m)
    arrays: Any = np.array(points_m).T, waypoints[:-1, 2], np.array(beyond_m)
    padded = (
        np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, padded_count - len(waypoints))]).astype(np.float32) for x in arrays
    )
    return Route._make([*padded, np.int32(len(waypoints) - 1)])
