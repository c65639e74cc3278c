"""Formats the detector comparison as tables for the terminal."""

from collections.abc import Iterator

import pandas as pd
from rich.table import Table
from rich.text import Text

from intentgym.benchmarks.analysis.episode_samples import ALL_USERS
from intentgym.benchmarks.analysis.table_formatting import get_interval_columns
from intentgym.benchmarks.analysis.terminal_tables import format_cell, make_borderless_table
from intentgym.benchmarks.calibration import get_tuning_user
from intentgym.benchmarks.detectors.comparison import (
    DEFAULT_OPERATING_POINT,
    DETECTOR_METRICS,
    MATCHED_FALSE_ALARMS_PER_100,
    MATCHED_OPERATING_POINT,
)
from intentgym.benchmarks.specs import get_open_loop_agent


def build_detector_tables(detectors: pd.DataFrame) -> Iterator[Table]:
    """Yield each environment's results over all users, at the matched and at the default thresholds."""
    for env, rows in detectors[detectors["user"] == ALL_USERS].groupby("env", sort=False):
        prefix = f"{env}: detectors under {get_open_loop_agent(env)}"
        matched, default = (rows[rows["point"] == x] for x in (MATCHED_OPERATING_POINT, DEFAULT_OPERATING_POINT))
        title = f"{prefix}, calibrated to {MATCHED_FALSE_ALARMS_PER_100} false alarms in 100 on {get_tuning_user(env)}"
        table = _build_table(title, matched)
        if (unmatched := rows.loc[~rows["estimator"].isin(matched["estimator"]), "estimator"]).size:
            table.caption = Text(f"That rate is unreachable for {', '.join(unmatched.unique())}.")
            table.caption_justify = "left"
        yield table
        if len(default):
            yield _build_table(f"{prefix}, at their default thresholds", default)


def _build_table(title: str, rows: pd.DataFrame) -> Table:
    """Return a table of `rows` in descending order of their detection rate."""
    table = make_borderless_table(title)
    table.add_column("Estimator", overflow="fold")
    for heading in "Threshold", *(metric.heading for metric in DETECTOR_METRICS), "ECE":
        table.add_column(heading, justify="right", overflow="fold")
    for row in rows.sort_values("detected_percent", ascending=False, kind="stable").to_dict("records"):
        cells = (format_cell(x, *(row[name] for name in get_interval_columns(x.name))) for x in DETECTOR_METRICS)
        threshold = "by rule" if pd.isna(row["threshold"]) else f"{row['threshold']:.3f}"
        table.add_row(Text(row["estimator"]), threshold, *cells, f"{row['calibration_error']:.3f}")
    return table
