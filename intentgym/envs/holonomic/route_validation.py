"""Rejects a route that the robot cannot follow. Users move in straight lines, so its episode would never end."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from intentgym.envs.holonomic.objects import ROBOT_RADIUS_M, SceneObjects
from intentgym.envs.holonomic.physics import PENETRATION_TOLERANCE_M
from intentgym.envs.holonomic.routes import ALONG_TRACK_TOLERANCE_M, Route
from intentgym.envs.holonomic.scene_geometry import SceneGeometry

type Points = NDArray[np.complex128]
"""Positions in the plane, as x + iy in metres."""


class _Barriers(NamedTuple):
    """Segments that the robot's centre cannot cross: walls, and gaps that are narrower than the robot."""

    ends_m: Points
    """`[2, barriers]`"""
    object_indices: NDArray[np.intp]
    """`[2, barriers]`: the object at each end."""
    width_m: NDArray[np.float64]
    """The free width between the two objects."""


def validate_routes(objects: SceneObjects, routes: list[Route], object_names: list[str]) -> None:
    """Raise `ValueError` if a waypoint is inside an object, or a leg passes through an object or too narrow a gap."""
    scene_geometries = [SceneGeometry(objects, route) for route in routes]
    barriers = _find_barriers(scene_geometries[0])
    for route_index, (route, scene_geometry) in enumerate(zip(routes, scene_geometries, strict=True)):
        is_dropped = np.asarray(route.beyond_m)[: int(route.n_legs)] > 0
        _validate_waypoints(route_index, scene_geometry, is_dropped, object_names)
        points_m = _to_complex(scene_geometry.route_m)
        for leg_index, (start_m, end_m) in enumerate(pairwise(points_m)):
            required_length_m = abs(end_m - start_m) - (0 if is_dropped[leg_index] else ALONG_TRACK_TOLERANCE_M)
            direction = (end_m - start_m) / abs(end_m - start_m)
            if cause := _describe_obstruction(
                scene_geometry, barriers, object_names, start_m, direction, required_length_m
            ):
                raise ValueError(
                    f"Route {route_index} cannot be completed: the leg from waypoint {leg_index} at "
                    f"({start_m.real:g}, {start_m.imag:g}) to waypoint {leg_index + 1} at "
                    f"({end_m.real:g}, {end_m.imag:g}) {cause}. Users move in a straight line between waypoints, "
                    "so add waypoints that lead around the obstacle."
                )


def _validate_waypoints(
    route_index: int, scene_geometry: SceneGeometry, is_dropped: NDArray[np.bool_], object_names: list[str]
) -> None:
    """Raise unless the robot fits at the start and at each drop point, and within tolerance of other waypoints."""
    distance_m = np.linalg.norm(
        scene_geometry.find_nearest_points_m(scene_geometry.route_m) - scene_geometry.route_m[:, None], axis=-1
    )
    overlap_m = ROBOT_RADIUS_M + scene_geometry.radii_m - distance_m
    max_overlap_m = np.where(np.append(True, is_dropped), PENETRATION_TOLERANCE_M / 2, ALONG_TRACK_TOLERANCE_M)
    if len(violations := np.argwhere(overlap_m > max_overlap_m[:, None])):
        waypoint_index, object_index = violations[0]
        subject = "starts" if waypoint_index == 0 else f"has waypoint {waypoint_index}"
        x, y = scene_geometry.route_m[waypoint_index]
        raise ValueError(
            f"Route {route_index} {subject} inside {object_names[object_index]}: at ({x:g}, {y:g}) the robot, of "
            f"radius {ROBOT_RADIUS_M} m, overlaps it by {overlap_m[waypoint_index, object_index]:.2g} m."
        )


def _find_barriers(scene_geometry: SceneGeometry) -> _Barriers:
    """Return the barriers. The shortest segment between two disjoint objects starts at an endpoint of one."""
    object_indices = np.arange(len(scene_geometry.radii_m))
    endpoints_m, endpoint_objects = scene_geometry.ends_m.reshape(-1, 2), np.tile(object_indices, 2)
    gap_starts_m, gap_ends_m = _to_complex(endpoints_m), _to_complex(scene_geometry.find_nearest_points_m(endpoints_m))
    width_m = (
        abs(gap_ends_m - gap_starts_m[:, None])
        - scene_geometry.radii_m
        - scene_geometry.radii_m[endpoint_objects, None]
    )
    endpoint, other = np.nonzero(
        (width_m < 2 * ROBOT_RADIUS_M - PENETRATION_TOLERANCE_M) & (endpoint_objects[:, None] != object_indices)
    )
    return _Barriers(
        np.hstack([_to_complex(scene_geometry.ends_m), [gap_starts_m[endpoint], gap_ends_m[endpoint, other]]]),
        np.hstack([[object_indices, object_indices], np.sort([endpoint_objects[endpoint], other], axis=0)]),
        np.append(np.zeros(len(object_indices)), np.maximum(width_m[endpoint, other], 0)),
    )


def _describe_obstruction(
    scene_geometry: SceneGeometry,
    barriers: _Barriers,
    object_names: list[str],
    start_m: complex,
    direction: complex,
    length_m: float,
) -> str | None:
    """Describe what blocks the first `length_m` of a leg, or return None. The robot slides past a grazed corner."""
    # In the leg's frame, the leg is the interval [0, length_m] of the real axis.
    centres_m = (_to_complex(scene_geometry.centres_m) - start_m) / direction
    if (pillars := np.flatnonzero(abs(centres_m - np.clip(centres_m.real, 0, length_m)) < scene_geometry.radii_m)).size:
        return f"passes through {object_names[pillars[0]]}"
    first, second = (barriers.ends_m - start_m) / direction
    with np.errstate(divide="ignore", invalid="ignore"):  # a barrier parallel to the leg has no intersection
        intersection_m = (first.real * second.imag - second.real * first.imag) / (second.imag - first.imag)
    is_crossed = (first.imag * second.imag <= 0) & (intersection_m > 0) & (intersection_m < length_m)
    is_collinear = np.maximum(abs(first.imag), abs(second.imag)) < PENETRATION_TOLERANCE_M
    overlaps_leg = (np.maximum(first.real, second.real) > 0) & (np.minimum(first.real, second.real) < length_m)
    is_crossed |= is_collinear & overlaps_leg
    if not is_crossed.any():
        return None
    index = is_crossed.argmax()
    first_name, second_name = (object_names[object_index] for object_index in barriers.object_indices[:, index])
    if first_name == second_name:
        return f"passes through {first_name}"
    return (
        f"passes between {first_name} and {second_name}, which are {barriers.width_m[index]:.3g} m apart, "
        f"while the robot is {2 * ROBOT_RADIUS_M} m wide"
    )


def _to_complex(points_m: NDArray[np.float32]) -> Points:
    return points_m.astype(np.float64) @ np.array([1, 1j])
