"""Builds the table of episodes from the totals of the rollouts."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from intentgym.benchmarks import metrics
from intentgym.benchmarks.configuration import sweeps
from intentgym.benchmarks.configuration.case_builder import SweptCaseId
from intentgym.benchmarks.configuration.case_selection import CaseId
from intentgym.benchmarks.configuration.task_config import TaskConfig
from intentgym.benchmarks.simulation.compiled_rollout import EpisodeTotals
from intentgym.benchmarks.specs import get_metric_set


def compute_episode_columns(env: str, totals: EpisodeTotals) -> dict[str, NDArray[Any]]:
    """Return the columns of `episodes.csv` for one chunk, under the task's default metrics."""
    return get_metric_set(env).compute_columns(totals)


def build_episode_table(
    tasks: Mapping[str, TaskConfig], chunks: Iterable[tuple[SweptCaseId, range, EpisodeTotals]]
) -> pd.DataFrame:
    """Return one row for each episode of `chunks`. Columns are joined one at a time, so no second copy is held."""
    chunk_columns, labels, row_counts = [], [], []
    column_names = dict.fromkeys(name for name in metrics.COMMON_COLUMNS if name not in CaseId._fields)
    for (case_id, sweep_point), episodes, totals in chunks:
        metric_set = tasks[case_id.env].metric_set
        chunk_columns.append(metric_set.compute_columns(totals) | {"episode": np.array(episodes, np.int32)})
        labels.append(case_id._asdict() | {sweeps.SWEEP_COLUMN_PREFIX + name: value for name, value in sweep_point})
        row_counts.append(len(episodes))
        column_names |= dict.fromkeys(metric_set.columns)
    table = pd.DataFrame(labels).take(np.repeat(np.arange(len(row_counts)), row_counts)).reset_index(drop=True)
    for name in column_names:
        table[name] = _concatenate_column([columns.pop(name, None) for columns in chunk_columns], row_counts)
    return table


def _concatenate_column(
    parts: list[NDArray[Any] | None], row_counts: list[int]
) -> NDArray[Any] | pd.arrays.IntegerArray:
    """Join the chunks' values, where None stands for missing ones. Integers keep their dtype, through a mask."""
    present_parts = [part for part in parts if part is not None]
    if len(present_parts) == len(parts):
        return np.concatenate(present_parts)
    is_missing = np.repeat([part is None for part in parts], row_counts)
    values = np.zeros(len(is_missing), present_parts[0].dtype if present_parts else np.float32)
    if present_parts:
        values[~is_missing] = np.concatenate(present_parts)
    if values.dtype.kind == "i":
        return pd.arrays.IntegerArray(values, is_missing)
    values[is_missing] = np.nan
    return values
