"""The kinds of summary metric, and the metrics and columns that all tasks share."""

import math
from collections.abc import Callable
from typing import NamedTuple

COMMON_COLUMNS = (
    *("env", "agent", "user", "episode", "finished", "steps", "return", "log_loss_bits", "intent_accuracy"),
    *("changes", "detected", "false_alarms", "sudden_changes", "sudden_detected", "recovered", "recovery_steps"),
)
SEED_COLUMN, TASK_OPTIONS_COLUMN = "seed", "task_options"
"""The columns that identify a row's run. Rows are the same episode only if these and `episode` are equal."""
CUSTOM_METRICS_COLUMN = "custom_metrics"
"""The column that declares a run's custom metrics, so that its table can be summarised without their code."""
UNBOUNDED = -math.inf, math.inf
_PERCENT_LIMITS = 0, 100
_MAX_LOG_LOSS_BITS = 126


class RatioMetric(NamedTuple):
    """`scale * sum(numerator) / sum(denominator)`, where both are columns of the episode table."""

    name: str
    heading: str
    numerator: str
    """A column, or "regret": the return of `oracle` minus the agent's, in the same episode."""
    denominator: str
    """A column, or "episodes"."""
    scale: float = 1
    decimals: int = 1
    is_proportion: bool = False
    """Whether `numerator` counts a subset of what `denominator` counts."""
    is_count: bool = False
    """Whether `numerator` counts events that can be rare, with no fixed number of trials."""
    limits: tuple[float, float] = (0, math.inf)
    """The range of the scaled ratio, to which its interval is clipped."""


class MedianMetric(NamedTuple):
    """The median of the values in `value_column`. A cell holds one value, or several separated by spaces."""

    name: str
    heading: str
    value_column: str
    expected_count_column: str = "episodes"
    """The column with the expected number of values. Missing values count as infinite."""
    decimals: int = 1
    length_column: str = ""
    """The column with the actual number of values in each cell. Unused if `expected_count_column` is "episodes"."""
    censored_at: float = math.inf
    """Larger values are stored as this value."""


type SummaryMetric = RatioMetric | MedianMetric


def _include_every_agent(agent: str) -> bool:
    return True


class MetricTable(NamedTuple):
    """A table in the terminal and the report, with a column for each metric and a row for each included agent."""

    title: str
    metrics: tuple[SummaryMetric, ...]
    includes_agent: Callable[[str], bool] = _include_every_agent


def make_percentage_metric(name: str, heading: str, numerator: str, denominator: str) -> RatioMetric:
    return RatioMetric(name, heading, numerator, denominator, 100, is_proportion=True, limits=_PERCENT_LIMITS)


FINISHED_PERCENT = make_percentage_metric("finished_percent", "Finished %", "finished", "episodes")
RECOVERED_PERCENT = make_percentage_metric("recovered_percent", "Recovered %", "recovered", "changes")
RECOVERY_STEPS = RatioMetric("recovery_steps", "Steps to recover", "recovery_steps", "changes", decimals=2)
REGRET = RatioMetric("regret", "Regret", "regret", "episodes", limits=UNBOUNDED)


def make_belief_mean_denominators(step_column: str) -> dict[str, str]:
    """Return the belief's entries of `MetricSet.mean_denominators`. `step_column` counts the scored beliefs."""
    return {"log_loss_bits": step_column, "intent_accuracy": step_column}


def make_belief_metrics(step_column: str) -> tuple[RatioMetric, ...]:
    """Return the log-loss and the accuracy. `step_column` counts the scored beliefs."""
    limits = 0, _MAX_LOG_LOSS_BITS
    return (
        RatioMetric("log_loss_bits", "Log-loss, bits", "log_loss_bits", step_column, decimals=2, limits=limits),
        make_percentage_metric("accuracy_percent", "Accuracy %", "intent_accuracy", step_column),
    )


def make_alarm_metrics(step_column: str) -> tuple[RatioMetric, ...]:
    """Return the two detection rates and the false alarm rate. `step_column` counts the scored beliefs."""
    false_alarms = make_percentage_metric("false_alarms_per_100", "False in 100 steps", "false_alarms", step_column)
    return (
        make_percentage_metric("detected_percent", "Changes detected %", "detected", "changes"),
        make_percentage_metric("sudden_detected_percent", "Sudden ones %", "sudden_detected", "sudden_changes"),
        false_alarms._replace(decimals=2, is_proportion=False, is_count=True),
    )
