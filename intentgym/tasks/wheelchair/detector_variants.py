"""The wheelchair's estimators in the detector comparison."""

from intentgym import estimators
from intentgym.benchmarks.detector_variants import (
    STANDARD_DETECTORS,
    DetectorVariant,
    DetectorVariants,
    EstimatorFactory,
    make_detector_variants,
)


def _build_variants(make_estimator: EstimatorFactory) -> dict[str, DetectorVariant]:
    fitted, adaptive = make_estimator("kld-fitted"), make_estimator("adaptive")
    detectors_without_kl = {name: detector for name, detector in STANDARD_DETECTORS.items() if name != "kl"}
    # The posterior of a change needs a process model with changes, so the switching transition replaces the floor.
    switching = {"transition": estimators.make("switching", fitted.n).transition, "floor": None}
    return {
        "kld": DetectorVariant(make_estimator("kld"), "ideal", "kl", True),
        "kld-fitted": DetectorVariant(fitted, "fitted", "kl", True),
        **make_detector_variants("fitted", fitted, detectors_without_kl),
        **make_detector_variants("fitted", fitted, {"posterior": estimators.ChangePosterior(window=3)}, **switching),
        **make_detector_variants("adaptive", adaptive),
        "adaptive": DetectorVariant(adaptive, "adaptive", "posterior", True),
        "gru": DetectorVariant(make_estimator("gru"), "gru", "learned", True),
    }


WHEELCHAIR_VARIANTS = DetectorVariants(_build_variants, max_episodes=128)
