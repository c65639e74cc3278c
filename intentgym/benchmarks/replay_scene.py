"""How a task describes an episode to the report, which draws it without knowing the task."""

from collections.abc import Callable, Mapping, Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from intentgym.envs import TimeStep

_DECIMALS = 2
_SIGNIFICANT_DIGITS = 3
"""Of the view's size. A scene smaller than 1 m gets more than `_DECIMALS` decimals."""
_MARGIN_FRACTION = 0.15


class IntentTrack(NamedTuple):
    """The true and the believed intention toward one subject, over an episode."""

    name: str
    intent: list[int]
    """For each step: an index into `ReplayScene.intentions`, or -1."""
    belief_percent: list[list[int] | None] | None
    """`[steps, intentions]`. It is None without an estimator, and a row is None while the subject is not sensed."""
    change_steps: list[int]
    alarm_steps: list[int]
    outline_m: list[float] | None
    """If the subject is an object in the scene: its `(x0, y0, x1, y1, radius)`."""


class ReplayScene(NamedTuple):
    """An episode viewed from above. Points are `(x, y)`, and `steps` includes the reset. Empty fields are not drawn."""

    intentions: Sequence[str]
    subjects: Sequence[IntentTrack]
    path_m: ArrayLike = ()
    """`[steps, 2]`: the robot's position. Without it, the report shows only the timeline."""
    view_m: ArrayLike = ()
    """`[2, 2]`: the lower left and the upper right corner. By default, the view contains all the geometry."""
    radius_m: float = 0
    """The robot's radius."""
    headings: ArrayLike = ()
    """`[steps, 2]`: the robot's heading as a unit vector."""
    step_s: float | None = None
    goals_m: ArrayLike = ()
    """`[intentions, 2]`: the position of each intention, if the intentions are goals."""
    goal_radius_m: float = 0
    obstacles_m: ArrayLike = ()
    """`[obstacles, 5]`: `(x0, y0, x1, y1, radius)`. It is a segment if `radius` is 0, and else a disc at `(x0, y0)`."""
    polygons_m: Sequence[ArrayLike] = ()
    """Filled obstacles, each `[vertices, 2]`."""
    route_m: ArrayLike = ()
    """`[points, 2]`: the route that the user intends."""
    forces: Mapping[str, ArrayLike] = {}
    """For "user" and "machine": `[steps, 2]`, as a fraction of the maximum force."""
    commands: Sequence[str] = ()
    """For each step: the name of the user's command."""
    contact_steps: Sequence[int] = ()


def _get_no_scene_info(state: object) -> dict[str, Array]:
    return {}


class ReplaySceneSpec(NamedTuple):
    """The `replay` field of a `BenchmarkSpec`."""

    build_scene: Callable[[Any, TimeStep], ReplayScene]
    """Takes the task's `world`, and one episode's timesteps as NumPy arrays with time on the first axis."""
    get_scene_info: Callable[[Any], dict[str, Array]] = _get_no_scene_info
    """Returns the parts of one episode's task state that `build_scene` needs. They are added to the info."""


def build_default_scene(world: object, timesteps: TimeStep) -> ReplayScene:
    """Return the intentions, beliefs and alarms of any task, without geometry. `_replace` adds geometry to it."""
    intent, belief = np.asarray(timesteps.info["intent"]), timesteps.observation.get("belief")
    intention_count = max(int(intent.max()) + 1, 1) if belief is None else belief.shape[1]
    subjects = [
        build_intent_track(" ".join(["Subject", *map(str, index)]), timesteps, index)
        for index in np.ndindex(intent.shape[1:])
    ]
    return ReplayScene(list(map(_format_intention, range(intention_count))), subjects)


DEFAULT_SCENE_SPEC = ReplaySceneSpec(build_default_scene)


def _format_intention(index: int) -> str:
    return f"intent {index}"


def build_intent_track(
    name: str, timesteps: TimeStep, subject_index: tuple[int, ...] = (), outline_m: list[float] | None = None
) -> IntentTrack:
    """Return the track of one subject. One with `outline_m` has no belief and no alarm while its intent is -1."""
    index: tuple[EllipsisType | int, ...] = (..., *subject_index)
    intent, is_changed = (np.asarray(timesteps.info[field])[index] for field in ("intent", "intent_changed"))
    track = IntentTrack(name, intent.tolist(), None, np.flatnonzero(is_changed).tolist(), [], outline_m)
    if "belief" not in timesteps.observation:
        return track
    is_sensed = (intent >= 0) | (outline_m is None)
    percent = np.rint(100 * np.asarray(timesteps.observation["belief"])[index]).astype(int).tolist()
    return track._replace(
        belief_percent=[row if is_shown else None for row, is_shown in zip(percent, is_sensed, strict=True)],
        alarm_steps=np.flatnonzero(np.asarray(timesteps.info["alarm"])[index] & is_sensed).tolist(),
    )


def compute_view_bounds_m(point_arrays_m: Sequence[ArrayLike], margin_m: float) -> np.ndarray:
    """Return the corners `[2, 2]` of the bounding box of several arrays `[points, 2]`, widened by `margin_m`."""
    points_m = np.concatenate([np.reshape(points, (-1, 2)) for points in point_arrays_m])
    return np.array([points_m.min(0) - margin_m, points_m.max(0) + margin_m])


def round_to_list(values: ArrayLike, decimals: int = _DECIMALS) -> Any:
    """Return `values` as rounded nested lists, for compact JSON."""
    return (np.round(np.asarray(values, float), decimals) + 0.0).tolist()  # adding 0.0 turns -0.0 into 0.0


def normalize_scene(scene: ReplayScene, step_count: int) -> ReplayScene:
    """Return `scene` with a view, and with rounded lists for arrays. Raise ValueError if a field is invalid."""
    if not isinstance(scene, ReplayScene):
        raise ValueError(f"build_scene must return a ReplayScene, got a {type(scene).__name__}.")
    if not any(track.belief_percent for track in scene.subjects):
        # Without a belief, `build_default_scene` knows only the intentions that occurred.
        added_indices = range(len(scene.intentions), len(np.atleast_1d(scene.goals_m)))
        scene = scene._replace(intentions=[*scene.intentions, *map(_format_intention, added_indices)])
    shapes = {
        "path_m": (step_count, 2),
        "view_m": (2, 2),
        "headings": (step_count, 2),
        "goals_m": (len(scene.intentions), 2),
        "obstacles_m": (None, 5),
        "route_m": (None, 2),
    }
    arrays = {name: _validate_table(name, getattr(scene, name), *shape) for name, shape in shapes.items()}
    polygons_m = [_validate_table("each of polygons_m", polygon, None, 2) for polygon in scene.polygons_m]
    forces = {name: _validate_table("each of forces", force, step_count, 2) for name, force in scene.forces.items()}
    decimals = _DECIMALS
    if len(arrays["path_m"]):
        if not len(arrays["view_m"]):
            arrays["view_m"] = _compute_default_view_m(arrays, polygons_m, max(scene.radius_m, scene.goal_radius_m))
        if (size_m := np.diff(arrays["view_m"], axis=0)).min() <= 0:
            raise ValueError(f"view_m must be the lower left and the upper right corner, got {scene.view_m}.")
        decimals = max(decimals, _SIGNIFICANT_DIGITS - int(np.ceil(np.log10(size_m.max()))))
    return scene._replace(
        **{name: round_to_list(array, decimals) for name, array in arrays.items()},
        intentions=list(map(str, scene.intentions)),
        radius_m=float(scene.radius_m),
        step_s=float(scene.step_s) if scene.step_s else None,
        goal_radius_m=float(scene.goal_radius_m),
        polygons_m=[round_to_list(polygon, decimals) for polygon in polygons_m],
        forces={name: round_to_list(force) for name, force in forces.items() if len(force)},
        commands=list(map(str, scene.commands)),
        contact_steps=list(map(int, scene.contact_steps)),
    )


def _validate_table(name: str, values: ArrayLike, row_count: int | None, column_count: int) -> np.ndarray:
    array = np.asarray(values, float)
    if not array.size:
        return array.reshape(0, column_count)
    if array.shape[1:] != (column_count,) or row_count not in (None, len(array)):
        raise ValueError(f"{name} must have the shape [{row_count or 'n'}, {column_count}], got {list(array.shape)}.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}.")
    return array


def _compute_default_view_m(
    arrays: Mapping[str, np.ndarray], polygons_m: list[np.ndarray], radius_m: float
) -> np.ndarray:
    ends_m, radii_m = arrays["obstacles_m"][:, :4], arrays["obstacles_m"][:, 4:]
    points_m = [arrays["path_m"], arrays["goals_m"], arrays["route_m"], ends_m - radii_m, ends_m + radii_m, *polygons_m]
    size_m = float(np.diff(compute_view_bounds_m(points_m, 0), axis=0).max())
    return compute_view_bounds_m(points_m, radius_m + _MARGIN_FRACTION * (size_m or 1))
