"""Tests for a change of intention. Each takes only probabilities, so it works with any user model."""

from intentgym.estimators.detectors.distances import ChiSquare, KLTest
from intentgym.estimators.detectors.likelihoods import CUSUM, ConsecutiveLow, MeanLikelihood
from intentgym.estimators.detectors.posteriors import ChangePosterior, NewFavourite
from intentgym.estimators.detectors.protocols import Comparison, Detector

__all__ = [
    "CUSUM",
    "ChangePosterior",
    "ChiSquare",
    "Comparison",
    "ConsecutiveLow",
    "Detector",
    "KLTest",
    "MeanLikelihood",
    "NewFavourite",
]
