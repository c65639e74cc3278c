"""Tests that compare two histograms over the intentions: the prediction and the normalized likelihood."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from intentgym.core import batch_axes
from intentgym.core.pytrees import pytree
from intentgym.estimators import kl_divergence
from intentgym.estimators.array_types import Scalar
from intentgym.estimators.detectors.protocols import Comparison, ThresholdDetector
from intentgym.estimators.probability_floor import Floor


@pytree
class KLTest(ThresholdDetector):
    """The paper's consistency test: the symmetric KL distance between prediction and likelihood (equation 6).

    Both are normalized and floored. `threshold` is in bits, and by default follows the floor and the number
    of active intentions. In a filter without a floor, the test applies the paper's floor to its own inputs.
    """

    threshold: Scalar | None = None
    threshold_range: ClassVar[tuple[float, float]] = 0, np.inf
    restarts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.threshold is not None:
            super().__post_init__()

    def init(self) -> None:
        return None

    def update(self, state: None, comparison: Comparison) -> tuple[None, Array, Array]:
        floor, active, predicted = comparison.floor or Floor(), comparison.active, comparison.predicted
        if not comparison.is_floored:
            predicted = floor(predicted, active)
        score = kl_divergence.compute_symmetric_kl_bits(predicted, floor(comparison.likelihood, active))
        threshold = self.threshold
        if threshold is None:
            n = len(predicted) if active is None else active.sum(0, dtype=score.dtype)
            # The paper's even partition must raise an alarm, and its score equals the threshold up to rounding.
            threshold = kl_divergence.compute_kl_thresholds(n, floor.get_alpha(n)).threshold * (1 - 1e-6)
        return None, score, score > threshold


@pytree
class ChiSquare(ThresholdDetector):
    """Pearson's statistic for whether two histograms have the same distribution: Σ (p − q)² / (p + q), from 0 to 2.

    Demeester and Hüntemann point to such goodness-of-fit tests, through Narsky and Porter, and give no formula. The
    choice is ours. The one-sample form divides by the prediction alone, so the floor would dominate it. These
    histograms hold no counts, so the score has no p-value, and the threshold must be calibrated.
    """

    threshold: Scalar
    threshold_range: ClassVar[tuple[float, float]] = 0, 2
    restarts: ClassVar[bool] = True

    def init(self) -> None:
        return None

    def update(self, state: None, comparison: Comparison) -> tuple[None, Array, Array]:
        p, q = comparison.predicted, comparison.likelihood / batch_axes.sum_first_axis(comparison.likelihood)
        score = batch_axes.sum_first_axis((p - q) ** 2 / jnp.where(p + q > 0, p + q, 1))
        score = jnp.minimum(score, 2)  # rounding must not exceed the maximum threshold
        return None, score, score > self.threshold
