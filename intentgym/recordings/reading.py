"""Reading of a log and its goals into a validated `Recording`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from intentgym.estimators.switch_input.press_model import BUTTON_INDICES
from intentgym.estimators.trajectory.sample_streams import GoalSets, SampleStream
from intentgym.recordings.parsing import (
    ambiguity_checks,
    column_matching,
    command_frames,
    goal_table,
    play_logs,
    run_matching,
    table_sources,
    timestamps,
)
from intentgym.recordings.parsing.column_matching import METRES_PER_UNIT, RUN_KEYS, ColumnNames
from intentgym.recordings.parsing.command_frames import CommandFrame
from intentgym.recordings.parsing.goal_table import GoalTable
from intentgym.recordings.parsing.raw_table import MISSING_VALUE_TOKENS, RawTable, mark_group_starts
from intentgym.recordings.parsing.table_sources import TableSource

MAX_PROBABILITIES = 2_000_000_000
"""The limit on rows times goal ids. Beliefs are held in memory, at four bytes per probability."""


class ReadOptions(TypedDict, total=False):
    """The options of `read_recording` that `infer` and `fit` pass on."""

    columns: ColumnNames | None
    time_unit: str | None
    command_frame: CommandFrame | None
    participant: object
    trial: object


@dataclasses.dataclass(frozen=True)
class Recording:
    """A log with its goals. The rows are sorted by run, which is a pair of participant and trial."""

    name: str
    stream: SampleStream
    goals: GoalTable
    labels: NDArray[np.int16] | None
    """`[rows]`: the slot of the true goal, or -1. It is not in `stream`, so that no estimator can read it."""
    runs: dict[str, list[str]]
    """For each of `RUN_KEYS` that the log has, its value in each run."""
    order: NDArray[np.intp] | None
    """`[rows]`: each row's index in the log, or None if the runs were not interleaved."""
    dropped_sample_count: int
    """The number of samples without a position or, in a log of presses, without a heading."""
    notes: list[str]
    """Warnings about how the log was read."""
    mouse_rows: NDArray[np.intp]
    """Indices in `stream` of the rows with `device=mouse` in a log of presses. Their button and label are removed."""

    @functools.cached_property
    def run_starts(self) -> NDArray[np.intp]:
        """The index of each run's first row."""
        return np.flatnonzero(self.stream.is_run_start)

    def drop_mouse_rows(self) -> Self:
        """Return the recording that the log would give without its `mouse_rows`."""
        if not self.mouse_rows.size:
            return self
        rows = np.delete(np.arange(len(self.stream)), self.mouse_rows)
        run_index = np.cumsum(self.stream.is_run_start)[rows] - 1
        is_run_start = mark_group_starts(len(rows), run_index)
        return dataclasses.replace(
            self,
            stream=self.stream.take_rows(rows, is_run_start),
            labels=None if self.labels is None else self.labels[rows],
            runs={key: [values[index] for index in run_index[is_run_start]] for key, values in self.runs.items()},
            order=None if self.order is None else self.order[rows].argsort().argsort(),
            mouse_rows=self.mouse_rows[:0],
        )

    def format_run_label(self, run_index: int) -> str:
        return goal_table.format_run_label(list(self.runs), [values[run_index] for values in self.runs.values()])


def read_recording(
    log: TableSource | RawTable,
    goals: TableSource,
    *,
    columns: ColumnNames | None = None,
    time_unit: str | None = None,
    command_frame: CommandFrame | None = None,
    participant: object = None,
    trial: object = None,
    kind: str | None = None,
) -> Recording:
    """Read and validate `log` and `goals`, each a CSV or Parquet file, a DataFrame or an Arrow table.

    `goals` may also map each id to (x, y). `log` may also be the result of `read_log_table` for the same `columns` and
    `kind`, which lets a caller parse it on another thread.

    `columns` names headers, as in `"t=stamp,x=east"`. `time_unit` is `s`, `ms`, `us`, `ns` or `min`.
    `participant` and `trial` each take one value or an iterable of values, and select the rows that match.
    `command_frame` is the frame of `ux` and `uy`: "world" (the axes of `x` and `y`) or "robot" (forward and left,
    rotated by `theta`). The default is "world", but raises ValueError if the motion indicates "robot".
    `kind` is the model's kind, "steering" or "switch". It determines whether a `button` column holds presses.
    """
    explicit_headers = column_matching.parse_columns(columns)
    goal_rows = goal_table.read_goal_table(goals, explicit_headers)
    table = log if isinstance(log, RawTable) else table_sources.read_log_table(log, explicit_headers, kind)
    if "button" in table and "button" not in explicit_headers and kind is None:
        ambiguity_checks.check_button_column(table)
    _validate_column_pairs(table)
    run_matching.select_rows(table, {"participant": participant, "trial": trial})
    if len(table) * len(goal_rows.ids) > MAX_PROBABILITIES:
        raise ValueError(
            f"{table.name} has {len(table):,} rows for {len(goal_rows.ids):,} goal ids, and the limit for their "
            f"product is {MAX_PROBABILITIES:,}. Split it, or pass --participant or --trial."
        )
    play_logs.check_unassisted_motion(table)
    return _build_recording(table, goal_rows, time_unit, command_frame)


def _validate_column_pairs(table: RawTable) -> None:
    for role, required_role in ("ux", "uy"), ("uy", "ux"), ("button", "theta"):
        if role in table and required_role not in table:
            raise ValueError(
                f"{table.name} has a column for {role}, and no column {required_role!r}. "
                f"Name it with --columns {required_role}=HEADER, or leave {role} out with --columns {role}=."
            )


def _build_recording(
    table: RawTable, goals: GoalTable, time_unit: str | None, command_frame: CommandFrame | None
) -> Recording:
    values = _parse_values(table, goals, time_unit)
    run_index, run_keys = table.group_rows([key for key in RUN_KEYS if key in table])
    order = np.argsort(run_index, kind="stable") if (run_index[1:] < run_index[:-1]).any() else None
    sorted_rows = slice(None) if order is None else order
    goal_set_index = run_matching.match_goal_sets(table, goals, run_index, run_keys)[run_index]
    labels = run_matching.parse_goal_labels(table, goals, goal_set_index) if "goal" in table else None
    dropped_sample_count = _count_dropped_samples(table, values)
    values |= command_frames.convert_to_world_frame(table, values, run_index, order, command_frame)

    values = {role: column[sorted_rows] for role, column in values.items()}
    is_run_start, t = mark_group_starts(len(table), run_index[sorted_rows]), values["t"]
    if (is_decreasing := (t[1:] < t[:-1]) & ~is_run_start[1:]).any():
        row = is_decreasing.argmax() + 1
        problem = f"time runs backwards, from {t[row - 1]} s to {t[row]} s. Separate runs need a trial column."
        raise table.make_cell_error(row if order is None else order[row], "t", problem)
    mouse_rows = np.empty(0, np.intp)
    if (is_mouse := play_logs.find_mouse_rows(table)) is not None:
        mouse_rows = np.flatnonzero(is_mouse[sorted_rows])
        values["button"][mouse_rows] = np.nan
        if labels is not None:
            labels[is_mouse] = -1
    labels = None if labels is None or labels.max() < 0 else labels[sorted_rows]
    goal_sets = GoalSets.from_points(goals.points, goals.set_sizes)
    stream = SampleStream(values, is_run_start, goal_set_index[sorted_rows], goal_sets)
    ambiguity_checks.check_position_scale(stream, table, goals)
    return Recording(table.name, stream, goals, labels, run_keys, order, dropped_sample_count, table.notes, mouse_rows)


def _parse_values(table: RawTable, goals: GoalTable, time_unit: str | None) -> dict[str, NDArray[Any]]:
    """Return the model's input columns by role: seconds, positions in the goals' unit, radians and button indices."""
    values: dict[str, NDArray[Any]] = {"t": timestamps.parse_timestamps_s(table, time_unit)}
    values |= {role: table.parse_numbers(role) for role in ("x", "y", "ux", "uy") if role in table}
    for axis in "xy":
        unit = table.matched_columns[axis].unit
        if unit != goals.unit and unit in METRES_PER_UNIT and goals.unit in METRES_PER_UNIT:
            values[axis] = values[axis] * (METRES_PER_UNIT[unit] / METRES_PER_UNIT[goals.unit])
    if "button" in table:
        values["theta"] = ambiguity_checks.parse_heading_rad(table, values["x"], values["y"])
        values["button"] = _parse_buttons(table)
    return values


def _parse_buttons(table: RawTable) -> NDArray[np.float32]:
    codes, names = table.encode_categories("button")
    indices = [
        np.nan if name.lower() in MISSING_VALUE_TOKENS else BUTTON_INDICES.get(name.lower(), -1) for name in names
    ]
    buttons = np.array(indices, np.float32)[codes]
    if (is_invalid := buttons < 0).any():
        row = is_invalid.argmax()
        problem = (
            f"{names[codes[row]]!r} is not a button. Use left, forward and right, or 0, 1 and 2, "
            "or leave the column out with --columns button=."
        )
        raise table.make_cell_error(row, "button", problem)
    return buttons


def _count_dropped_samples(table: RawTable, values: Mapping[str, NDArray[np.floating]]) -> int:
    """Count the rows with an incomplete pose. Raise ValueError if that is all rows: the belief would stay uniform."""
    pose_roles = [role for role in ("x", "y", "theta") if role in values]
    count = int(np.count_nonzero(functools.reduce(np.logical_or, (np.isnan(values[role]) for role in pose_roles))))
    if count < len(table):
        return count
    for role in pose_roles:
        if np.isnan(values[role]).all():
            raise ValueError(
                f"{table.name}, column {table.matched_columns[role].header!r}: it is empty or NaN in all "
                f"{len(table):,} rows. If another column holds {role}, name it with --columns {role}=HEADER."
            )
    headers = " and ".join(repr(table.matched_columns[role].header) for role in pose_roles)
    raise ValueError(f"{table.name} has no row in which {headers} all have values.")
