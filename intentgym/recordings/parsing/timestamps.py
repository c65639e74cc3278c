"""Conversion of a log's time column to seconds."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from intentgym.core import validation
from intentgym.recordings.parsing.column_matching import SECONDS_PER_UNIT
from intentgym.recordings.parsing.raw_table import RawTable

_MIN_UNIX_TIME_S, _MAX_UNIX_TIME_S = 9e8, 4.2e9
"""1998 and 2103. A log whose first time is in this range in some unit is taken to be Unix time in that unit."""
_MIN_AMBIGUOUS_INTERVAL, _MIN_AMBIGUOUS_DURATION = 0.9, 300
"""A log with such intervals and such a duration could equally be 0.3 s or more in milliseconds, at up to 1 kHz."""
_MIN_UNUSUAL_PRESS_INTERVAL_S = 5


def parse_timestamps_s(table: RawTable, unit: str | None) -> NDArray[np.float64]:
    """Return `t` in seconds. Its unit is `unit`, or else the header's, or else that of Unix time, or else seconds."""
    cells, column = table.cells["t"], table.matched_columns["t"]
    if pa.types.is_timestamp(cells.type) or pa.types.is_duration(cells.type):
        table.cells["t"], unit = pc.cast(cells, pa.int64()), cells.type.unit
    elif re.match(r"\s*\d{4}-\d\d-\d\d[T ]\d", str(cells[0].as_py())):
        return _parse_iso_dates_s(table)
    t = table.parse_numbers("t", required=True)
    if "nanoseconds" in table and column.unit == "s" and "stamp" in column.header.lower():
        return t + table.parse_numbers("nanoseconds", required=True) / 1e9
    if not unit and column.unit and column.unit not in SECONDS_PER_UNIT:
        problem = f"{column.unit!r} is not a unit of time. Pass --time-unit, one of {', '.join(SECONDS_PER_UNIT)}."
        raise table.make_cell_error(0, "t", problem)
    if not (unit := unit or column.unit or _detect_unix_time_unit(t[0])):
        _check_seconds_are_plausible(table, t)
    factor = validation.validate_choice("time unit", unit or "s", SECONDS_PER_UNIT)
    if factor == 1:
        return t
    return t * factor if factor > 1 else t / round(1 / factor)  # 1e-3 is inexact, and 1000 is exact


def _detect_unix_time_unit(first_time: float) -> str | None:
    for unit in "s", "ms", "us", "ns":
        if _MIN_UNIX_TIME_S < first_time * SECONDS_PER_UNIT[unit] < _MAX_UNIX_TIME_S:
            return unit
    return None


def _check_seconds_are_plausible(table: RawTable, t: NDArray[np.float64]) -> None:
    intervals = np.diff(t[:1000])
    intervals = intervals[intervals > 0]
    if len(intervals) < 10:
        return
    if (interval := np.median(intervals)) < _MIN_AMBIGUOUS_INTERVAL or np.ptp(t) < _MIN_AMBIGUOUS_DURATION:
        return
    if "button" not in table:
        raise ValueError(
            f"{table.name}, column {table.matched_columns['t'].header!r}: samples are {interval:g} apart, which may be "
            "seconds or a smaller unit. State it with --time-unit, such as s or ms, or with a header such as t_ms."
        )
    if interval >= _MIN_UNUSUAL_PRESS_INTERVAL_S:  # only a note, since beliefs from presses don't depend on time
        table.notes.append(
            f"Time was read as seconds, with {interval:g} s between samples. For another unit, pass --time-unit."
        )


def _parse_iso_dates_s(table: RawTable) -> NDArray[np.float64]:
    import pandas as pd

    text = table.cells["t"].to_pandas()
    dates = pd.to_datetime(text.str.strip(), format="ISO8601", utc=True, errors="coerce")
    if (is_invalid := dates.isna().to_numpy()).any():
        row = is_invalid.argmax()
        raise table.make_cell_error(row, "t", f"{text.iloc[row]!r} is not an ISO 8601 date and time.")
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
