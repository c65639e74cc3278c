"""Workloads on a simulated person's samples, from a file and live."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from intentgym import estimators
from performance.timing import Workload


def _make_goal_ring(goal_count: int) -> np.ndarray:
    return 120 * np.exp(2j * np.pi * np.arange(goal_count) / goal_count)


_GOALS = _make_goal_ring(9)
_ROWS_PER_REACH = 80


def simulate_reaches(row_count: int) -> dict[str, np.ndarray]:
    """Return one labelled run of reaches between nine goals, at 40 Hz."""
    rng = np.random.default_rng(0)
    goal_sequence = np.cumsum(rng.integers(1, 9, row_count // _ROWS_PER_REACH + 2)) % 9
    reach_index, row_in_reach = np.divmod(np.arange(row_count), _ROWS_PER_REACH)
    start, goal = goal_sequence[reach_index], goal_sequence[reach_index + 1]
    path = _GOALS[start] + (_GOALS[goal] - _GOALS[start]) * (1 - np.cos(np.pi * row_in_reach / _ROWS_PER_REACH)) / 2
    x, y = ((axis + rng.normal(0, 0.2, row_count)).round(2) for axis in (path.real, path.imag))
    return {"t": np.arange(row_count) / 40, "x": x, "y": y, "goal": goal}


def write_recording(row_count: int, directory: Path) -> None:
    csv.write_csv(pa.table(simulate_reaches(row_count)), directory / "log.csv")
    csv.write_csv(pa.table({"id": range(9), "x": _GOALS.real, "y": _GOALS.imag}), directory / "goals.csv")


def make_read_csv(row_count: int) -> Workload:
    """`pandas.read_csv` alone, with pandas already imported. One step is the whole file."""
    directory = tempfile.TemporaryDirectory()
    write_recording(row_count, Path(directory.name))
    return lambda: len(pd.read_csv(Path(directory.name, "log.csv"))) // row_count


def make_tracker_loop(goal_count: int) -> Workload:
    tracker = estimators.Tracker(
        {index: (goal.real, goal.imag) for index, goal in enumerate(_make_goal_ring(goal_count))}
    )
    log, timestamps = simulate_reaches(500), itertools.count(step=0.025)
    positions = list(zip(log["x"].tolist(), log["y"].tolist(), strict=True))

    def update_tracker() -> int:
        for x, y in positions:
            tracker.update(next(timestamps), x, y)
        return len(positions)

    return update_tracker
