"""Metrics with 95% confidence intervals, from a table of episodes. Every table gets its intervals from here."""

import numpy as np
import pandas as pd

from intentgym.benchmarks.analysis.episode_samples import ALL_USERS, EpisodeGroup, EpisodeSamples, Floats
from intentgym.benchmarks.analysis.intervals import (
    ConfidenceInterval,
    estimate_difference,
    estimate_median,
    estimate_ratio,
)
from intentgym.benchmarks.metrics import MedianMetric, RatioMetric
from intentgym.benchmarks.metrics.definitions import SummaryMetric


def summarise(episodes: pd.DataFrame | EpisodeSamples) -> pd.DataFrame:
    """Return the rows of `summary.csv`: each metric (column `figure`) for each agent and user, and over all users.

    Unfinished episodes count in full, and an agent's episodes of several seeds are pooled. An agent has a regret only
    if `oracle` ran all its episodes, with the same seed, users and task options.
    """
    samples = EpisodeSamples.from_episodes(episodes)
    rows = [
        (*group.labels.values(), agent, user, metric.name, *interval)
        for group in samples.groups
        for agent, selections in group.selections.items()
        for user in selections
        for metric in group.metric_set.metrics
        if (interval := estimate_metric(group, metric, agent, user))
    ]
    return pd.DataFrame(rows, columns=[*samples.keys, "agent", "user", "figure", *ConfidenceInterval._fields])


def estimate_metric(
    group: EpisodeGroup, metric: SummaryMetric, agent: str, user: str = ALL_USERS
) -> ConfidenceInterval | None:
    """Estimate `metric`, or return None if the agent lacks its columns, as one with no estimator does."""
    if isinstance(metric, MedianMetric):
        return _estimate_median(group, metric, agent, user)
    totals = group.compute_totals(metric, agent, user)
    return totals and _estimate_ratio(metric, *totals)


def estimate_from_totals(metric: RatioMetric, samples: pd.DataFrame) -> ConfidenceInterval:
    """Estimate `metric` from a table with one row of totals for each independent sample."""
    return _estimate_ratio(metric, samples[metric.numerator].to_numpy(), samples[metric.denominator].to_numpy())


def compare_totals(
    metric: RatioMetric, first: tuple[Floats, Floats], second: tuple[Floats, Floats]
) -> ConfidenceInterval:
    """Estimate `metric` of `first` minus that of `second`, which are totals of the same samples."""
    minimum, maximum = metric.limits
    difference = estimate_difference(first, second, is_proportion=metric.is_proportion, is_count=metric.is_count)
    return difference.scale(metric.scale).clip(minimum - maximum, maximum - minimum)


def _estimate_ratio(metric: RatioMetric, numerators: Floats, denominators: Floats) -> ConfidenceInterval:
    ratio = estimate_ratio(numerators, denominators, is_proportion=metric.is_proportion, is_count=metric.is_count)
    return ratio.scale(metric.scale).clip(*metric.limits)


def _estimate_median(group: EpisodeGroup, metric: MedianMetric, agent: str, user: str) -> ConfidenceInterval | None:
    rows, sample_indices, _ = group.selections[agent][user]
    if metric.value_column not in group.episodes:
        return None
    if metric.expected_count_column == "episodes":
        values, value_sample_indices, row_counts = group.get_column(metric.value_column, rows), sample_indices, None
    else:
        # A CSV reader gives NaN for an empty list, so the column of lengths tells whether the agent has the metric.
        if np.isnan(group.get_column(metric.length_column, rows)).any():
            return None
        cells = [str(cell).split() for cell in group.episodes[metric.value_column].take(rows).astype(object).fillna("")]
        values = np.array([value for cell in cells for value in cell], float)
        value_sample_indices = sample_indices.repeat(list(map(len, cells)))
        row_counts = group.get_column(metric.expected_count_column, rows)
    if np.isnan(values).any():
        return None
    counts = np.bincount(sample_indices, row_counts)
    return estimate_median(values, value_sample_indices, counts, metric.censored_at).clip(0, np.inf)
