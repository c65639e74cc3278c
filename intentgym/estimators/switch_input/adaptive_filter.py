"""A switching filter for a switch driver, which estimates the driver's traits online."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, fastmath, geometry, logspace, validation
from intentgym.core.pytrees import pytree, set_frozen_fields
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.estimators.array_types import Scalar
from intentgym.estimators.bayes_filter import Filter, FilterState, predict_belief
from intentgym.estimators.detectors import ChangePosterior, Detector
from intentgym.estimators.protocols import Estimate
from intentgym.estimators.switch_input import press_model
from intentgym.estimators.switch_input.press_model import NO_PRESS, Button, SwitchTraits
from intentgym.estimators.transitions import Flow

DEFAULT_TRAIT_GRID = SwitchTraits(
    slip=(0.003, 0.015, 0.05, 0.1, 0.16, 0.25, 0.4),
    lag=(0, 0.04, 0.12, 0.2, 0.3, 0.42, 0.6),
    thrift=(0, 0.5, 1, 1.6),
    weak=(-0.6, -0.35, -0.17, -0.04, 0, 0.04, 0.17, 0.35, 0.6),
)
"""The candidate values of each trait. They extend well beyond the ranges of the simulated users."""
_MIN_TRAIT_MASS = 5e-5
"""Spread uniformly over a trait's values in each update, so that the filter follows a driver whose traits change."""
_MIN_PRESS_PROBABILITY = 1e-7
_REACHED_GOAL_WEIGHT = 1e-3
"""The prior weight, relative to other goals, that the next goal is one that the driver has already reached."""


class GoalChangeContext(NamedTuple):
    """The transition's context. Both arrays are `[n + 1, *batch]`, and the last entry is the unlisted goal."""

    hazard: Array
    """The probability that each goal has ended since the previous press."""
    next_goal_prior: Array
    """The distribution of the goal after a change."""


@pytree
class _GoalChangeTransition:
    """Ends each goal with its hazard, and samples the next goal from the context's prior."""

    supports_batch_axes: ClassVar[bool] = True

    def predict(self, belief: Array, uniform: Array, changes: GoalChangeContext) -> Flow:
        return Flow(1 - changes.hazard, batch_axes.sum_first_axis(changes.hazard * belief) * changes.next_goal_prior)

    def predict_in_logs(self, log_belief: Array, uniform: Array, changes: GoalChangeContext) -> Array:
        return logspace.safe_log(predict_belief(self, jnp.exp(log_belief), uniform, changes).belief)

    def keeps_all_alive(self, n: int) -> bool:
        return True


@pytree
class Arrivals:
    """The model of when a goal ends: within `reach_m` of it, or at the rates `per_m` driven and `per_press`."""

    reach_m: Any = 0.35
    per_m: Scalar = 0.08
    per_press: Scalar = 0.001
    unlisted: Scalar = 0.01
    """The probability that a new goal is not one of the listed goals."""
    unlisted_per_press: Scalar = 0.05
    """The rate at which an unlisted goal ends. Its position is unknown, so an arrival cannot be observed."""

    def __post_init__(self) -> None:
        bounds_by_name = {"reach_m": (0, 1e4), "per_m": (0, 1e4), "per_press": (1e-6, 1), "unlisted": (1e-9, 0.5)}
        for name, bounds in (bounds_by_name | {"unlisted_per_press": (0, 1)}).items():
            set_frozen_fields(self, **{name: validation.validate_number(name, getattr(self, name), *bounds)})

    def __call__(self, distance_m: Array, driven_m: Array, has_started: Array) -> GoalChangeContext:
        """Return the context after driving `driven_m` to a position `distance_m` `[n, *batch]` from the goals."""
        is_reached = has_started & (distance_m <= self.reach_m)
        hazard = jnp.where(is_reached, 1, 1 - (1 - self.per_press) * jnp.exp(-self.per_m * driven_m))
        prior = jnp.where(is_reached, _REACHED_GOAL_WEIGHT, 1.0)
        prior = prior * ((1 - self.unlisted) / batch_axes.sum_first_axis(prior))
        return GoalChangeContext(append_value(hazard, self.unlisted_per_press), append_value(prior, self.unlisted))


class AdaptiveState(NamedTuple):
    goals: FilterState
    """The filter over the `n` goals and, last, the unlisted goal."""
    trait_weights: SwitchTraits
    """`[values, n + 1, *batch]`: the probability of each value of each trait, given each goal."""
    position_m: Array
    """`[2, *batch]`: the position at the previous press."""
    previous_button: Array
    """A `Button`, or `NO_PRESS` before the first press."""


@pytree
class Adaptive:
    """Infers a driver's goal and traits together, from the `pose` and the one-hot `press` made there.

    After each press, the joint posterior is projected onto one in which the traits are independent given the goal.
    A press that later evidence reveals as a slip therefore still updates the slip rate.

    `goals_m` is `[2, n]`. A trait in `traits` is one value if it is known, or else its candidate values. With prior
    probability `faultless` it is the candidate nearest 0, and otherwise uniform over all. The estimate's `impossible`
    is set if an unlisted goal has more than half of the probability, which is spread uniformly over the belief.
    """

    goals_m: Any
    traits: SwitchTraits
    faultless: Scalar
    arrivals: Arrivals
    filter: Filter
    supports_batch_axes: ClassVar[bool] = True
    validate_evidence = staticmethod(press_model.validate_evidence)

    def __init__(
        self,
        goals_m: Any,
        traits: SwitchTraits = DEFAULT_TRAIT_GRID,
        arrivals: Arrivals = Arrivals(),  # noqa: B008 (it is immutable)
        detector: Detector[Any] | None = ChangePosterior(0.53, window=3),  # noqa: B008
        faultless: Scalar = 0.6,
    ) -> None:
        goals_m = press_model.SwitchModel(goals_m).goals_m
        if not isinstance(traits, SwitchTraits):
            raise ValueError(
                f"traits must be a SwitchTraits, such as SwitchTraits(slip=0.1, lag=(0, 0.2, 0.4)), got {traits!r}."
            )
        if not isinstance(arrivals, Arrivals):
            raise ValueError(f"arrivals must be an Arrivals, such as Arrivals(reach_m=0.5), got {arrivals!r}.")
        bounds_by_name = press_model.TRAIT_BOUNDS
        values = SwitchTraits(
            *(
                validation.validate_numbers(name, getattr(traits, name), *bounds_by_name[name]).reshape(-1)
                for name in bounds_by_name
            )
        )
        if empty_names := [name for name, candidates in values._asdict().items() if not candidates.size]:
            raise ValueError(f"{empty_names[0]} needs at least one value.")
        goal_filter = Filter(goals_m.shape[1] + 1, _GoalChangeTransition(), detector=detector)
        set_frozen_fields(
            self,
            goals_m=goals_m,
            traits=values,
            faultless=validation.validate_number("faultless", faultless, 0, 1),
            arrivals=arrivals,
            filter=goal_filter,
        )

    @property
    def n(self) -> int:
        return self.filter.n - 1

    def init(self) -> AdaptiveState:
        unlisted = self.arrivals.unlisted
        prior = append_value(jnp.full(self.n, (1 - unlisted) / self.n, jnp.float32), unlisted)
        nearest_zero_masks = (
            batch_axes.keep_first_true(abs(values) == abs(values).min()) for values in map(jnp.asarray, self.traits)
        )
        trait_priors = SwitchTraits(
            *(
                (self.faultless * mask + (1 - self.faultless) / len(mask)).astype(jnp.float32)
                for mask in nearest_zero_masks
            )
        )
        trait_weights = batch_axes.broadcast_to_batch(trait_priors, (self.filter.n,))
        goals = self.filter.init()._replace(weights=prior)
        return AdaptiveState(goals, trait_weights, jnp.zeros(2, jnp.float32), jnp.int32(NO_PRESS))

    def update(self, state: AdaptiveState, evidence: Mapping[str, Array]) -> tuple[AdaptiveState, Estimate]:
        """Return the next state and the estimate, given `pose` `[4, *batch]` and the one-hot `press` `[3, *batch]`."""
        self.validate_evidence(evidence)
        return self.update_with_evidence_probability(state, evidence)[:2]

    def update_with_evidence_probability(
        self, state: AdaptiveState, evidence: Mapping[str, Array], label: Array | None = None
    ) -> tuple[AdaptiveState, Estimate, Array]:
        """Return the result of `update`, without validation, and the predictive probability of the evidence.

        A `label` of 0 or more is the index of the true goal. It is used in fitting, and is part of the evidence.
        """
        pose, press = (jnp.asarray(evidence[name], jnp.float32) for name in ("pose", "press"))
        belief = state.goals.weights
        offsets_m = press_model.compute_goal_offsets(self.goals_m, pose)
        changes = prevent_fusion(self.compute_change_context(state, pose, geometry.hypot(*offsets_m)))
        trait_weights = SwitchTraits(
            *(self._predict_trait_weights(weights, belief, changes) for weights in state.trait_weights)
        )
        values = SwitchTraits(*(batch_axes.append_batch_axes(candidates, belief) for candidates in self.traits))
        likelihood, trait_weights = _condition_traits(values, trait_weights, offsets_m, press, state.previous_button)
        if label is not None:
            index = batch_axes.append_batch_axes(jnp.arange(self.filter.n), label)
            likelihood *= jnp.where((label < 0) | (label == index), 1, _MIN_PRESS_PROBABILITY**2)
        predicted = predict_belief(self.filter.transition, belief, changes.next_goal_prior, changes).belief
        evidence_probability = batch_axes.sum_first_axis(predicted * likelihood)
        goals, estimate = self.filter.update_unchecked(state.goals, fastmath.approximate_log(likelihood), None, changes)
        unlisted = estimate.belief[-1]
        estimate = estimate._replace(belief=estimate.belief[:-1] + unlisted / self.n, impossible=unlisted > 0.5)
        button = (press[Button.FORWARD] + 2 * press[Button.RIGHT]).astype(jnp.int32)
        return AdaptiveState(goals, trait_weights, pose[:2], button), estimate, evidence_probability

    def compute_change_context(self, state: AdaptiveState, pose: Array, distance_m: Array) -> GoalChangeContext:
        """Return the context of the move from the previous press to `pose`, which is `distance_m` from each goal."""
        has_started = state.previous_button != NO_PRESS
        return self.arrivals(distance_m, has_started * geometry.hypot(*(pose[:2] - state.position_m)), has_started)

    def traits_of(self, state: AdaptiveState) -> SwitchTraits:
        """Return the posterior mean of each trait."""
        belief = state.goals.weights
        means_per_goal = (
            batch_axes.sum_first_axis(weights * batch_axes.append_batch_axes(values, belief))
            for weights, values in zip(state.trait_weights, self.traits, strict=True)
        )
        return SwitchTraits(*(batch_axes.sum_first_axis(belief * mean) for mean in means_per_goal))

    def _predict_trait_weights(self, weights: Array, belief: Array, changes: GoalChangeContext) -> Array:
        """Return one trait's `weights` given each goal after the goal transition, which leaves the trait unchanged."""
        joint = jnp.swapaxes(weights * belief, 0, 1)
        context = GoalChangeContext(*(array[:, None] for array in changes))
        predicted = predict_belief(self.filter.transition, joint, joint, context).belief
        return _normalize_trait_weights(jnp.swapaxes(predicted, 0, 1))


def _condition_traits(
    values: SwitchTraits, weights: SwitchTraits, offsets_m: tuple[Array, Array], press: Array, previous_button: Array
) -> tuple[Array, SwitchTraits]:
    """Return the likelihood `[goals, *batch]` of `press`, and the trait `weights` conditioned on it.

    `values` and `weights` broadcast to `[values of a trait, goals, *batch]`.
    """
    listed = press_model.compute_intended_probabilities(
        values.thrift, prevent_fusion(geometry.compute_bearing_rad(*offsets_m)), previous_button
    )
    intended = prevent_fusion(
        [
            append_value(listed[button], _compute_unlisted_probability(button, previous_button), axis=1)
            for button in Button
        ]
    )
    weak_sides = jnp.maximum(values.weak, 0), jnp.maximum(-values.weak, 0)
    mean_intended = [batch_axes.sum_first_axis(weights.thrift * probability) for probability in intended]
    mean_slip = batch_axes.sum_first_axis(weights.slip * values.slip)
    mean_lag = batch_axes.sum_first_axis(weights.lag * values.lag)
    mean_weak_sides = [batch_axes.sum_first_axis(weights.weak * side) for side in weak_sides]

    # The likelihood is linear in each argument, so passing an argument's mean marginalizes that trait exactly.
    def compute_likelihood(
        intended: Sequence[Array] = mean_intended,
        slip: Array = mean_slip,
        lag: Array = mean_lag,
        weak_sides: Sequence[Array] = mean_weak_sides,
    ) -> Array:
        registered = press_model.compute_registered_probabilities(intended, previous_button, slip, lag, *weak_sides)
        return jnp.maximum(press_model.select_press_probability(press, registered), _MIN_PRESS_PROBABILITY)

    goal_likelihood = prevent_fusion(compute_likelihood())
    trait_likelihoods = SwitchTraits(
        slip=compute_likelihood(slip=values.slip),
        lag=compute_likelihood(lag=values.lag),
        thrift=compute_likelihood(intended=intended),
        weak=compute_likelihood(weak_sides=weak_sides),
    )
    posteriors = (prior * likelihood for prior, likelihood in zip(weights, trait_likelihoods, strict=True))
    return goal_likelihood, SwitchTraits(*map(_normalize_trait_weights, posteriors))


def _compute_unlisted_probability(button: Button, previous_button: Array) -> Array:
    """Return the probability of `button` for the unlisted goal: half uniform, and half a repeat of the last press."""
    return jnp.where(previous_button == NO_PRESS, 1 / 3, 1 / 6 + (previous_button == button) / 2).astype(jnp.float32)


def append_value(values: Array, last: Scalar, axis: int = 0) -> Array:
    """Return `values` with `last` broadcast and appended along `axis`."""
    shape = (*values.shape[:axis], 1, *values.shape[axis + 1 :])
    return jnp.concatenate([values, jnp.broadcast_to(jnp.asarray(last, values.dtype), shape)], axis)


def _normalize_trait_weights(weights: Array) -> Array:
    weights = prevent_fusion(weights)
    return prevent_fusion(
        weights / batch_axes.sum_first_axis(weights) * (1 - _MIN_TRAIT_MASS) + _MIN_TRAIT_MASS / len(weights)
    )
