"""Compares change detectors at matched false alarm rates."""

from intentgym.benchmarks.detectors.comparison import (
    DetectorComparison,
    DetectorResults,
    compare,
    configure_comparison,
    configure_comparison_for_cases,
)

__all__ = ["DetectorComparison", "DetectorResults", "compare", "configure_comparison", "configure_comparison_for_cases"]
