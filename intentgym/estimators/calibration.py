"""Calibration of a detector's threshold to a target false-alarm rate.

An alarm can restart the belief and clear the detector's state, which changes every later score. A quantile of the
scores is therefore not the threshold, and each candidate threshold needs a separate run.
"""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from intentgym.core import validation
from intentgym.core.pytrees import set_frozen_fields
from intentgym.estimators.array_types import Scalar
from intentgym.estimators.bayes_filter import Filter
from intentgym.estimators.detectors.protocols import get_threshold_range
from intentgym.estimators.evidence_validation import MaskLike
from intentgym.estimators.sequence_filtering import track

RATE_TOLERANCE = 0.02
_MAX_BISECTIONS = 20
_MAX_THRESHOLD_MAGNITUDE = 2.0**20
"""Bounds the search if the detector's threshold range is unbounded."""


class Calibration[EstimatorType](NamedTuple):
    estimator: EstimatorType
    """A copy with the threshold set."""
    threshold: float
    false_alarm_rate: float
    """The measured rate for each step. It is at most the target, and well below it only if scores tie."""


class UnreachableRateError(ValueError):
    """No threshold gives the target false-alarm rate."""


def calibrate(
    estimator: Filter,
    log_likelihoods: ArrayLike,
    false_alarm_rate: float,
    changed: ArrayLike | None = None,
    *,
    detection_steps: int = 3,
    active: MaskLike | None = None,
    context: object = None,
) -> Calibration[Filter]:
    """Return a copy of `estimator` whose threshold gives false alarms at a fraction `false_alarm_rate` of the steps.

    `changed` `[..., T]` marks the first signal of each new intention. The first alarm within `detection_steps` of one
    detects it, and all other alarms are false. Without `changed`, every alarm is false. `log_likelihoods`
    `[..., T, n]`, `active` and `context` are passed to `track`.
    """
    detection_steps = validation.validate_integer("detection_steps", detection_steps, 1)
    shape = np.shape(log_likelihoods)[:-1]
    is_change = np.zeros(shape, bool) if changed is None else np.asarray(changed)
    if is_change.dtype != np.bool_ or is_change.shape != shape:
        raise ValueError(
            f"changed must be booleans of shape {shape}, got {is_change.dtype} of shape {is_change.shape}."
        )
    if not is_change.size:
        raise ValueError(f"log_likelihoods has no signals to calibrate on: its shape is {np.shape(log_likelihoods)}.")

    def measure_rate(threshold: float) -> float:
        alarms = np.asarray(track(with_threshold(estimator, threshold), log_likelihoods, active, context).changed)
        return (alarms.sum() - _count_detected_changes(alarms, is_change, detection_steps)) / alarms.size

    return search_threshold(estimator, measure_rate, false_alarm_rate)


def search_threshold[EstimatorType](
    estimator: EstimatorType,
    measure_rate: Callable[[float], float],
    target_rate: float,
    tolerance: float = RATE_TOLERANCE,
) -> Calibration[EstimatorType]:
    """Bisect for a threshold at which `measure_rate` is at most `target_rate`.

    The search stops once the rate is within the relative `tolerance` of the target.
    """
    target_rate = float(target_rate) if isinstance(target_rate, int | float | np.floating) else target_rate
    if not isinstance(target_rate, float) or not 0 < target_rate < 1:
        raise ValueError(f"false_alarm_rate must be a fraction of steps, above 0 and below 1, got {target_rate!r}.")
    lower, upper, rate = _bracket_threshold(measure_rate, target_rate, *get_threshold_range(_find_detector(estimator)))
    for _ in range(_MAX_BISECTIONS):
        if rate >= (1 - tolerance) * target_rate:
            break
        middle = float(np.float32((lower + upper) / 2))
        if (middle_rate := measure_rate(middle)) > target_rate:
            lower = middle
        else:
            upper, rate = middle, middle_rate
    if rate == 0:
        reason = f"at threshold {upper:g} it drops from above that to 0. Use more signals"
        raise _make_unreachable_error(target_rate, reason)
    return Calibration(with_threshold(estimator, upper), upper, float(rate))


def with_threshold[EstimatorType](estimator: EstimatorType, threshold: Scalar) -> EstimatorType:
    """Return a copy of `estimator` whose detector, at any depth of nesting, has this `threshold`."""
    detector = _find_detector(estimator)
    replacement = copy.copy(detector)
    threshold = validation.validate_number("threshold", threshold, *get_threshold_range(detector))
    set_frozen_fields(replacement, threshold=threshold)
    return jax.tree.map(lambda node: replacement if node is detector else node, estimator, is_leaf=_has_threshold)


def get_threshold(estimator: object) -> float | None:
    """Return the threshold of the estimator's detector, or None for the automatic threshold of `KLTest`."""
    threshold = _find_detector(estimator).threshold
    return None if threshold is None else float(threshold)


def _has_threshold(node: object) -> bool:
    return dataclasses.is_dataclass(node) and any(field.name == "threshold" for field in dataclasses.fields(node))


def _find_detector(estimator: object) -> Any:
    """Return the only node of the pytree `estimator` that has a field `threshold`."""
    detectors = [node for node in jax.tree.leaves(estimator, is_leaf=_has_threshold) if _has_threshold(node)]
    if len(detectors) != 1:
        raise ValueError(
            f"The estimator must have one detector with a field `threshold`, but this {type(estimator).__name__} has "
            f"{len(detectors) or 'none'}."
        )
    return detectors[0]


def _bracket_threshold(
    measure_rate: Callable[[float], float], target_rate: float, minimum: float, maximum: float
) -> tuple[float, float, float]:
    """Return a threshold whose rate exceeds `target_rate`, a higher one whose rate does not, and the latter's rate.

    The interval expands from [0, 1], within [`minimum`, `maximum`].
    """
    minimum, maximum = max(minimum, -_MAX_THRESHOLD_MAGNITUDE), min(maximum, _MAX_THRESHOLD_MAGNITUDE)
    lower, upper = (float(np.clip(bound, minimum, maximum)) for bound in (0, 1))
    while (rate := measure_rate(upper)) > target_rate:
        if upper == maximum:
            raise _make_unreachable_error(target_rate, f"the highest threshold, {maximum:g}, still gives {rate:.3g}")
        lower, upper = upper, min(upper + max(abs(upper), 1), maximum)
    while (lower_rate := measure_rate(lower)) <= target_rate:
        upper, rate = lower, lower_rate
        if lower == minimum:
            if rate < (1 - RATE_TOLERANCE) * target_rate:
                raise _make_unreachable_error(target_rate, f"the lowest threshold, {minimum:g}, gives only {rate:.3g}")
            break
        lower = max(lower - max(abs(lower), 1), minimum)
    return lower, upper, rate


def _make_unreachable_error(target_rate: float, reason: str) -> UnreachableRateError:
    return UnreachableRateError(f"A false-alarm rate of {target_rate:g} for each step is out of reach: {reason}.")


def _count_detected_changes(alarms: NDArray[np.bool_], is_change: NDArray[np.bool_], detection_steps: int) -> int:
    """Count the changes that have an alarm within `detection_steps` and before the next change."""
    steps = np.arange(is_change.shape[-1])
    last_change_step = np.maximum.accumulate(np.where(is_change, steps, -detection_steps), axis=-1)
    is_detection = alarms & (steps - last_change_step < detection_steps)
    return len(np.unique(np.cumsum(is_change).reshape(is_change.shape)[is_detection]))
