"""The geometry of an episode's objects and route on the host, for drawing and validation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from intentgym.envs.holonomic.objects import SceneObjects
from intentgym.envs.holonomic.routes import Route

type FloatArray = NDArray[np.floating[Any]]

_VIEW_RANGE_M = 15.0
"""A view omits points that are further than this from the route."""


class SceneGeometry:
    """One episode's objects and route as NumPy arrays, with a row (x, y) for each point."""

    def __init__(self, objects: SceneObjects, route: Route) -> None:
        self.centres_m, self._tangents = np.array(objects.centre_m).T, np.array(objects.tangent).T
        self._half_lengths_m, self.radii_m = np.array(objects.half_length_m), np.array(objects.radius_m)
        self.route_m = np.array(route.points_m).T[: int(route.n_legs) + 1]

    @property
    def ends_m(self) -> NDArray[np.float32]:
        """Both ends of each object, `[2, objects, 2]`."""
        return self._compute_points_along(np.array([[-np.inf], [np.inf]]))

    def find_nearest_points_m(self, points_m: FloatArray, offset_m: FloatArray | float = 0) -> NDArray[np.float32]:
        """Return each object's nearest point to each point, `[points, objects, 2]`, moved `offset_m` along it."""
        return self._compute_points_along(((points_m[:, None] - self.centres_m) * self._tangents).sum(-1) + offset_m)

    def find_view_points_m(self) -> NDArray[np.float32]:
        """Return points `[n, 2]` that bound the objects near the route. A long wall contributes only a section."""
        low_m, high_m = corners_m = compute_bounding_box(self.route_m)
        points_m = np.concatenate([self.ends_m, self.find_nearest_points_m(corners_m)])
        is_near = np.linalg.norm(points_m - np.clip(points_m, low_m, high_m), axis=-1) < _VIEW_RANGE_M
        return np.vstack(
            [(points_m + sign * np.minimum(self.radii_m, _VIEW_RANGE_M)[:, None])[is_near] for sign in (-1, 1)]
        )

    def _compute_points_along(self, along_m: FloatArray) -> NDArray[np.float32]:
        """Return the points `[..., objects, 2]` at `along_m` from each object's centre, clipped to its ends."""
        clipped_m = np.clip(along_m, -self._half_lengths_m, self._half_lengths_m)
        return self.centres_m + clipped_m[..., None] * self._tangents


def compute_bounding_box(points: FloatArray) -> FloatArray:
    """Return the minimum and the maximum corner `[2, 2]` of `points` `[n, 2]`."""
    return np.array([points.min(0), points.max(0)])
