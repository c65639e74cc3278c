"""What each episode records, and which metrics summarise the episodes."""

from intentgym.benchmarks.metrics.custom_metrics import Metric, MetricDefinition, resolve_metrics
from intentgym.benchmarks.metrics.definitions import COMMON_COLUMNS, MedianMetric, MetricTable, RatioMetric
from intentgym.benchmarks.metrics.metric_set import DEFAULT_METRIC_SET, AuxiliaryRollout, MetricSet

__all__ = [
    "COMMON_COLUMNS",
    "DEFAULT_METRIC_SET",
    "AuxiliaryRollout",
    "MedianMetric",
    "Metric",
    "MetricDefinition",
    "MetricSet",
    "MetricTable",
    "RatioMetric",
    "resolve_metrics",
]
