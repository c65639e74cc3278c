"""A model of a person who steers toward one goal after another.

A hypothesis is a goal, a phase and a reach. In the first phase the goal is new, and the person has yet to act on it.
In the others they head for it, directly or by a roundabout way. Evidence and most hazards count for each length
travelled, so neither the sampling rate nor the robot's speed matters. After a change, all other goals are equally
likely, and every goal's evidence has the same weight, near or far. A pause is no evidence, unless it is at a goal.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, fastmath, geometry, validation
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.estimators.detectors import Comparison, NewFavourite
from intentgym.estimators.protocols import Estimate
from intentgym.estimators.trajectory import motion_features
from intentgym.estimators.trajectory.motion_features import FeatureState, MotionFeatures
from intentgym.estimators.trajectory.samples import FrameChange, GoalLayout, TrajectorySample, redistribute_weights

ALARM = NewFavourite(0.7)
PARAMETER_BOUNDS = {
    "direct": (1, 500),
    "roundabout": (0.1, 200),
    "undecided": (0.1, 100),
    "stray_per_span": (1e-3, 10),
    "start_per_s": (0.05, 100),
    "start_per_span": (0.05, 100),
    "change_per_s": (1e-4, 10),
    "change_per_span": (1e-3, 20),
    "reach": (0.005, 0.5),
    "reach_blur": (0.03, 0.6),
    "stay": (1e-3, 1),
    "again": (1e-3, 1),
    "rest_per_s": (1e-3, 10),
    "dwell_per_s": (1e-3, 50),
    "leave_per_span": (1e-3, 200),
    "command_span_per_s": (0.01, 20),
}
"""A reach ends halfway to the next goal. A wider one would drain the neighbours, and so favour far goals."""
_MAX_PATH_SPANS, _MAX_COMMAND_S, _MAX_INTERVAL_S = 0.4, 1.0, 2.0
"""The limits on the path length and the durations that one row counts as, so that a gap has bounded weight."""
_PAUSE_SPANS_PER_S, _ROUNDING_SPANS = 0.01, 1e-6
"""In spans. Time at a lower speed counts partly as a pause, and a shorter displacement is rounding error."""
_MIN_WEIGHT = 1e-10


class SteeringTerms(NamedTuple):
    is_run_start: Array
    active: Array
    moving: Array
    started: Array
    strayed: Array
    changed: Array
    undecided: Array
    """The likelihood in the undecided phase. The next three are `[reaches, n]`."""
    direct: Array
    roundabout: Array
    ended: Array


class SteeringState(NamedTuple):
    weights: Array
    """`[phases, reaches, n]`"""
    leading_goal: Array


@pytree
class Steering:
    """Infers a goal from positions, or from joystick commands. The defaults need no fitting."""

    direct: Any = 40.0
    """The log-likelihood lost for each span of path that brings the goal no nearer, on a direct way."""
    roundabout: Any = 9.0
    undecided: Any = 12.0
    """The log-likelihood lost for each span of any path, before acting on a new goal."""
    stray_per_span: Any = 0.1
    """The rate at which a direct way turns roundabout."""
    start_per_s: Any = 4.0
    """The rate at which a person starts to act on a new goal."""
    start_per_span: Any = 2.0
    change_per_s: Any = 0.02
    """The rate at which a goal is dropped, anywhere on the move."""
    change_per_span: Any = 0.3
    reach: Any = (0.11,)
    """The distance that counts as arrival, in spacings. Given several, the filter infers which holds in each run."""
    reach_blur: Any = 0.35
    """The scale of the logistic distribution of the logarithm of `reach`."""
    stay: Any = 0.2
    """The probability that a goal persists after the arrival."""
    again: Any = 1.0
    """Otherwise, its probability as the next goal, relative to a uniform choice. At 1, arrival never lowers it."""
    rest_per_s: Any = 1.0
    """The log-likelihood that a goal gains for each second within reach: someone with another goal would leave."""
    dwell_per_s: Any = 0.1
    """The rate at which a goal ends while within reach."""
    leave_per_span: Any = 1.0
    command_span_per_s: Any = 0.5
    """The path that a full command counts as, on top of any that is travelled."""
    kind: ClassVar[str] = "steering"

    def __post_init__(self) -> None:
        for name, (low, high) in PARAMETER_BOUNDS.items():
            validate = validation.validate_numbers if name == "reach" else validation.validate_number
            set_frozen_fields(self, **{name: validate(name, getattr(self, name), low * 0.999, high)})
        set_frozen_fields(self, reach=self.reach.reshape(-1))
        validation.validate_integer("The number of reaches", len(self.reach), 1, 8)

    def init_feature_state(self) -> FeatureState:
        return motion_features.init_feature_state()

    def extract_features(
        self, feature_state: FeatureState, sample: TrajectorySample
    ) -> tuple[FeatureState, MotionFeatures]:
        return motion_features.extract_features(feature_state, sample)

    def change_frame(
        self, feature_state: FeatureState, state: SteeringState, change: FrameChange
    ) -> tuple[FeatureState, SteeringState]:
        return motion_features.change_frame(feature_state, change), state

    def compute_likelihood_terms(self, features: MotionFeatures, layout: GoalLayout) -> SteeringTerms:
        dt, dx, dy, command = jnp.minimum(features.dt, _MAX_INTERVAL_S), features.dx, features.dy, features.command
        x, y = layout.goals[0] - features.x, layout.goals[1] - features.y
        displacement = geometry.hypot(dx, dy)
        previous_distance, current_distance = geometry.hypot(x, y) + 1e-9, geometry.hypot(x - dx, y - dy) + 1e-9

        # The motion that counts as evidence starts earlier than this row's, by the deferred displacement.
        start_x, start_y = x + command.deferred_dx, y + command.deferred_dy
        motion_x, motion_y = dx + command.deferred_dx, dy + command.deferred_dy
        motion_length, start_distance = geometry.hypot(motion_x, motion_y), geometry.hypot(start_x, start_y) + 1e-9
        # This is (start_distance - after) / motion_length, in a form that stays precise at a high sampling rate.
        progress = motion_x * (2 * start_x - motion_x) + motion_y * (2 * start_y - motion_y)
        cosine = progress / ((start_distance + current_distance) * (motion_length + 1e-15))

        has_command, ux, uy = (
            ~jnp.isnan(command.ux + command.uy),
            jnp.nan_to_num(command.ux),
            jnp.nan_to_num(command.uy),
        )
        command_magnitude = geometry.hypot(ux, uy)
        cosine = jnp.where(
            has_command, (ux * (x - dx) + uy * (y - dy)) / (current_distance * (command_magnitude + 1e-15)), cosine
        )
        effort = (
            command_magnitude * self.command_span_per_s * jnp.minimum(dt, _MAX_COMMAND_S)
            + jnp.minimum(5 * command_magnitude, 1) * displacement
        )
        path = jnp.where(has_command, effort, motion_length)
        weight = jnp.minimum(path, _MAX_PATH_SPANS)
        wasted = weight * jnp.maximum(1 - cosine, 0)

        # At a low sampling rate the robot can pass a goal between two samples.
        along = jnp.clip((x * dx + y * dy) / (displacement * displacement + 1e-30), 0, 1)
        nearest = geometry.hypot(x - along * dx, y - along * dy) + 1e-9
        was_near, near = (
            self._compute_arrival_probability(distance * (1 / layout.spacing))
            for distance in (previous_distance, nearest)
        )
        end_probability = (1 - self.stay) * (1 - self.again / layout.active.sum(0, dtype=jnp.float32))
        survival = jnp.minimum((1 - near * end_probability) / (1 - was_near * end_probability), 1)
        # The tail of the logistic is truncated, so that a long pause far from every goal is no evidence.
        inside_s = jnp.maximum(2 * near - 1, 0) * dt
        survival *= jnp.exp(-self.dwell_per_s * inside_s - self.leave_per_span * near * weight)
        rest_log_likelihood = self.rest_per_s * inside_s * features.has_departed
        return SteeringTerms(
            features.is_run_start > 0,
            layout.active,
            path > _ROUNDING_SPANS,
            -jnp.expm1(-self.start_per_s * dt - self.start_per_span * path),
            -jnp.expm1(-self.stray_per_span * path),
            -jnp.expm1(-self.change_per_s * jnp.minimum(dt, path / _PAUSE_SPANS_PER_S) - self.change_per_span * path),
            jnp.exp(-self.undecided * weight),
            jnp.exp(rest_log_likelihood - self.direct * wasted),
            jnp.exp(rest_log_likelihood - self.roundabout * wasted),
            jnp.where(displacement + dt > 0, 1 - survival, 0),
        )

    def init(self, active: Array) -> SteeringState:
        phases = batch_axes.append_batch_axes(
            jnp.array([[1.0], [0.0], [0.0]]) / jnp.full(len(self.reach), len(self.reach)), active
        )
        return SteeringState(phases * active / active.sum(0, dtype=jnp.float32), ALARM.init())

    def predict_weights(self, state: SteeringState, weights: Array, terms: SteeringTerms) -> Array:
        return self._propagate_weights(weights, weights.sum(), terms)

    def _propagate_weights(self, weights: Array, total: Array | float, terms: SteeringTerms) -> Array:
        """Apply the transition and the likelihoods. A tiny share of `total` keeps each hypothesis recoverable."""
        n = terms.active.sum(0, dtype=jnp.float32)
        share, is_single_goal = terms.active / jnp.maximum(n - 1, 1), n == 1

        def spread_to_other_goals(leaving: Array) -> Array:
            return (leaving.sum(1, keepdims=True) - ~is_single_goal * leaving) * share

        floor = _MIN_WEIGHT * total * terms.active * terms.undecided
        undecided, direct, roundabout = weights
        newly_directed = undecided * terms.started + spread_to_other_goals((direct + roundabout) * terms.changed)
        direct, roundabout = direct * (1 - terms.changed) + newly_directed, roundabout * (1 - terms.changed)
        roundabout = (roundabout + direct * terms.strayed) * terms.roundabout
        direct = direct * (1 - terms.strayed) * terms.direct
        undecided = undecided * ((1 - terms.started) * terms.undecided)
        undecided += spread_to_other_goals((direct + roundabout) * terms.ended)
        return jnp.stack([undecided, direct * (1 - terms.ended), roundabout * (1 - terms.ended)]) + floor

    def update_weights(self, weights: Array, terms: SteeringTerms) -> Array:
        """Return the posterior weights of `update_filter`, without the alarm. This accepts batch axes."""
        # Without the barriers, XLA recomputes these for each use.
        weights = prevent_fusion(jnp.where(terms.is_run_start, self.init(terms.active).weights, weights))
        weights = prevent_fusion(self._propagate_weights(weights, 1.0, terms))
        return weights / self.compute_belief(weights, terms.active).sum(0)

    def update_filter(self, state: SteeringState, terms: SteeringTerms) -> tuple[SteeringState, Estimate]:
        weights = self.update_weights(state.weights, terms)
        belief = self.compute_belief(weights, terms.active)
        leading_goal, score, changed = detect_goal_change(
            state.leading_goal, jnp.where(terms.moving, belief, 0), terms.is_run_start
        )
        return SteeringState(weights, leading_goal), Estimate(belief, score, changed, jnp.zeros_like(changed))

    def update_active_goals(self, state: SteeringState, previous_active: Array, active: Array) -> SteeringState:
        leading_goal = jnp.where(
            batch_axes.gather_per_batch(active, state.leading_goal), state.leading_goal, ALARM.init()
        )
        return SteeringState(
            redistribute_weights(state.weights, self.init(active).weights, previous_active & active), leading_goal
        )

    def compute_belief(self, weights: Array, active: Array) -> Array:
        goal_weights = weights[0] + weights[1] + weights[2]
        return sum(goal_weights[1:], goal_weights[0])

    def _compute_arrival_probability(self, spacings: Array) -> Array:
        return jax.nn.sigmoid(
            (batch_axes.append_batch_axes(jnp.log(self.reach), spacings) - fastmath.approximate_log(spacings))
            / self.reach_blur
        )


def detect_goal_change(leading_goal: Array, belief: Array, is_run_start: Array) -> tuple[Array, Array, Array]:
    """Return the leading goal, the score and the alarm, which is raised when another goal takes a clear lead."""
    comparison = Comparison(belief, belief, jnp.ones_like(belief), None, None, False)
    return ALARM.update(jnp.where(is_run_start, ALARM.init(), leading_goal), comparison)
