"""The recursive Bayes filter of Demeester and Hüntemann, equations 1 and 2.

One update is `predict_belief`, `detect_change`, `condition_on_likelihood` and `apply_floor`, in that order. Arrays over
the intentions are `[n, *batch]`, and all others are `[*batch]`.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes, logspace, validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static
from intentgym.core.runtime import fork_guard
from intentgym.core.runtime.fusion import prevent_fusion
from intentgym.estimators import evidence_validation
from intentgym.estimators.detectors.protocols import Comparison, Detector, has_state_per_intention
from intentgym.estimators.evidence_validation import LogLikelihoodsLike, MaskLike
from intentgym.estimators.probability_floor import Floor, validate_alpha
from intentgym.estimators.protocols import MAX_INTENTIONS, Estimate
from intentgym.estimators.transitions import Hazard, Markov, Stay, Transition

_TRANSITION_MEMBERS = "predict", "predict_in_logs", "keeps_all_alive"
_DETECTOR_MEMBERS = "init", "update", "restarts"


class FilterState(NamedTuple):
    weights: Array
    """`[n, *batch]`: the belief, or its logarithm if the filter `uses_log_space`."""
    active: Array | None
    """`[n, *batch]`: the latest mask, or None if there has been none."""
    detector: Any
    """The detector's state."""


class Prediction(NamedTuple):
    belief: Array
    """The paper's p_pred."""
    inflow: Array
    """The part of `belief` that comes from a change of intention."""


class Detection(NamedTuple):
    detector_state: Any
    score: Array
    alarm: Array
    restart: Array
    """Whether the prediction is replaced by a uniform belief."""


def predict_belief[Context](
    transition: Transition[Context], belief: Array, uniform: Array, context: Context
) -> Prediction:
    """Return p_pred = Σ p_process · p_{k-1}: the last two factors of equation 1, marginalized as in equation 2."""
    flow = transition.predict(belief, uniform, context)
    return Prediction(flow.kept * belief + flow.inflow, flow.inflow)


def detect_change[State](detector: Detector[State], state: State, comparison: Comparison) -> Detection:
    """Test the signal against the prediction. With `KLTest`, this compares equation 6 to the threshold."""
    state, score, alarm = detector.update(state, comparison)
    return Detection(state, score, alarm, alarm if detector.restarts else jnp.bool_(False))


def condition_on_likelihood(
    predicted: Array, likelihood: Array, restart: Array, *, may_be_disjoint: bool
) -> tuple[Array, Array]:
    """Return p_user · p_pred, which is equation 1 before normalization by η, and whether that product is all zero.

    Where it is, or where `restart` is set, a uniform belief replaces p_pred, as the text after equation 7 describes.
    Pass `may_be_disjoint=False` to skip the test if `predicted` has no zeros.
    """
    joint = predicted * likelihood
    is_disjoint = batch_axes.sum_first_axis(joint) == 0 if may_be_disjoint else jnp.bool_(False)
    return jnp.where(restart | is_disjoint, likelihood, joint), is_disjoint


def condition_on_log_likelihood(log_predicted: Array, log_likelihood: Array, restart: Array) -> tuple[Array, Array]:
    """Return the result of `condition_on_likelihood` in log space."""
    log_joint = log_predicted + log_likelihood
    is_disjoint = log_joint.max(0) == -jnp.inf
    return jnp.where(restart | is_disjoint, log_likelihood, log_joint), is_disjoint


def apply_floor(floor: Floor | None, joint: Array, total: Array, active: Array | None) -> Array:
    """Return `joint` normalized by Algorithm 1 or 2, or without a `floor` by η = 1 / `total` of equation 1."""
    return joint / total if floor is None else floor(joint, active)


@pytree
class Filter:
    """A Bayes filter over `n` intentions, whose evidence is one signal's log-likelihoods.

    An update predicts with `transition`, tests with `detector`, multiplies by the likelihood, and applies `floor`.
    """

    n: int = static()
    transition: Transition[Any] = Stay()
    floor: Floor | None = None
    detector: Detector[Any] | None = None
    uses_log_space: bool = static(init=False)
    """Log space is slower, so it is used only if neither the floor nor the transition prevents underflow."""
    supports_batch_axes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        n, transition = validation.validate_integer("n", self.n, 1, MAX_INTENTIONS), self.transition
        validation.validate_component(
            "transition", transition, _TRANSITION_MEMBERS, "Stay(), Hazard(h) or Markov(matrix)"
        )
        if self.detector is not None:
            validation.validate_component("detector", self.detector, _DETECTOR_MEMBERS, "KLTest(), ChangePosterior()")
        if not isinstance(self.floor, Floor | None):
            raise ValueError(f"floor must be None or a Floor, such as Floor(alpha=0.001), got {self.floor!r}.")
        if self.floor is not None and self.floor.alpha is not None:
            validate_alpha(self.floor.alpha, n)
        if isinstance(transition, Hazard) and (shape := np.shape(transition.hazard)) not in ((), (n,)):
            raise ValueError(f"hazard must be one number or {n} of them, got shape {shape}.")
        if isinstance(transition, Markov) and len(transition.matrix) != n:
            raise ValueError(f"The transition matrix must be {n} by {n}, got shape {transition.matrix.shape}.")
        set_frozen_fields(self, n=n, uses_log_space=self.floor is None and not transition.keeps_all_alive(n))

    def init(self, batch_shape: tuple[int, ...] = (), *, masked: bool = False) -> FilterState:
        """Return the state with a uniform belief `[n, *batch_shape]`.

        `masked` allocates the mask in advance, because `lax.scan` needs a state of constant structure.
        """
        fork_guard.raise_if_forked()
        shape = (self.n, *batch_shape)
        weights = jnp.full(shape, -np.log(self.n) if self.uses_log_space else 1 / self.n, jnp.float32)
        detector_state = None
        if self.detector is not None:
            detector_shape = shape if has_state_per_intention(self.detector) else batch_shape
            detector_state = batch_axes.broadcast_to_batch(self.detector.init(), detector_shape)
        return FilterState(weights, jnp.ones(shape, bool) if masked else None, detector_state)

    def count_batch_axes(self, state: FilterState) -> int:
        return state.weights.ndim - 1

    def update(
        self,
        state: FilterState,
        log_likelihood: LogLikelihoodsLike,
        active: MaskLike | None = None,
        context: object = None,
    ) -> tuple[FilterState, Estimate]:
        """Return the next state and the estimate, given one signal's natural `log_likelihood` `[n, *batch]`.

        `active` is a boolean mask of the intentions that exist, and applies until the next mask. `context` is passed to
        the transition. NaN evidence raises `ValueError` outside `jax.jit`, and gives a NaN belief inside it.
        """
        fork_guard.raise_if_forked()
        signal, mask = evidence_validation.validate_signal(
            log_likelihood, state.active if active is None else active, state.weights.shape
        )
        return self.update_unchecked(state, signal.values, None if active is None else mask, context, signal.offset)

    @jax.jit
    def update_unchecked(
        self,
        state: FilterState,
        log_likelihood: Array,
        active: Array | None,
        context: object,
        offset: Array | None = None,
    ) -> tuple[FilterState, Estimate]:
        """Run `update` on `log_likelihood + offset` without validation. Both may have batch axes of size 1."""
        if all(batch_axes.supports_batch_axes(part) for part in (self.transition, self.detector) if part is not None):
            return self._update_belief(state, log_likelihood, active, context, offset)
        log_likelihood = jnp.broadcast_to(log_likelihood, state.weights.shape)
        offset = None if offset is None else jnp.broadcast_to(offset, state.weights.shape[1:])
        return batch_axes.vectorize_over_batch(self._update_belief, self.count_batch_axes(state))(
            state, log_likelihood, active, context, offset
        )

    def _update_belief(
        self, state: FilterState, log_likelihood: Array, active: Array | None, context: object, offset: Array | None
    ) -> tuple[FilterState, Estimate]:
        if active is not None:
            state = self._update_active_intentions(state, active)
        active = state.active
        belief = jnp.exp(state.weights) if self.uses_log_space else state.weights
        uniform = jnp.full_like(belief, 1 / self.n) if active is None else _make_uniform_belief(active)
        log_likelihood, log_scale = _subtract_maximum(log_likelihood.astype(belief.dtype), active)
        likelihood, impossible = jnp.exp(log_likelihood), log_scale == -jnp.inf
        if likelihood.shape != belief.shape:
            likelihood = prevent_fusion(likelihood)  # compute it once, before it is broadcast over a window's copies

        prediction = predict_belief(self.transition, belief, uniform, context)
        if self.detector is None:
            no_alarm = jnp.zeros_like(impossible)
            detection = Detection(None, jnp.zeros_like(log_scale), no_alarm, no_alarm)
        else:
            comparison = self._build_comparison(prediction, likelihood, active, log_scale, offset)
            detection = detect_change(self.detector, state.detector, comparison)

        if self.uses_log_space:
            log_predicted = self.transition.predict_in_logs(state.weights, uniform, context)
            log_joint, is_disjoint = condition_on_log_likelihood(log_predicted, log_likelihood, detection.restart)
            total = jax.nn.logsumexp(log_joint, axis=0)
            weights = log_joint - total
            belief = jnp.exp(weights)
        else:
            # Only a transition with zeros can predict 0, and it needs a floor to reach this branch.
            may_be_disjoint = self.floor is not None and not isinstance(self.transition, Stay)
            joint, is_disjoint = condition_on_likelihood(
                prediction.belief, likelihood, detection.restart, may_be_disjoint=may_be_disjoint
            )
            total = batch_axes.sum_first_axis(joint)
            weights = belief = apply_floor(self.floor, joint, total, active)

        # `track` detects invalid evidence by a NaN score. A sum propagates NaN, whereas XLA's maximum can drop it.
        score = jnp.where(jnp.isnan(total), jnp.nan, detection.score)
        estimate = Estimate(belief, score, detection.alarm, impossible | is_disjoint)
        return FilterState(weights, active, detection.detector_state), estimate

    def _build_comparison(
        self, prediction: Prediction, likelihood: Array, active: Array | None, log_scale: Array, offset: Array | None
    ) -> Comparison:
        is_floored = self.floor is not None and active is None and isinstance(self.transition, Stay)
        if active is not None:
            prediction = _condition_on_active(prediction, active)
        if offset is not None:
            log_scale = log_scale + offset
        return Comparison(prediction.belief, prediction.inflow, likelihood, active, self.floor, is_floored, log_scale)

    def _update_active_intentions(self, state: FilterState, active: Array) -> FilterState:
        """Give each newly active intention the uniform probability, and rescale the retained ones to the remainder."""
        uniform = _make_uniform_belief(active)
        is_retained = active if state.active is None else active & state.active
        retained_weights = jnp.where(is_retained, state.weights, -jnp.inf if self.uses_log_space else 0)
        retained_mass = jnp.where(is_retained, uniform, 0).sum(0)
        if self.uses_log_space:
            log_total = logspace.logsumexp_first_axis(retained_weights)
            weights = jnp.where(
                is_retained & (log_total > -jnp.inf),
                retained_weights - log_total + logspace.safe_log(retained_mass),
                logspace.safe_log(uniform),
            )
        else:
            total = retained_weights.sum(0)
            weights = jnp.where(
                is_retained & (total > 0), retained_mass * retained_weights / jnp.where(total > 0, total, 1), uniform
            )
        return state._replace(weights=weights, active=active)


def _make_uniform_belief(active: Array) -> Array:
    return active / active.sum(0, dtype=jnp.float32)


def _condition_on_active(prediction: Prediction, active: Array) -> Prediction:
    """Renormalize `prediction` over the `active` intentions. A matrix may move some or all mass to inactive ones."""
    mass = jnp.where(active, prediction.belief, 0).sum(0)
    scale = active / jnp.where(mass > 0, mass, 1)
    belief = jnp.where(mass > 0, prediction.belief * scale, _make_uniform_belief(active))
    return Prediction(belief, prediction.inflow * scale)


def _subtract_maximum(log_likelihood: Array, active: Array | None) -> tuple[Array, Array]:
    """Return `log_likelihood` minus its maximum over the `active` intentions, and that maximum.

    A signal that is impossible under every intention becomes zeros, which is no evidence.
    """
    if active is not None:
        log_likelihood = jnp.where(active, log_likelihood, -jnp.inf)
    maximum = batch_axes.reduce_first_axis(jnp.maximum, log_likelihood)
    relative = jnp.where((maximum == -jnp.inf) & (log_likelihood == -jnp.inf), 0, log_likelihood - maximum)
    return relative if active is None else jnp.where(active, relative, -jnp.inf), maximum
