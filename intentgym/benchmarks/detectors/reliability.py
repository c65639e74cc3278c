"""Reliability diagrams: a belief's accuracy as a function of its confidence."""

import numpy as np
import pandas as pd

from intentgym.benchmarks.detectors.recorded_episodes import ScoredBeliefs

BIN_COUNT = 10


def compute_reliability_bins(beliefs: ScoredBeliefs) -> pd.DataFrame:
    """Return the step count, mean confidence and mean accuracy of each non-empty confidence bin."""
    bin_indices = np.minimum(beliefs.confidence * BIN_COUNT, BIN_COUNT - 1).astype(int)
    steps, confidence, accuracy = (np.bincount(bin_indices, weights, BIN_COUNT) for weights in (None, *beliefs))
    non_empty = np.flatnonzero(steps)
    return pd.DataFrame(
        {
            "bin_low": non_empty / BIN_COUNT,
            "bin_high": (non_empty + 1) / BIN_COUNT,
            "steps": steps[non_empty],
            "confidence": confidence[non_empty] / steps[non_empty],
            "accuracy": accuracy[non_empty] / steps[non_empty],
        }
    )


def compute_expected_calibration_error(bins: pd.DataFrame) -> float:
    """Return the mean of `|confidence - accuracy|` over `bins`, weighted by their step counts."""
    return np.average(abs(bins["confidence"] - bins["accuracy"]), weights=bins["steps"]) if len(bins) else np.nan
