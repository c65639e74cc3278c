"""The room's estimators in the detector comparison."""

from intentgym import estimators
from intentgym.benchmarks.detector_variants import (
    STANDARD_DETECTORS,
    DetectorVariant,
    DetectorVariants,
    EstimatorFactory,
    make_detector_variants,
)


def _build_variants(make_estimator: EstimatorFactory) -> dict[str, DetectorVariant]:
    continuous = make_estimator("continuous")
    # Ten samples span the two seconds within which an alarm detects a change.
    detectors = {**STANDARD_DETECTORS, "posterior": estimators.ChangePosterior(window=10)}
    return {
        "continuous": DetectorVariant(continuous, "continuous", "favourite", True),
        **make_detector_variants("continuous", continuous, detectors),
        "gru": DetectorVariant(make_estimator("gru"), "gru", "learned", True),
    }


ROOM_VARIANTS = DetectorVariants(_build_variants, max_episodes=64)
