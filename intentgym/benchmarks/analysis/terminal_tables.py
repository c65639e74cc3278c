"""Formats a summary as tables for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.table import Table
from rich.text import Text

from intentgym.benchmarks.analysis import table_formatting
from intentgym.benchmarks.analysis.episode_samples import ALL_USERS, get_stored_metric_set
from intentgym.benchmarks.analysis.intervals import ConfidenceInterval
from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.metrics import MedianMetric, MetricDefinition, RatioMetric
from intentgym.benchmarks.metrics.definitions import SummaryMetric

type _Intervals = Mapping[tuple[str, str, str], ConfidenceInterval]
"""By agent, user and metric name."""


class _Column(NamedTuple):
    heading: str
    user: str
    metric: SummaryMetric


def build_summary_tables(summary: pd.DataFrame, metrics: Sequence[MetricDefinition] = ()) -> Iterator[Table]:
    """Yield each environment's tables, with the best agent first. `metrics` are the custom metrics of the run."""
    if sweep_columns := sweeps.list_sweep_columns(summary):
        labels = map(sweeps.format_sweep_point, summary[sweep_columns].to_dict("records"))
        summary = summary.assign(
            agent=[f"{agent} {label}" for agent, label in zip(summary["agent"], labels, strict=True)]
        )
    for env, rows in summary.groupby("env", sort=False):
        metric_set = get_stored_metric_set(env, metrics)
        cost, ranking = metric_set.cost_metric, metric_set.ranking_table
        intervals = {
            (row.agent, row.user, row.figure): ConfidenceInterval(row.value, row.low, row.high)
            for row in rows.itertuples()
        }
        costs = rows[(rows["user"] == ALL_USERS) & (rows["figure"] == cost.name)]
        agents = list(costs.sort_values("value", kind="stable")["agent"])
        layouts = [(table, [_Column(x.heading, ALL_USERS, x) for x in table.metrics]) for table in metric_set.tables]
        if len(users := [user for user in rows["user"].unique() if user != ALL_USERS]) > 1:
            by_user = ranking._replace(title=f"{ranking.title}, by user")
            layouts.append((by_user, [_Column(user, user, cost) for user in users]))
        for layout, columns in layouts:
            included_agents = list(filter(layout.includes_agent, agents))
            if (table := _build_table(f"{env}: {layout.title}", included_agents, columns, intervals)).row_count:
                yield table


def build_seed_tables(seeds: pd.DataFrame) -> Iterator[Table]:
    """Yield the result of `over_seeds` as one table, unless it is empty."""
    if len(seeds):
        cells, table = table_formatting.format_table_cells(seeds), make_borderless_table("cost over training seeds")
        for heading in cells:
            table.add_column(heading, overflow="fold")
        for row in cells.values:
            table.add_row(*map(Text, row))
        yield table


def format_suite_citation(manifest: Mapping[str, Any]) -> str:
    """Return a sentence with the suite's name, its version, and the settings in which the run differs from it."""
    suite = manifest["suite"]
    citation = f"Suite {suite['name']}, version {suite['version']}"
    if suite["departures"]:
        citation += f", but with other {', '.join(suite['departures'])}"
    return f"{citation}."


def make_borderless_table(title: str) -> Table:
    return Table(
        title=Text(title, "bold"),
        title_justify="left",
        min_width=len(title),
        box=None,
        padding=(0, 0, 0, 1),
        pad_edge=False,
    )


def _build_table(title: str, agents: list[str], columns: list[_Column], intervals: _Intervals) -> Table:
    """Return the table without the rows and columns that hold no value."""

    def get_interval(agent: str, column: _Column) -> ConfidenceInterval:
        return intervals.get((agent, column.user, column.metric.name), ConfidenceInterval())

    def has_value(agent: str, column: _Column) -> bool:
        return not np.isnan(get_interval(agent, column).value)

    columns = [column for column in columns if any(has_value(agent, column) for agent in agents)]
    table = make_borderless_table(title)
    table.add_column("Agent", overflow="fold")
    for column in columns:
        table.add_column(Text(column.heading), justify="right", overflow="fold")
    for agent in agents:
        if any(has_value(agent, column) for column in columns):
            table.add_row(
                Text(agent), *(format_cell(column.metric, *get_interval(agent, column)) for column in columns)
            )
    return table


def format_cell(metric: SummaryMetric, value: float, low: float, high: float) -> Text:
    """Format `value` with its interval on a second line, which keeps six metrics within 80 columns."""

    def format_number(number: float) -> str:
        if isinstance(metric, RatioMetric) and metric.is_proportion and number < metric.scale:  # 100% must mean all
            number = min(number, metric.scale - 10**-metric.decimals)
        return table_formatting.format_number(number, metric.decimals)

    if isinstance(metric, MedianMetric) and value == np.inf:
        return Text("never")
    if np.isnan(low):
        return Text(format_number(value))
    separator = " to " if low < 0 else "\N{EN DASH}"
    bounds = format_number(low), table_formatting.format_number(high, metric.decimals)
    return Text.assemble(format_number(value), "\n", (separator.join(bounds), "dim"))
