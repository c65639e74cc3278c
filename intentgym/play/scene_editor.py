"""Objects that a person adds, drags and removes. They are traced values in the task's state, so nothing recompiles."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike, NDArray

from intentgym.core import batch_axes
from intentgym.core.pytrees import pytree, static
from intentgym.core.runtime import compilation
from intentgym.envs.holonomic import objects, physics
from intentgym.envs.holonomic.objects import ROBOT_RADIUS_M, SceneObjects
from intentgym.envs.holonomic.routes import Route
from intentgym.envs.holonomic.scenes import SceneSampler

PILLAR_RADIUS_M = 0.3
_SPARE_COORDINATE_M = 5000.0
"""The x and y of an object that is not in the scene. It is beyond the sensing range of any scene."""


def make_pillar(centre_m: ArrayLike) -> SceneObjects:
    return _make_object(centre_m, (1, 0), 0, PILLAR_RADIUS_M)


def make_wall(start_m: NDArray[np.floating], end_m: NDArray[np.floating]) -> SceneObjects:
    span_m = end_m - start_m
    return _make_object(start_m + span_m / 2, span_m / np.hypot(*span_m), np.hypot(*span_m) / 2, 0)


def _make_object(*fields: ArrayLike) -> SceneObjects:
    return SceneObjects._make(np.asarray(field, np.float32) for field in fields)


_SPARE_OBJECT = make_pillar((_SPARE_COORDINATE_M, _SPARE_COORDINATE_M))


@pytree
class PaddedScene:
    """`scene` with `spare_count` more objects, which start out of sensing range."""

    scene: SceneSampler
    spare_count: int = static()

    @property
    def n_objects(self) -> int:
        return self.scene.n_objects + self.spare_count

    @property
    def range_m(self) -> float:
        return self.scene.range_m

    def sample_episode(self, key_data: Array) -> tuple[SceneObjects, Route]:
        scene_objects, route = self.scene.sample_episode(key_data)
        spares = batch_axes.broadcast_to_batch(_SPARE_OBJECT, (self.spare_count, *key_data.shape[1:]))
        return jax.tree.map(lambda *fields: jnp.concatenate(fields, axis=-key_data.ndim), scene_objects, spares), route


class SceneEditor:
    """A mutable copy of one trial's `objects`, on the host."""

    def __init__(self, initial_objects: SceneObjects) -> None:
        self.objects: SceneObjects = jax.tree.map(np.array, initial_objects)
        self._moved_mask = np.zeros(len(initial_objects.radius_m), bool)

    def get_object(self, index: int) -> SceneObjects:
        return SceneObjects._make(field[..., index].copy() for field in self.objects)

    def find_object_at(self, point_m: ArrayLike, max_distance_m: float) -> int | None:
        """Return the index of the nearest object, if its surface is within `max_distance_m` of `point_m`."""
        distances_m = _compute_clearances_m(self.objects, point_m) + ROBOT_RADIUS_M
        return int(distances_m.argmin()) if distances_m.min() <= max_distance_m else None

    def find_spare_index(self) -> int | None:
        """Return the index of an object that is not in the scene.

        One that was removed since the last step is chosen last, because its belief persists for a step.
        """
        spare_indices = np.flatnonzero(self.objects.centre_m[0] == _SPARE_COORDINATE_M).tolist()
        return min(spare_indices, key=self._moved_mask.__getitem__, default=None)

    def set_object(self, index: int, shape: SceneObjects, robot_position_m: ArrayLike) -> bool:
        """Replace object `index` by `shape` unless that overlaps the robot. Return whether it was replaced."""
        updated_objects = jax.tree.map(np.copy, self.objects)
        for field, value in zip(updated_objects, shape, strict=True):
            field[..., index] = value
        if _compute_clearances_m(updated_objects, robot_position_m)[index] < -physics.PENETRATION_TOLERANCE_M:
            return False
        self.objects, self._moved_mask[index] = updated_objects, True
        return True

    def remove_object(self, index: int) -> None:
        self.set_object(index, _SPARE_OBJECT, (0, 0))

    def pop_moved_mask(self) -> NDArray[np.bool_]:
        """Return the mask `[n_objects]` of the objects that changed since the last call."""
        moved_mask, self._moved_mask = self._moved_mask, np.zeros_like(self._moved_mask)
        return moved_mask


def _compute_clearances_m(scene_objects: SceneObjects, robot_position_m: ArrayLike) -> NDArray[np.float32]:
    compute_frames = compilation.jit_synchronous_cached(objects.compute_object_frames)
    return np.asarray(compute_frames(scene_objects, np.asarray(robot_position_m, np.float32)).clearance_m)
