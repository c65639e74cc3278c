"""Tests of how likely the signals were under the prediction. Scores and thresholds are in bits.

We know the two tests from robot localisation only through Demeester and Hüntemann's description of them.
"""

import functools
import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, fastmath, validation
from intentgym.core.pytrees import pytree, set_frozen_fields, static
from intentgym.estimators.array_types import Scalar
from intentgym.estimators.detectors.protocols import Comparison, ThresholdDetector

_MAX_BITS = 1e6
"""Replaces infinity, so that a score stays finite."""


def compute_surprisal_bits(comparison: Comparison) -> Array:
    """Return −log₂ Σ prediction × likelihood, which is negative for a density above 1."""
    return jnp.clip(
        -(fastmath.approximate_log(comparison.marginal_likelihood) + comparison.log_scale) / math.log(2),
        -_MAX_BITS,
        _MAX_BITS,
    )


@pytree
class MeanLikelihood(ThresholdDetector):
    """Alarms when the signal's mean likelihood is below `2 ** -threshold`.

    Lenser and Veloso compare the average likelihood of their samples to a threshold, and replace some samples. Ours
    are the mean weighted by the prediction, which is what samples from it estimate, the scale of bits, and the full
    restart. The user model must be normalized over signals: a constant added to its logarithm moves the score.
    """

    threshold: Scalar
    threshold_range: ClassVar[tuple[float, float]] = -_MAX_BITS, _MAX_BITS
    restarts: ClassVar[bool] = True

    def init(self) -> None:
        return None

    def update(self, state: None, comparison: Comparison) -> tuple[None, Array, Array]:
        score = compute_surprisal_bits(comparison)
        return None, score, score > self.threshold


@pytree
class ConsecutiveLow(ThresholdDetector):
    """Alarms when `MeanLikelihood` would for `count` signals in a row.

    Porta, Verbeek and Kröse test their particles' summed likelihood against a threshold a number of consecutive
    times, and then start from a uniform belief. Ours are the default count, resetting the count after an alarm, and
    the score: the minimum surprisal of the last `count` signals, or -1e6 until there are that many.
    """

    threshold: Scalar
    count: int = static(default=2)
    threshold_range: ClassVar[tuple[float, float]] = -_MAX_BITS, _MAX_BITS
    restarts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        set_frozen_fields(self, count=validation.validate_integer("count", self.count, 1, 100))
        super().__post_init__()

    def init(self) -> tuple[Array, ...]:
        """Return the surprisal of each of the previous `count - 1` signals, latest first."""
        return (jnp.float32(-_MAX_BITS),) * (self.count - 1)

    def update(self, state: tuple[Array, ...], comparison: Comparison) -> tuple[tuple[Array, ...], Array, Array]:
        surprisals = compute_surprisal_bits(comparison), *state
        score = functools.reduce(jnp.minimum, surprisals)
        alarm = score > self.threshold
        return tuple(jnp.where(alarm, -_MAX_BITS, bits) for bits in surprisals[:-1]), score, alarm


@pytree
class CUSUM(ThresholdDetector):
    """Page's cumulative sum: S ← max(0, S + log₂(p(signal | a change) / p(signal | the prediction))).

    The recursion is Page's. Ours are the restart, and the model of a change: an intention drawn uniformly from the
    active ones. The sum is reset to 0 after an alarm.
    """

    threshold: Scalar
    threshold_range: ClassVar[tuple[float, float]] = 0, math.inf
    restarts: ClassVar[bool] = True

    def init(self) -> Array:
        return jnp.float32(0)

    def update(self, cumulative_sum: Array, comparison: Comparison) -> tuple[Array, Array, Array]:
        likelihood, active = comparison.likelihood, comparison.active
        n = len(likelihood) if active is None else active.sum(0, dtype=likelihood.dtype)
        likelihood_ratio = batch_axes.sum_first_axis(likelihood) / n / comparison.marginal_likelihood
        score = jnp.maximum(cumulative_sum + fastmath.approximate_log(likelihood_ratio) / math.log(2), 0)
        alarm = score > self.threshold
        return jnp.where(alarm, 0, score), score, alarm
