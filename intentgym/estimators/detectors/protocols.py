"""The `Detector` protocol and its input."""

import math
from typing import Any, ClassVar, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array

from intentgym.core import batch_axes, validation
from intentgym.core.pytrees import set_frozen_fields
from intentgym.estimators.array_types import Scalar
from intentgym.estimators.probability_floor import Floor


class Comparison(NamedTuple):
    """A signal's likelihood and the prediction for it. Vectors are `[n, *batch]`, and 0 for an inactive intention."""

    predicted: Array
    """The paper's p_pred."""
    inflow: Array
    """The part of `predicted` that comes from a change."""
    likelihood: Array
    """The paper's p_user, scaled so that its maximum is 1."""
    active: Array | None
    """The mask of the active intentions, or None if all are active."""
    floor: Floor | None
    """The filter's floor."""
    is_floored: bool
    """Whether `predicted` is known to satisfy `floor`."""
    log_scale: Scalar = 0.0
    """The natural logarithm of the factor by which `likelihood` was divided."""

    @property
    def marginal_likelihood(self) -> Array:
        """The signal's likelihood under the prediction, on the scale of `likelihood`. It is never 0."""
        return jnp.maximum(
            batch_axes.sum_first_axis(self.predicted * self.likelihood), jnp.finfo(self.predicted.dtype).tiny
        )


class Detector[State](Protocol):
    """A test for a change of intention, whose alarm is `score > threshold`.

    Three members are optional:

    - `threshold`, a traced field, lets `calibrate` and `with_threshold` set the threshold.
    - `threshold_range` is the `(minimum, maximum)` of valid thresholds.
    - `per_intention = True` gives each leaf of the state an axis `[n]`, with one copy for each intention.
    """

    restarts: ClassVar[bool]
    """Whether an alarm makes the filter replace its prediction with a uniform belief."""

    def init(self) -> State:
        """Return the state before the first signal."""

    def update(self, state: State, comparison: Comparison, /) -> tuple[State, Array, Array]:
        """Return the next state, the scalar score and the boolean alarm."""


def has_state_per_intention(detector: Detector[Any]) -> bool:
    """Return the detector's optional attribute `per_intention`, or False."""
    return getattr(detector, "per_intention", False)


def get_threshold_range(detector: Detector[Any]) -> tuple[float, float]:
    """Return the detector's optional attribute `threshold_range`, or an unbounded range."""
    return getattr(detector, "threshold_range", (-math.inf, math.inf))


class ThresholdDetector:
    """The base of the built-in detectors, which support batch axes and validate `threshold`."""

    threshold: Scalar | None
    threshold_range: ClassVar[tuple[float, float]]
    supports_batch_axes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        set_frozen_fields(
            self, threshold=validation.validate_number("threshold", self.threshold, *self.threshold_range)
        )
