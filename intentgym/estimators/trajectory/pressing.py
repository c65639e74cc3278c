"""The adaptive filter for a log of switch presses, in any unit, with gaps, and with a changing set of goals."""

from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, geometry, validation
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.estimators.protocols import Estimate
from intentgym.estimators.switch_input import adaptive_filter, press_model
from intentgym.estimators.switch_input.adaptive_filter import DEFAULT_TRAIT_GRID, Adaptive, AdaptiveState, Arrivals
from intentgym.estimators.switch_input.press_model import Button, SwitchTraits
from intentgym.estimators.trajectory.samples import FrameChange, GoalLayout, TrajectorySample, redistribute_weights

REFERENCE_SPAN_M = 3 * 2**0.5
"""The span of the wheelchair task's circle, for which `Arrivals` has its defaults. Every log is scaled to it."""
_EMPTY_SLOT_WEIGHT = 1e-15
"""The weight of an empty slot. `Adaptive` divides by weights, so none may be 0."""


class PressingTerms(NamedTuple):
    is_run_start: Array
    active: Array
    is_pressed: Array
    goals_m: Array
    pose: Array
    press: Array


class PressingState(NamedTuple):
    adaptive: AdaptiveState

    @property
    def weights(self) -> Array:
        return self.adaptive.goals.weights

    def with_weights(self, weights: Array) -> "PressingState":
        return PressingState(self.adaptive._replace(goals=self.adaptive.goals._replace(weights=weights)))


@pytree
class _MaskedArrivals(Arrivals):
    """`Arrivals` whose next goal is one of the `active` slots."""

    active: Array | bool = True

    def __call__(self, distance_m: Array, driven_m: Array, has_started: Array) -> Any:
        changes = super().__call__(distance_m, driven_m, has_started)
        goal_prior = jnp.where(self.active, changes.next_goal_prior[:-1], _EMPTY_SLOT_WEIGHT)
        return changes._replace(
            next_goal_prior=adaptive_filter.append_value(
                goal_prior * ((1 - self.unlisted) / goal_prior.sum()), self.unlisted
            )
        )


@pytree
class Pressing:
    """Infers a goal from presses of left, forward and right. With no `traits`, it learns them in each run."""

    traits: SwitchTraits = DEFAULT_TRAIT_GRID
    reach: Any = float(Arrivals().reach_m) / REFERENCE_SPAN_M
    """The distance from a goal that counts as arrival, in spans."""
    change_per_span: Any = float(Arrivals().per_m) * REFERENCE_SPAN_M
    kind: ClassVar[str] = "switch"

    def __post_init__(self) -> None:
        bounds = press_model.TRAIT_BOUNDS
        set_frozen_fields(
            self,
            traits=SwitchTraits(
                *(validation.validate_numbers(name, getattr(self.traits, name), *bounds[name]) for name in bounds)
            ),
            reach=validation.validate_number("reach", self.reach, 0, 1),
            change_per_span=validation.validate_number("change_per_span", self.change_per_span, 0, 100),
        )

    def init_feature_state(self) -> tuple[()]:
        return ()

    def extract_features(
        self, feature_state: tuple[()], sample: TrajectorySample
    ) -> tuple[tuple[()], TrajectorySample]:
        return feature_state, sample

    def compute_likelihood_terms(self, sample: TrajectorySample, layout: GoalLayout) -> PressingTerms:
        is_pressed = ~jnp.isnan(sample.x + sample.y + sample.theta + sample.button)
        x, y, theta, button = (jnp.where(is_pressed, v, 0) for v in (sample.x, sample.y, sample.theta, sample.button))
        pose = jnp.stack([x * REFERENCE_SPAN_M, y * REFERENCE_SPAN_M, jnp.cos(theta), jnp.sin(theta)])
        press = jnp.stack([button == each for each in Button]).astype(jnp.float32)
        return PressingTerms(
            sample.is_run_start > 0, layout.active, is_pressed, layout.goals * REFERENCE_SPAN_M, pose, press
        )

    def init(self, active: Array) -> PressingState:
        estimator = self._make_adaptive_filter(jnp.zeros((2, len(active))), active)
        initial_changes = estimator.arrivals(jnp.ones(len(active)), jnp.float32(0), jnp.bool_(False))
        return PressingState(estimator.init()).with_weights(initial_changes.next_goal_prior)

    def update_filter(self, state: PressingState, terms: PressingTerms) -> tuple[PressingState, Estimate]:
        return self.update_with_evidence_probability(state, terms)[:2]

    def update_with_evidence_probability(
        self, state: PressingState, terms: PressingTerms, label: Array | None = None
    ) -> tuple[PressingState, Estimate, Array]:
        """Return the results of `update_filter`, and the predicted probability of the press and the `label`."""
        state = batch_axes.select_per_batch(terms.is_run_start, self.init(terms.active), state)
        evidence = {"pose": terms.pose, "press": terms.press}
        next_state, estimate, probability = self._make_adaptive_filter(
            terms.goals_m, terms.active
        ).update_with_evidence_probability(state.adaptive, evidence, label)
        weights = jnp.where(
            adaptive_filter.append_value(terms.active, True), next_state.goals.weights, _EMPTY_SLOT_WEIGHT
        )
        state = batch_axes.select_per_batch(
            terms.is_pressed, PressingState(next_state).with_weights(weights / weights.sum()), state
        )
        score, changed = estimate.score * terms.is_pressed, estimate.changed & terms.is_pressed
        estimate = Estimate(self.compute_belief(state.weights, terms.active), score, changed, state.weights[-1] > 0.5)
        return state, estimate, jnp.where(terms.is_pressed, probability, 1)

    def update_active_goals(self, state: PressingState, previous_active: Array, active: Array) -> PressingState:
        is_retained = adaptive_filter.append_value(previous_active & active, True)
        return state.with_weights(redistribute_weights(state.weights, self.init(active).weights, is_retained))

    def change_frame(
        self, feature_state: tuple[()], state: PressingState, change: FrameChange
    ) -> tuple[tuple[()], PressingState]:
        position_m = state.adaptive.position_m * change.scale + REFERENCE_SPAN_M * jnp.stack(
            [change.shift_x, change.shift_y]
        )
        return feature_state, PressingState(state.adaptive._replace(position_m=position_m))

    def predict_weights(self, state: PressingState, weights: Array, terms: PressingTerms) -> Array:
        estimator = self._make_adaptive_filter(terms.goals_m, terms.active)
        distance_m = geometry.hypot(*press_model.compute_goal_offsets(terms.goals_m, terms.pose))
        changes = estimator.compute_change_context(state.adaptive, terms.pose, distance_m)
        predicted = (1 - changes.hazard) * weights + (changes.hazard * weights).sum() * changes.next_goal_prior
        return jnp.where(terms.is_pressed, predicted, weights)

    def compute_belief(self, weights: Array, active: Array) -> Array:
        return jnp.where(active, weights[:-1] + weights[-1] / active.sum(), 0)

    def _make_adaptive_filter(self, goals_m: Array, active: Array) -> Adaptive:
        arrivals = _MaskedArrivals(
            self.reach * REFERENCE_SPAN_M, self.change_per_span / REFERENCE_SPAN_M, active=active
        )
        return Adaptive(goals_m, self.traits, arrivals)
