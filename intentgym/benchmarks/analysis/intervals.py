"""95% confidence intervals from independent samples. Element `i` of every array belongs to sample `i`."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

RESAMPLE_COUNT = 2000
MAX_SAMPLES = 1024
"""The bootstrap sums more samples than this into this many, which bounds its time and memory."""
_TAIL_PROBABILITY = 0.025

Numbers = NDArray[Any]
"""Boolean, integer or floating-point values."""


class ConfidenceInterval(NamedTuple):
    """A point estimate and its bounds. The bounds are NaN if there are too few samples or `value` is not finite."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan

    def scale(self, factor: float) -> "ConfidenceInterval":
        low, high = (self.low, self.high) if factor > 0 else (self.high, self.low)
        # Adding 0.0 turns -0.0 into 0.0.
        return ConfidenceInterval(*(factor * x + 0.0 for x in (self.value, low, high)))

    def clip(self, minimum: float, maximum: float) -> "ConfidenceInterval":
        """Restrict the bounds to `[minimum, maximum]`, and keep `value` between them."""
        low, high = np.maximum(self.low, minimum), np.minimum(self.high, maximum)
        return ConfidenceInterval(self.value, np.minimum(low, self.value), np.maximum(high, self.value))


def estimate_ratio(
    numerators: Numbers, denominators: Numbers, *, is_proportion: bool = False, is_count: bool = False
) -> ConfidenceInterval:
    """Estimate `sum(numerators) / sum(denominators)`, which is infinite if only the denominator is 0.

    Set `is_proportion` if `0 <= numerators <= denominators`, and `is_count` if `numerators` count events with no
    upper limit.
    """
    numerators, denominators = np.asarray(numerators, float), np.asarray(denominators, float)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = numerators.sum() / denominators.sum()
    if len(numerators) < 2 or not np.isfinite(ratio):
        return ConfidenceInterval(ratio)
    if is_proportion:
        # A float32 mean times its count can exceed the count.
        numerators = np.clip(numerators, 0, denominators)
        bounds = _bootstrap_bounds(numerators, denominators, is_proportion=True)
        return ConfidenceInterval(min(ratio, 1), *bounds).clip(0, 1)
    if is_count:
        bounds = _bootstrap_bounds(numerators, denominators, is_proportion=False)
        return ConfidenceInterval(ratio, *bounds).clip(0, np.inf)
    is_informative = (denominators != 0) | (numerators != 0)
    if not is_informative.all():
        numerators, denominators = numerators[is_informative], denominators[is_informative]
    return ConfidenceInterval(ratio, *_compute_fieller_bounds(ratio, numerators - ratio * denominators, denominators))


def estimate_difference(
    first: tuple[Numbers, Numbers],
    second: tuple[Numbers, Numbers],
    *,
    is_proportion: bool = False,
    is_count: bool = False,
) -> ConfidenceInterval:
    """Estimate the ratio of `first` minus that of `second`: `(numerators, denominators)` of the same samples."""
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = [numerators.sum() / denominators.sum() for numerators, denominators in (first, second)]
        difference = ratios[0] - ratios[1]
    if len(first[0]) < 2 or not np.isfinite(difference):
        return ConfidenceInterval(difference)
    residuals = [(a - ratio * b) / b.sum() for ratio, (a, b) in zip(ratios, (first, second), strict=True)]
    # Fieller's interval allows for the variance of one denominator, so it gets the larger.
    denominators = max((b / b.sum() for _, b in (first, second)), key=np.var)
    is_informative = (first[1] != 0) | (second[1] != 0) | (residuals[0] != residuals[1])
    differences = residuals[0] - residuals[1]
    low, high = _compute_fieller_bounds(difference, differences[is_informative], denominators[is_informative])
    if is_proportion or is_count:  # equal events in every sample do not prove equal rates
        no_events = np.zeros(len(denominators))
        margin = estimate_ratio(no_events, first[1], is_proportion=is_proportion, is_count=is_count).high
        low, high = np.minimum(low, difference - margin), np.maximum(high, difference + margin)
    return ConfidenceInterval(difference, low, high)


def estimate_mean(values: Numbers) -> ConfidenceInterval:
    """Estimate the mean of `values`, with Student's interval."""
    mean = float(values.mean())
    if len(values) < 2 or not np.isfinite(mean):
        return ConfidenceInterval(mean)
    margin = _get_critical_value(len(values)) * values.std(ddof=1) / np.sqrt(len(values))
    return ConfidenceInterval(mean, mean - margin, mean + margin)


def estimate_median(
    values: Numbers, sample_indices: NDArray[np.intp], counts: Numbers, censored_at: float = np.inf
) -> ConfidenceInterval:
    """Estimate the lower median of `values`, with Woodruff's (1952) interval.

    Value `i` belongs to sample `sample_indices[i]`. Sample `j` has `counts[j]` values, and those missing from `values`
    are infinite. A value of `censored_at` means at least that much, so it is no upper bound.
    """
    total = int(counts.sum())
    if not total:
        return ConfidenceInterval()
    ordered = np.concatenate([[-np.inf], np.sort(values), [np.inf]])

    def get_quantile(probability: float) -> float:
        return ordered[int(np.clip(np.ceil(probability * total), 0, len(values) + 1))]

    median, sample_count = get_quantile(0.5), int(np.count_nonzero(counts))
    if sample_count < 2:
        return ConfidenceInterval(median)
    # With ties the empirical distribution function jumps at the median, so take the larger variance of its two sides.
    variance = 0.0
    for is_below in values < median, values <= median:
        below_counts = np.bincount(sample_indices, is_below, len(counts))
        variance = max(variance, np.sum((below_counts - below_counts.sum() / total * counts) ** 2) / total**2)
    margin = _get_critical_value(sample_count) * np.sqrt(variance * sample_count / (sample_count - 1))
    margin = np.maximum(margin, _compute_zero_event_bound(sample_count))
    low, high = get_quantile(0.5 - margin), get_quantile(0.5 + margin)
    return ConfidenceInterval(median, min(low, censored_at), high if high < censored_at else np.inf)


def _get_critical_value(sample_count: int) -> float:
    return stdtrit(sample_count - 1, 1 - _TAIL_PROBABILITY)


def _compute_zero_event_bound(sample_count: int) -> float:
    """Return Clopper and Pearson's upper bound on the probability of an event that occurred in no sample."""
    return 1 - _TAIL_PROBABILITY ** (1 / sample_count)


def _compute_fieller_bounds(ratio: float, residuals: Numbers, denominators: Numbers) -> tuple[float, float]:
    """Return Fieller's (1954) bounds, given `residuals = numerators - ratio * denominators`.

    Equal `denominators` give Student's. On the side to which the residuals are skewed, the critical value is that of
    the ABC interval (DiCiccio and Efron, 1992). A bound is infinite if `sum(denominators)` is too uncertain.
    """
    sample_count, total = len(denominators), denominators.sum()
    if sample_count < 2:
        return np.nan, np.nan
    squares = residuals * residuals
    if not (sum_of_squares := squares.sum()):
        return ratio, ratio
    acceleration = np.sum(squares * residuals) / (6 * sum_of_squares**1.5)
    covariance, denominator_variance = np.sum(residuals * denominators), sample_count * denominators.var()
    student = _get_critical_value(sample_count)

    def compute_margin(sign: int) -> float:
        shifted = student + sign * acceleration
        critical = max(student, shifted / (1 - sign * acceleration * shifted) ** 2)
        factor = critical**2 * sample_count / (sample_count - 1)
        discriminant = covariance**2 + (total**2 / factor - denominator_variance) * sum_of_squares
        denominator = sign * covariance + np.sqrt(discriminant) if discriminant >= 0 else 0
        return sum_of_squares / denominator if denominator > 0 else np.inf

    return ratio - compute_margin(-1), ratio + compute_margin(1)


def _bootstrap_bounds(numerators: Numbers, denominators: Numbers, *, is_proportion: bool) -> tuple[float, float]:
    """Return percentiles of the Bayesian bootstrap (Rubin, 1981) with one extreme pseudo-sample, as in Gaffke (2005).

    The pseudo-sample lies beyond the observed ratios by a margin that shrinks with the sample count. Binary samples
    give Clopper and Pearson's interval. The weights are fixed and positive, so both bounds are monotone in
    `numerators`.
    """
    unobserved_probability = _compute_zero_event_bound(int(np.count_nonzero(denominators)))
    if len(denominators) > MAX_SAMPLES:
        pool_indices = np.arange(len(denominators)) % MAX_SAMPLES
        numerators, denominators = np.bincount(pool_indices, numerators), np.bincount(pool_indices, denominators)
    has_denominator = denominators > 0
    ratios, mean_denominator = (
        numerators[has_denominator] / denominators[has_denominator],
        denominators[has_denominator].mean(),
    )
    min_ratio = ratios.min() * (1 - unobserved_probability)
    if is_proportion:
        max_ratio = ratios.max() + (1 - ratios.max()) * unobserved_probability
    else:
        max_ratio = max(ratios.max(), 1 / mean_denominator) / (1 - unobserved_probability)

    # Sorting makes the result independent of the samples' order. A proportion's complement keeps float32
    # precise near 1.
    order = np.lexsort((numerators, denominators))
    weights = _get_bootstrap_weights()
    resampled_numerators, resampled_denominators = (
        (column[order].astype(np.float32) @ weights[1 : len(order) + 1]).astype(float)
        for column in (numerators, denominators - numerators if is_proportion else denominators)
    )
    pseudo_denominators = weights[0].astype(float) * mean_denominator
    resampled_denominators += pseudo_denominators + (resampled_numerators if is_proportion else 0)
    tail_index = int(_TAIL_PROBABILITY * RESAMPLE_COUNT) - 1
    low, high = (
        np.partition((resampled_numerators + pseudo_denominators * extreme) / resampled_denominators, index)[index]
        for extreme, index in ((min_ratio, tail_index), (max_ratio, -1 - tail_index))
    )
    if is_proportion:
        return min(low, 1 - unobserved_probability), max(high, unobserved_probability)
    return low, high


@functools.cache
def _get_bootstrap_weights() -> NDArray[np.float32]:
    """Return exponential weights `[1 + MAX_SAMPLES, RESAMPLE_COUNT]`. Each row is stratified, to reduce the error."""
    quantiles = -np.log1p(-(np.arange(RESAMPLE_COUNT) + 0.5) / RESAMPLE_COUNT)
    return np.random.default_rng(0).permuted(np.tile(quantiles.astype(np.float32), (1 + MAX_SAMPLES, 1)), axis=1)
