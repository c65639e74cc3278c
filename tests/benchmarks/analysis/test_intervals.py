"""Confidence intervals against exact references, and their coverage in seeded simulations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from intentgym.benchmarks.analysis.intervals import (
    MAX_SAMPLES,
    estimate_difference,
    estimate_mean,
    estimate_median,
    estimate_ratio,
)


def measure_coverage(simulate, true_value, repetitions=1000):
    """Return the fraction of intervals from `simulate(rng)` that contain `true_value`. Its standard error is 0.007."""
    rng = np.random.default_rng(1)
    _, lows, highs = np.transpose([simulate(rng) for _ in range(repetitions)])
    return np.mean((lows <= true_value) & (true_value <= highs))


def test_mean_interval_matches_student():
    values = np.random.default_rng(0).normal(3, 2, 12)
    assert estimate_mean(values) == pytest.approx((values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()))
    symmetric = np.concatenate([values, 6 - values])
    expected = stats.ttest_1samp(symmetric, 0).confidence_interval()
    assert estimate_ratio(symmetric, np.ones(24)) == pytest.approx((3, *expected))


def test_ratio_bounds_invert_t_test():
    denominators = np.repeat([2.0, 5, 9, 14], 2)
    numerators = 3 * denominators + np.array([1, -1, 2, -2, 5, -5, 4, -4])
    for bound in estimate_ratio(numerators, denominators)[1:]:
        assert stats.ttest_1samp(numerators - bound * denominators, 0).pvalue == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("successes", "trials"),
    [(0, 1000), (1, 1000), (30, 1000), (995, 1000), (1000, 1000), (3, 5), (0, 10**6), (9, 10**6)],
)
def test_binary_proportion_interval_matches_clopper_pearson(successes, trials):
    low, high = stats.binomtest(successes, trials).proportion_ci(method="exact")
    interval = estimate_ratio(np.arange(trials) < successes, np.ones(trials), is_proportion=True)
    assert interval[1:] == pytest.approx((low, high), abs=0.04 * (high - low))


@pytest.mark.parametrize("event_count", [0, 1, 5, 30])
def test_rare_count_interval_matches_exact_poisson(event_count):
    low, high = np.nan_to_num(stats.gamma.ppf([0.025, 0.975], [event_count, event_count + 1])) / 1000
    interval = estimate_ratio(np.arange(1000) < event_count, np.ones(1000), is_count=True)
    assert interval[1:] == pytest.approx((low, high), abs=0.04 * (high - low))


@pytest.mark.parametrize("kind", ["is_proportion", "is_count"])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    sample_count=st.sampled_from([2, 3, 10, 128, MAX_SAMPLES + 50]),
    max_denominator=st.sampled_from([1, 3, 1000]),
    probability=st.sampled_from([0, 0.01, 0.5, 0.99]),
    seed=st.integers(0, 1000),
)
def test_added_events_never_lower_a_bound(kind, sample_count, max_denominator, probability, seed):
    rng = np.random.default_rng(seed)
    denominators = rng.integers(max_denominator + 1, size=sample_count) + (np.arange(sample_count) == 0)
    numerators, intervals = rng.binomial(denominators, probability), []
    for index in rng.integers(sample_count, size=8):
        intervals.append(estimate_ratio(numerators, denominators, **{kind: True}))
        numerators[index] = min(numerators[index] + rng.choice([1, max_denominator]), denominators[index])
    values, lows, highs = np.transpose(intervals)
    assert np.all(np.diff(intervals, axis=0) >= -1e-6 * highs[1:, None])  # float32 rounding
    maximum = 1 if kind == "is_proportion" else np.inf
    assert np.all((lows >= 0) & (lows <= values) & (values <= highs) & (highs <= maximum))


@pytest.mark.parametrize(
    ("proportion", "concentration", "max_denominator", "sample_count", "max_coverage"),
    [
        pytest.param(0.75, 4, 20, 100, 0.975, id="clustered"),
        pytest.param(0.3, 1e4, 150, 128, 0.997, id="independent"),
        pytest.param(0.001, 1e4, 150, 128, 1, id="rare"),
        pytest.param(0.02, 0.1, 150, 128, 0.995, id="rare and clustered"),
        pytest.param(0.97, 1, 20, 20, 0.995, id="near 1"),
        pytest.param(0.5, 2, 20, 4, 1, id="four samples"),
    ],
)
def test_proportion_interval_coverage(proportion, concentration, max_denominator, sample_count, max_coverage):
    def simulate(rng):
        denominators = rng.integers(5, max_denominator, sample_count)
        probabilities = rng.beta(proportion * concentration, (1 - proportion) * concentration, sample_count)
        return estimate_ratio(rng.binomial(denominators, probabilities), denominators, is_proportion=True)

    assert 0.94 < measure_coverage(simulate, proportion) <= max_coverage


@pytest.mark.parametrize(
    ("mean", "shape", "sample_count"),
    [(0.01, 100, 128), (0.1, 0.2, 128), (25, 20, 128), (2, 5, 5)],
    ids=["rare", "clustered", "frequent", "five samples"],
)
def test_count_interval_coverage(mean, shape, sample_count):
    def simulate(rng):
        events = rng.poisson(rng.gamma(shape, mean / shape, sample_count))
        return estimate_ratio(events, np.ones(sample_count), is_count=True)

    assert measure_coverage(simulate, mean) > 0.94


@pytest.mark.parametrize(
    ("distribution", "sample_count", "min_coverage"),
    [
        (stats.norm(10), 3, 0.94),
        (stats.expon(), 20, 0.935),
        (stats.lognorm(1), 20, 0.9),
        (stats.lognorm(1), 128, 0.935),
    ],
    ids=["normal, 3", "exponential, 20", "lognormal, 20", "lognormal, 128"],
)
def test_cost_interval_coverage(distribution, sample_count, min_coverage):
    def simulate(rng):
        return estimate_ratio(distribution.rvs(sample_count, random_state=rng), np.ones(sample_count))

    assert min_coverage < measure_coverage(simulate, distribution.mean()) < 0.975


def test_clustered_ratio_interval_coverage():
    def simulate(rng):
        denominators = rng.integers(5, 20, 100)
        return estimate_ratio(rng.binomial(denominators, rng.beta(3, 1, 100)), denominators)

    assert 0.935 < measure_coverage(simulate, 0.75, repetitions=2000) < 0.965


def test_cost_interval_coverage_when_goals_are_rare():
    assert (
        measure_coverage(lambda rng: estimate_ratio(rng.normal(1000, 50, 128), rng.poisson(0.05, 128)), 20_000) > 0.94
    )


@pytest.mark.parametrize("sample_count", [5, 128])
def test_difference_interval_coverage(sample_count):
    def simulate(rng):
        goals = rng.integers(5, 11, sample_count)
        costs = rng.gamma(goals, 10)
        return estimate_difference((costs + rng.gamma(goals), rng.binomial(goals, 0.9)), (costs, goals))

    assert 0.935 < measure_coverage(simulate, 11 / 0.9 - 10) < 0.975


def test_difference_of_rare_proportions_coverage():
    def simulate(rng):
        first, second = ((1.0 * (rng.random(50) < probability), np.ones(50)) for probability in (0.03, 0.002))
        return estimate_difference(first, second, is_proportion=True)

    assert measure_coverage(simulate, 0.028) > 0.94


def test_ratio_has_no_interval_for_insufficient_data():
    np.testing.assert_equal(estimate_ratio(np.array([6.0]), np.array([2.0])), (3, np.nan, np.nan))
    np.testing.assert_equal(estimate_ratio(np.ones(3), np.zeros(3)), (np.inf, np.nan, np.nan))
    np.testing.assert_equal(estimate_ratio(np.zeros(3), np.zeros(3)), (np.nan,) * 3)


def test_median_interval_coverage_with_clustered_values():
    rng, sample_indices, is_covered = np.random.default_rng(0), np.arange(240) // 4, []
    for _ in range(500):
        values = rng.normal(size=60)[sample_indices] + 0.5 * rng.normal(size=240)
        median, low, high = estimate_median(values, sample_indices, np.full(60, 4))
        assert median == np.sort(values)[119]
        is_covered.append(low <= 0 <= high)
    assert 0.92 < np.mean(is_covered) < 0.98


def test_median_counts_missing_values_as_infinite():
    values, sample_indices = np.array([1.0, 2, 3]), np.arange(3)
    medians = [estimate_median(values, sample_indices, np.full(3, count))[0] for count in (1, 2, 3)]
    assert medians == [2, 3, np.inf]


@pytest.mark.parametrize("sample_count", [3, 10, 128])
@pytest.mark.parametrize("censored_at", [0.9, 1.1, np.inf])
def test_median_interval_coverage_with_ties_and_censoring(sample_count, censored_at):
    def simulate(rng):
        counts = rng.integers(1, 6, sample_count)
        sample_indices = np.repeat(np.arange(sample_count), counts)
        values = np.exp(
            0.5 * rng.normal(size=sample_count)[sample_indices] + 0.3 * rng.normal(size=len(sample_indices))
        ).round(1)
        is_observed = values < 1.3
        return estimate_median(
            np.minimum(values, censored_at)[is_observed], sample_indices[is_observed], counts, censored_at
        )

    assert measure_coverage(simulate, 1, repetitions=400) > 0.94
