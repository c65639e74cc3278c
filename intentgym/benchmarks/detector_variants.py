"""How a task declares the estimators of the detector comparison."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from intentgym import estimators
from intentgym.estimators import Detector, Estimator, Filter

type EstimatorFactory = Callable[[str], Estimator]
"""Returns the task's estimator of that name."""

STANDARD_DETECTORS: Mapping[str, Detector] = {
    "kl": estimators.KLTest(0),
    "mean": estimators.MeanLikelihood(0),
    "consecutive": estimators.ConsecutiveLow(0),
    "chi-square": estimators.ChiSquare(0),
    "cusum": estimators.CUSUM(0),
}
"""The detectors that work in any filter. Their thresholds are placeholders, which the comparison replaces."""


class DetectorVariant(NamedTuple):
    """One estimator in the detector comparison."""

    estimator: Estimator
    model: str
    """The name of the user model and process model. Variants that share it differ only in their detector."""
    detector: str
    has_default_threshold: bool
    """Whether the estimator is also scored at the threshold that it was built with."""


class DetectorVariants(NamedTuple):
    """The `detectors` field of a `BenchmarkSpec`."""

    build_variants: Callable[[EstimatorFactory], dict[str, DetectorVariant]]
    """Returns the variants by name."""
    max_episodes: int
    """For each user. Thresholds are calibrated on this many episodes too."""


def make_detector_variants(
    model: str, estimator: Estimator, detectors: Mapping[str, Detector] = STANDARD_DETECTORS, **filter_fields: Any
) -> dict[str, DetectorVariant]:
    """Return a variant named `model/detector` for each of `detectors`.

    Each is `estimator`, with that detector and any `filter_fields` replaced in its `Filter`.
    """

    def is_filter(node: object) -> bool:
        return isinstance(node, Filter)

    def replace_detector(detector: Detector) -> Estimator:
        def replace_in_filter(node: object) -> object:
            return dataclasses.replace(node, detector=detector, **filter_fields) if isinstance(node, Filter) else node

        return jax.tree.map(replace_in_filter, estimator, is_leaf=is_filter)

    return {
        f"{model}/{name}": DetectorVariant(replace_detector(detector), model, name, False)
        for name, detector in detectors.items()
    }
