"""Converts the result tables to the JSON that the page's script reads.

Names are only values, never keys, so that a name such as `__proto__` has no effect in JavaScript.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from intentgym.benchmarks.analysis.episode_samples import ALL_USERS, get_stored_metric_set
from intentgym.benchmarks.analysis.table_formatting import get_interval_columns
from intentgym.benchmarks.calibration import get_tuning_user
from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.detectors.comparison import DETECTOR_METRICS, MATCHED_FALSE_ALARMS_PER_100
from intentgym.benchmarks.metrics import MetricSet, MetricTable, custom_metrics
from intentgym.benchmarks.metrics.definitions import SummaryMetric
from intentgym.benchmarks.metrics.metric_set import CUSTOM_TABLE_TITLE
from intentgym.benchmarks.report.replay_generation import Replay, ReplayFailure
from intentgym.benchmarks.results import Results
from intentgym.benchmarks.specs import get_open_loop_agent

type _Row = dict[str, Any]
type _JsonNumber = float | str | None
_LEADERBOARD_METRICS = "cost", "behind", "regret", "worst_cost", "imposed_percent", "finished_percent"


def build_environment_data(results: Results, replays: Sequence[Replay | ReplayFailure]) -> list[_Row]:
    """Return one JSON object for each environment in `results`."""
    sweep_columns = sweeps.list_sweep_columns(results.summary)
    definitions = custom_metrics.read_metric_definitions(results.manifest)
    metric_sets = {env: get_stored_metric_set(env, definitions) for env in results.summary["env"].unique()}
    tables = results.summary, results.leaderboard, results.pairs, results.seeds
    summaries, *comparisons = (_group_rows(table, ["env", *sweep_columns]) for table in tables)
    points: dict[str, list[_Row]] = {env: [] for env in metric_sets}
    for key, summary in summaries.items():
        env, *values = key
        labels = {"label": sweeps.format_sweep_point(dict(zip(sweep_columns, values, strict=True))), "values": values}
        data = _convert_sweep_point(metric_sets[env], summary, *(groups.get(key, []) for groups in comparisons))
        points[str(env)].append(labels | data)
    detectors = {} if results.detectors is None else _group_rows(results.detectors, ["env"])
    return [
        {
            "name": env,
            "cost_title": metric_set.ranking_table.title,
            "intervention_heading": metric_set.intervention_metric and metric_set.intervention_metric.heading,
            "intervention_description": metric_set.intervention_description,
            "parameters": [name.removeprefix(sweeps.SWEEP_COLUMN_PREFIX) for name in sweep_columns],
            "sweep_points": points[env],
            "detectors": _convert_detectors(env, detectors[env,]) if (env,) in detectors else None,
            "replays": [_convert_replay(x) for x in replays if x.env == env and isinstance(x, Replay)],
            "replay_failures": [x._asdict() for x in replays if x.env == env and isinstance(x, ReplayFailure)],
        }
        for env, metric_set in metric_sets.items()
    ]


def _group_rows(table: pd.DataFrame, keys: list[str]) -> dict[tuple[Hashable, ...], list[_Row]]:
    groups: dict[tuple[Hashable, ...], list[_Row]] = {}
    for row in table.to_dict("records"):
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def _convert_number(value: float | None, decimals: int = 6) -> _JsonNumber:
    """Round `value` to more digits than the page shows. JSON has no NaN or infinity: they become null and text."""
    if value is None or pd.isna(value):
        return None
    if math.isinf(value):
        return "Infinity" if value > 0 else "-Infinity"
    return round(float(value), decimals)


def _convert_interval(row: _Row, name: str) -> list[_JsonNumber]:
    return [_convert_number(row.get(column)) for column in get_interval_columns(name)]


def _convert_metric(metric: SummaryMetric) -> _Row:
    return {"name": metric.name, "heading": metric.heading, "decimals": metric.decimals}


def _convert_sweep_point(
    metric_set: MetricSet, summary: list[_Row], leaderboard: list[_Row], pairs: list[_Row], seeds: list[_Row]
) -> _Row:
    summary_rows = {(row["agent"], row["user"], row["figure"]): row for row in summary}
    ranked_agents = [row["agent"] for row in leaderboard]
    agents = list(dict.fromkeys([*ranked_agents, *(row["agent"] for row in summary)]))
    users = list(dict.fromkeys(row["user"] for row in summary if row["user"] != ALL_USERS))
    differences = {(row["agent"], row["other"]): _convert_interval(row, "difference") for row in pairs}

    def get_cell(agent: str, user: str, metric: SummaryMetric) -> list[_JsonNumber] | None:
        row = summary_rows.get((agent, user, metric.name))
        if row is None or pd.isna(row["value"]):
            return None
        return [_convert_number(row[column], metric.decimals + 5) for column in ("value", "low", "high")]

    def convert_table(table: MetricTable) -> _Row:
        rows = [
            {"agent": agent, "cells": [get_cell(agent, ALL_USERS, metric) for metric in table.metrics]}
            for agent in filter(table.includes_agent, agents)
        ]
        return {
            "title": table.title,
            "is_custom": table.title == CUSTOM_TABLE_TITLE,
            "columns": list(map(_convert_metric, table.metrics)),
            "rows": [row for row in rows if any(row["cells"])],
        }

    return {
        "users": users,
        "leaderboard": [
            {name: _convert_interval(row, name) for name in _LEADERBOARD_METRICS}
            | {"rank": _convert_number(row["rank"]), "agent": row["agent"], "worst_user": row["worst_user"]}
            | {"by_user": [get_cell(row["agent"], user, metric_set.cost_metric) for user in users]}
            | {"differences": [differences.get((row["agent"], other)) for other in ranked_agents]}
            for row in leaderboard
        ],
        "seeds": [
            {"training": row["training"], "cost": _convert_interval(row, "cost")}
            | {name: _convert_number(row[name]) for name in ("seeds", "sd", "best", "worst")}
            for row in seeds
        ],
        "tables": [table for table in map(convert_table, metric_set.tables) if table["rows"]],
    }


def _convert_detectors(env: str, rows: list[_Row]) -> _Row:
    return {
        "agent": get_open_loop_agent(env),
        "matched_rate": f"{MATCHED_FALSE_ALARMS_PER_100} false alarms in 100 steps of the user {get_tuning_user(env)}",
        "columns": list(map(_convert_metric, DETECTOR_METRICS)),
        "rows": [
            {name: row[name] for name in ("estimator", "model", "detector", "point", "user")}
            | {"threshold": _convert_number(row["threshold"])}
            | {"cells": [_convert_interval(row, metric.name) for metric in DETECTOR_METRICS]}
            for row in rows
        ],
    }


def _convert_replay(replay: Replay) -> _Row:
    scene = replay.scene._asdict() | {"subjects": [track._asdict() for track in replay.scene.subjects]}
    return replay._asdict() | {"scored_return": _convert_number(replay.scored_return), "scene": scene}
