"""The metrics of one task, and the default for a task that declares none."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from intentgym.benchmarks.metrics import custom_metrics, definitions
from intentgym.benchmarks.metrics.accumulators import EPISODE_ACCUMULATOR, BeliefAccumulator, MetricAccumulator
from intentgym.benchmarks.metrics.custom_metrics import CustomMetricAccumulator, Metric, MetricDefinition
from intentgym.benchmarks.metrics.definitions import MedianMetric, MetricTable, RatioMetric, SummaryMetric
from intentgym.core.plugin_loading import TraceToken
from intentgym.envs import Task

type Columns = Mapping[str, NDArray]
"""Arrays `[episodes, ...]` by name."""

CUSTOM_TABLE_TITLE = "custom metrics"
_LABEL_COLUMNS = "env", "agent", "user", "episode"


class AuxiliaryRollout(NamedTuple):
    """A second rollout of each episode with other task `options`, which provides one column."""

    options: Mapping[str, object]
    max_steps: int


def _derive_no_columns(totals: Columns) -> Columns:
    return {}


@dataclasses.dataclass(frozen=True)
class MetricSet:
    """What the benchmark measures in one task, and how it summarises and ranks the agents."""

    accumulators: tuple[MetricAccumulator, ...]
    columns: tuple[str, ...]
    """The columns of `episodes.csv` after `COMMON_COLUMNS`."""
    mean_denominators: Mapping[str, str]
    """The columns that are stored as means, each with the column that its total is divided by."""
    tables: tuple[MetricTable, ...]
    ranking_table: MetricTable
    """One `RatioMetric`, the cost, which ranks the agents in ascending order and is also shown for each user."""
    intervention_metric: RatioMetric | None = None
    """The percentage of steps on which the assistant overrides the user."""
    intervention_description: str = "the assistant overrode the user"
    """Completes the report's sentence "The share of steps on which"."""
    derive_columns: Callable[[Columns], Columns] = _derive_no_columns
    """Computes further or replacement columns from the accumulators' totals."""
    auxiliary_rollouts: Mapping[str, AuxiliaryRollout] = dataclasses.field(default_factory=dict)
    """By the column that each provides."""
    timeout_cost: float = 0
    """Subtracted from the return of an episode that reaches the time limit."""

    def __post_init__(self) -> None:
        if [type(metric) for metric in self.ranking_table.metrics] != [RatioMetric]:
            raise ValueError(f"ranking_table must hold exactly one RatioMetric, got {self.ranking_table.metrics!r}.")

    @property
    def cost_metric(self) -> RatioMetric:
        (metric,) = self.ranking_table.metrics
        assert isinstance(metric, RatioMetric)
        return metric

    @property
    def regret_metric(self) -> RatioMetric | None:
        return next((x for x in self.metrics if isinstance(x, RatioMetric) and x.numerator == "regret"), None)

    @property
    def metrics(self) -> list[SummaryMetric]:
        """The metrics of `summary.csv`, in order."""
        in_tables = [metric for table in self.tables for metric in table.metrics]
        return list(dict.fromkeys([*in_tables, self.cost_metric]))

    @property
    def list_columns(self) -> dict[str, str]:
        """The columns whose cells are space-separated lists, each with the column of the lists' lengths."""
        return {
            x.value_column: x.length_column for x in self.metrics if isinstance(x, MedianMetric) and x.length_column
        }

    def compute_columns(self, totals: Columns) -> dict[str, NDArray]:
        """Return the columns of `episodes.csv` that the accumulators' `totals` provide, in order."""
        columns = {**totals, "finished": totals["finished"].astype(bool)}
        if self.timeout_cost:
            columns["return"] = totals["return"] - np.float32(self.timeout_cost) * (totals["finished"] == 0)
        columns |= self.derive_columns(totals)
        for name, denominator in self.mean_denominators.items():
            if name in columns:
                divisor = np.where(columns[denominator] > 0, columns[denominator], 1)
                columns[name] = (columns[name] / divisor).astype(np.float32)
        return {name: columns[name] for name in (*definitions.COMMON_COLUMNS, *self.columns) if name in columns}

    def extend(self, *metrics: Metric | MetricDefinition) -> "MetricSet":
        """Return this set with a column and a summary metric for each of `metrics`, in the table "custom metrics".

        A `MetricDefinition` has no code: it summarises a column that a stored table already holds.
        """
        if not metrics:
            return self
        for metric in metrics:
            if not isinstance(metric, Metric | MetricDefinition):
                raise ValueError(f"extend takes benchmarks.Metric objects, got {metric!r}.")
        added = [metric.definition if isinstance(metric, Metric) else metric for metric in metrics]
        self._validate_definitions(added)
        measured = [metric for metric in metrics if isinstance(metric, Metric)]
        previous = [metric for table in self.tables if table.title == CUSTOM_TABLE_TITLE for metric in table.metrics]
        custom_table = MetricTable(CUSTOM_TABLE_TITLE, (*previous, *(each.make_ratio_metric() for each in added)))
        return dataclasses.replace(
            self,
            accumulators=(*self.accumulators, *(CustomMetricAccumulator(TraceToken(metric)) for metric in measured)),
            columns=(*self.columns, *(definition.name for definition in added)),
            tables=(*(table for table in self.tables if table.title != CUSTOM_TABLE_TITLE), custom_table),
            derive_columns=partial(_derive_with_custom_columns, self.derive_columns, [x.name for x in measured]),
        )

    def validate_custom_metrics(self, task: Task) -> None:
        """Trace each custom metric on `task` without compiling it, and raise ValueError if one fails."""
        for accumulator in self.accumulators:
            if isinstance(accumulator, CustomMetricAccumulator):
                accumulator.validate_on_task(task)

    def _validate_definitions(self, added: list[MetricDefinition]) -> None:
        columns = [*definitions.COMMON_COLUMNS, *self.columns]
        used_names = {*columns, *(metric.name for metric in self.metrics)}
        for definition in added:
            if definition.name in used_names:
                raise ValueError(
                    f"The metric name {definition.name!r} is already a column or a metric of this task. Choose another."
                )
            used_names.add(definition.name)
        excluded = {*_LABEL_COLUMNS, *self.list_columns}
        denominators = ["episodes", *(x for x in columns if x not in excluded), *(x.name for x in added)]
        for definition in added:
            if definition.per not in denominators:
                raise ValueError(
                    f"per of the metric {definition.name!r} must be one of {', '.join(denominators)}, "
                    f"got {definition.per!r}."
                )


def _derive_with_custom_columns(derive: Callable[[Columns], Columns], names: list[str], totals: Columns) -> Columns:
    return {**derive(totals), **custom_metrics.extract_custom_columns(names, totals)}


def _derive_default_columns(totals: Columns) -> Columns:
    return {"scored_steps": totals["scored"]}


_COST = RatioMetric("cost", "Cost", "return", "episodes", -1, limits=definitions.UNBOUNDED)
_STEPS = RatioMetric("steps", "Steps", "steps", "episodes")
_BELIEF_METRICS = (
    *definitions.make_belief_metrics("scored_steps"),
    definitions.RECOVERY_STEPS,
    definitions.RECOVERED_PERCENT,
)
DEFAULT_METRIC_SET = MetricSet(
    accumulators=(EPISODE_ACCUMULATOR, BeliefAccumulator()),
    columns=("scored_steps",),
    mean_denominators=definitions.make_belief_mean_denominators("scored_steps"),
    tables=(
        MetricTable(
            "performance, for each episode (cost = -return)",
            (_COST, definitions.REGRET, _STEPS, definitions.FINISHED_PERCENT),
        ),
        MetricTable("belief", _BELIEF_METRICS),
        MetricTable("alarms", definitions.make_alarm_metrics("scored_steps")),
    ),
    ranking_table=MetricTable("cost for each episode", (_COST,)),
    derive_columns=_derive_default_columns,
)
"""The metrics that any task supports. A belief is scored on the steps where `info["intent"] >= 0`."""
