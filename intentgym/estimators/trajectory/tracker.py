"""Tracks a person's goal one sample at a time, in a control loop."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes, geometry, validation
from intentgym.core.pytrees import pytree, static
from intentgym.core.runtime.in_place_stepper import StepOutputs
from intentgym.estimators.evidence_codecs import VectorCodec
from intentgym.estimators.protocols import Estimate
from intentgym.estimators.runner import EstimatorRunner
from intentgym.estimators.switch_input.press_model import BUTTON_INDICES
from intentgym.estimators.trajectory import model_files, samples
from intentgym.estimators.trajectory.pressing import Pressing
from intentgym.estimators.trajectory.samples import (
    MAX_COMMAND,
    MAX_GOALS,
    MAX_POSITION_SPANS,
    MAX_TIME_STEP_S,
    FrameChange,
    GoalLayout,
    TrajectoryModel,
    TrajectorySample,
)
from intentgym.estimators.trajectory.steering import Steering

_SAMPLE_END = len(TrajectorySample._fields)
_CHANGE_END = _SAMPLE_END + len(FrameChange._fields)
"""The input array holds a `TrajectorySample`, a `FrameChange`, the spacing, and the goals' x, y and active flags."""
_IDENTITY = (1.0, 0.0, 0.0)
_NAN = math.nan
_MAX_TIMESTAMP_S = 1e11
"""Seconds since 1970 stay far below this, and milliseconds are far above."""
_MAX_DISTANCE_SPANS, _MAX_UNIT_RATIO = 1e3, 10.0
"""Stored positions are converted to a new frame only within these limits. Farther from the origin, float32 resolves
no motion. At a larger ratio of units, the jitter and the dead band measured in the old frame are invalid."""


class _Frame(NamedTuple):
    """The origin and the unit of the model's float32 coordinates, in the caller's coordinates."""

    x: float
    y: float
    unit: float


class TrackerOutput(NamedTuple):
    belief: dict[Any, float]
    """The probability of each goal, by its id."""
    estimate: Any
    """The likeliest goal's id, or None while there are no goals."""
    changed: bool
    """The alarm."""


def _hold_lock[Method: Callable[..., Any]](method: Method) -> Method:
    @functools.wraps(method)
    def call_with_lock(self: "Tracker", *arguments: Any, **options: Any) -> Any:
        with self._runner.lock:
            return method(self, *arguments, **options)

    return cast(Method, call_with_lock)


class Tracker:
    """Computes the beliefs of `intentgym infer` one sample at a time. Only the constructor compiles.

    `goals` maps each id to (x, y), in any length unit. `model` is a file from `intentgym fit`, `Steering()` for
    positions and commands (the default), or `Pressing()` for switch presses. `max_goals` is the capacity:
    by default 32, or twice the number of `goals`. Threads may share a tracker.
    """

    def __init__(
        self,
        goals: Mapping[Any, Sequence[float]],
        model: model_files.PersonModel | str | Path | None = None,
        *,
        max_goals: int | None = None,
    ) -> None:
        if not isinstance(goals, Mapping):
            raise ValueError(f"goals must map each id to (x, y), such as {{'door': (4, 1)}}, got {goals!r}.")
        self.model = Steering() if model is None else model_files.load_model(model)
        self._uses_presses = isinstance(self.model, Pressing)
        validation.validate_integer("The number of goals", len(goals), 0, MAX_GOALS)
        capacity = min(max(2 * len(goals), 32), MAX_GOALS) if max_goals is None else max_goals
        self._capacity = validation.validate_integer("max_goals", capacity, max(len(goals), 1), MAX_GOALS)
        self._goals = {name: _validate_point(name, position) for name, position in goals.items()}
        self._slots = {name: slot for slot, name in enumerate(goals)}
        self._input = np.zeros(_CHANGE_END + 1 + 3 * self._capacity, np.float32)
        self._frame = _Frame(0.0, 0.0, 1.0)
        estimator = _TrackerEstimator(self.model, self._capacity)
        self._runner = EstimatorRunner(estimator, VectorCodec(len(self._input)), _select_outputs)
        self.reset()
        self.reset()  # JAX sets up its fast dispatch path on the second call

    @property
    def goals(self) -> dict[Any, tuple[float, float]]:
        return dict(self._goals)

    @property
    def belief(self) -> dict[Any, float]:
        return self._output.belief

    @property
    def estimate(self) -> Any:
        return self._output.estimate

    @property
    def changed(self) -> bool:
        return self._output.changed

    @_hold_lock
    def reset(self) -> None:
        """Start a new run, with the same goals."""
        self._t: float | None = None
        self.dropped = 0
        """The number of samples in this run that had no position, or for presses no heading."""
        self._robot_frame_commands = False
        self._has_evidence = False
        """Whether a position could have distinguished two goals. Until then, a change of goals restarts the run."""
        self._state_frame: _Frame | None = None
        """The frame of the positions that the model stores, or None before the first."""
        self._state_is_precise = False
        self._input[_SAMPLE_END:_CHANGE_END] = _IDENTITY
        self._runner.reset()  # an interrupted update may have left it with no state
        self._update_layout()

    @_hold_lock
    def add_goal(self, id: Hashable, position: Sequence[float]) -> None:
        """Add a goal with a uniform share of the belief. The other goals keep their proportions."""
        if id in self._goals:
            raise ValueError(f"There is a goal {id!r} already. Use move_goal, or another id.")
        if len(self._goals) == self._capacity:
            raise ValueError(f"This tracker has room for {self._capacity} goals. Make it with a larger max_goals.")
        self._goals[id] = _validate_point(id, position)
        self._slots[id] = min(set(range(self._capacity)) - set(self._slots.values()))
        self._update_layout()

    @_hold_lock
    def move_goal(self, id: Hashable, position: Sequence[float]) -> None:
        """Change a goal's position. It keeps its probability."""
        self._goals[self._validate_goal_id(id)] = _validate_point(id, position)
        self._update_layout()

    @_hold_lock
    def remove_goal(self, id: Hashable) -> None:
        del self._goals[self._validate_goal_id(id)], self._slots[id]
        self._has_evidence &= bool(self._goals)
        self._update_layout()

    @_hold_lock
    def update(
        self,
        t: float,
        x: float | None,
        y: float | None,
        ux: float | EllipsisType | None = ...,
        uy: float | EllipsisType | None = ...,
        *,
        theta: float | EllipsisType | None = ...,
        button: int | str | EllipsisType | None = ...,
    ) -> TrackerOutput:
        """Process the sample at `t` seconds. None or NaN marks a missing value. An error leaves the state unchanged.

        A steering model takes the command `ux`, `uy` along the axes of `x` and `y`. With the heading `theta`, in
        radians anticlockwise from +x, the command is in the robot's frame: `ux` forward and `uy` left. A command whose
        heading is missing counts as missing. `theta=None` is a missing heading once the run has had a `theta`.

        A press model takes `theta` and `button`, which is None when nothing was pressed.

        An argument that the model does not use raises a ValueError.
        """
        if self._uses_presses or ux is not ... or uy is not ... or theta is not ...:
            self._validate_arguments(ux, uy, theta)
        has_theta = theta is not None and theta is not ...
        in_robot_frame = not self._uses_presses and (has_theta or (theta is None and self._robot_frame_commands))
        has_heading = has_theta or x is None
        try:
            t = float(t)
            dt = 0.0 if self._t is None else t - self._t
            x, y, ux, uy, theta = [_NAN if v is None or v is ... else float(v) for v in (x, y, ux, uy, theta)]
        except (TypeError, ValueError):
            values = tuple(None if value is ... else value for value in (t, x, y, ux, uy, theta))
            raise ValueError(f"t, x, y, ux, uy and theta must be numbers, got {values}.") from None
        if not math.isfinite(t) or math.inf in (abs(x), abs(y), abs(ux), abs(uy), abs(theta)):
            raise ValueError(f"t must be finite, and nothing may be infinite, got {(t, x, y, ux, uy, theta)}.")
        if abs(t) > _MAX_TIMESTAMP_S:
            raise ValueError(f"t must be in seconds, got {t:g}. Divide nanoseconds by 1e9, or milliseconds by 1e3.")
        if self._uses_presses and button is ... and not math.isnan(x + y):
            raise ValueError("This tracker follows presses. Pass theta= and button=, or button=None if there is none.")
        if dt < 0:
            raise ValueError(f"Time runs backwards, from {self._t} to {t}. Call reset() to start a new run.")
        press = _NAN if button is None or button is ... else self._parse_button(button, has_heading)
        self._t = t
        self.dropped += math.isnan(x + y + theta if self._uses_presses else x + y)
        if in_robot_frame:
            self._robot_frame_commands = True
            (ux, uy), theta = geometry.rotate_into_frame(ux, uy, math.cos(theta), -math.sin(theta)), _NAN
        origin_x, origin_y, unit = frame = self._frame
        x, y = (x - origin_x) / unit, (y - origin_y) / unit
        distance = abs(x) + abs(y)
        if distance > MAX_POSITION_SPANS or abs(ux) + abs(uy) > MAX_COMMAND:
            x, y = np.clip((x, y), -MAX_POSITION_SPANS, MAX_POSITION_SPANS).tolist()
            ux, uy = np.clip((ux, uy), -MAX_COMMAND, MAX_COMMAND).tolist()
        sample = (0, min(dt, MAX_TIME_STEP_S), x, y, ux, uy, theta, press)
        if math.isnan(distance):
            return self._process_sample(sample)
        frame_changed = frame is not self._state_frame
        if frame_changed:
            self._input[_SAMPLE_END:_CHANGE_END] = self._compute_frame_change(x, y)
        self._state_frame, self._state_is_precise = frame, distance < _MAX_DISTANCE_SPANS
        self._has_evidence |= self._state_is_precise and self._has_span
        output = self._process_sample(sample)
        if frame_changed:
            self._input[_SAMPLE_END:_CHANGE_END] = _IDENTITY
        return output

    def _validate_arguments(self, ux: object, uy: object, theta: object) -> None:
        """Raise a ValueError if the model would not use one of `update`'s arguments. An omitted one is `...`."""
        has_ux, has_uy = ux is not None and ux is not ..., uy is not None and uy is not ...
        if self._uses_presses:
            if has_ux or has_uy:
                name, value = ("ux", ux) if has_ux else ("uy", uy)
                raise ValueError(
                    f"A Pressing model does not use {name}, got {name}={value!r}. Omit ux and uy, "
                    "or create the tracker with a Steering model."
                )
        elif has_ux != has_uy:
            name, value, other_name = ("ux", ux, "uy") if has_ux else ("uy", uy, "ux")
            raise ValueError(
                f"{name}={value!r} requires {other_name}. Pass both, or None for both if there is no command."
            )
        elif (ux is ... or uy is ...) and theta is not None and theta is not ... and not has_ux:
            raise ValueError(
                f"A Steering model uses theta only to rotate a command, got theta={theta!r} without ux and uy. "
                "Omit theta, or pass ux=None, uy=None for a missing command."
            )

    def _parse_button(self, button: Any, has_heading: bool) -> float:
        if not self._uses_presses:
            raise ValueError(
                f"A Steering model does not use button, got button={button!r}. Omit it, "
                "or create the tracker with model=estimators.Pressing()."
            )
        if (name := str(button).strip().lower().removesuffix(".0")) in ("", "nan"):
            return _NAN
        if name not in BUTTON_INDICES:
            raise ValueError(f"button must be left, forward, right, 0, 1 or 2, got {button!r}.")
        if not has_heading:
            raise ValueError("A press needs theta, the heading in radians at which it was made.")
        return BUTTON_INDICES[name]

    def _validate_goal_id(self, id: Hashable) -> Hashable:
        if id not in self._goals:
            raise ValueError(f"There is no goal {id!r}. The goals: {', '.join(map(repr, self._goals)) or 'none'}.")
        return id

    def _update_layout(self) -> None:
        """Derive the frame and the layout from the current goals, as `GoalSets.from_points` does for a log."""
        points = np.array(list(self._goals.values()) or [(0.0, 0.0)]).T
        span, spacing = map(float, samples.compute_span_and_spacing(points))
        self._has_span = len(set(self._goals.values())) > 1
        if not self._has_span:  # keep the unit, so that the stored positions stay convertible
            span = spacing = self._frame.unit
        origin = np.median(points, 1)
        self._frame = _Frame(float(origin[0]), float(origin[1]), span)
        # With no goals, one placeholder slot is active, so that the belief still sums to 1.
        slots, table = np.array(list(self._slots.values()) or [0]), self._input[_CHANGE_END + 1 :].reshape(3, -1)
        self._ids, self._active_slots = list(self._slots), slots
        table[:] = 0
        table[:2, slots] = np.clip((points - origin[:, None]) / span, -MAX_POSITION_SPANS, MAX_POSITION_SPANS)
        table[2, slots] = 1
        self._input[_CHANGE_END] = np.clip(spacing / span, 1e-9, MAX_POSITION_SPANS)
        self._process_sample((not self._has_evidence, 0, *[_NAN] * (_SAMPLE_END - 2)))

    def _compute_frame_change(self, x: float, y: float) -> tuple[float, float, float]:
        """Return the `FrameChange` from the state's frame to the goals' frame, in which the robot is at (`x`, `y`).

        It is applied at the next position, so that a series of changes to the goals rounds the state only once.
        """
        old, new = self._state_frame, self._frame
        if old is not None and self._state_is_precise:
            scale, shift_x, shift_y = old.unit / new.unit, (old.x - new.x) / new.unit, (old.y - new.y) / new.unit
            if 1 / _MAX_UNIT_RATIO < scale < _MAX_UNIT_RATIO and abs(shift_x) + abs(shift_y) < _MAX_DISTANCE_SPANS:
                return scale, shift_x, shift_y
        return 0.0, x, y

    def _process_sample(self, sample: tuple[float, ...]) -> TrackerOutput:
        self._input[:_SAMPLE_END] = sample
        outputs = self._runner.update(self._input)
        probabilities, ids = outputs["belief"][self._active_slots], self._ids
        belief = dict(zip(ids, probabilities.tolist()))  # noqa: B905 (a keyword slows every update)
        self._output = TrackerOutput(belief, ids[probabilities.argmax()] if ids else None, outputs["changed"])
        return self._output


def _validate_point(name: Hashable, position: Any) -> tuple[float, float]:
    try:
        x, y = map(float, position)
        if math.isfinite(x + y) and not isinstance(position, str):
            return x, y
    except (TypeError, ValueError):
        pass
    raise ValueError(f"The goal {name!r} needs two finite numbers (x, y), got {position!r}.")


@pytree
class _TrackerEstimator:
    """An `Estimator` over `n` goal slots, whose evidence is the tracker's input array."""

    model: TrajectoryModel
    n: int = static()

    def init(self) -> tuple[Any, Any, Array]:
        active = jnp.ones(self.n, bool)
        return self.model.init_feature_state(), self.model.init(active), active

    def update(self, tracker_state: tuple[Any, Any, Array], inputs: Array) -> tuple[tuple[Any, Any, Array], Estimate]:
        model, (feature_state, state, previous_active), table = (
            self.model,
            tracker_state,
            inputs[_CHANGE_END + 1 :].reshape(3, -1),
        )
        layout = GoalLayout(table[:2], table[2] > 0, inputs[_CHANGE_END])
        feature_state, state = model.change_frame(feature_state, state, FrameChange(*inputs[_SAMPLE_END:_CHANGE_END]))
        state = batch_axes.select_per_batch(
            (previous_active != layout.active).any(),
            model.update_active_goals(state, previous_active, layout.active),
            state,
        )
        feature_state, features = model.extract_features(feature_state, TrajectorySample(*inputs[:_SAMPLE_END]))
        state, estimate = model.update_filter(state, model.compute_likelihood_terms(features, layout))
        return (feature_state, state, layout.active), estimate


def _select_outputs(estimate: Estimate) -> StepOutputs:
    return {"belief": estimate.belief, "changed": estimate.changed}
