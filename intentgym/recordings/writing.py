"""Incremental writing of a CSV log, and of its goals file."""

import csv
import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

import numpy as np

from intentgym.core.io import atomic_write


def get_goals_path(log_path: Path) -> Path:
    return log_path.with_name(f"{log_path.stem}-goals.csv")


def check_log_writable(log_path: Path, *, with_goals: bool, overwrite: bool) -> None:
    """Raise an error if the log or its goals file cannot be written, or exists and `overwrite` is false."""
    if log_path.suffix.lower() in (".parquet", ".pq", ".gz", ".zip"):
        raise ValueError(f"A recording is a plain CSV, so name it {log_path.with_suffix('.csv')}, not {log_path}.")
    atomic_write.make_file_writer(log_path, overwrite=overwrite)
    if with_goals:
        atomic_write.make_file_writer(get_goals_path(log_path), overwrite=overwrite)


def write_goals(log_path: Path, goals: Iterable[Iterable[float]], *, overwrite: bool = False) -> None:
    """Write the positions `goals` `[n, 2]` beside the log, with ids from 0."""
    rows = (f"{index},{_format_cell(x)},{_format_cell(y)}\n" for index, (x, y) in enumerate(goals))
    atomic_write.write_text(get_goals_path(log_path), "".join(["id,x,y\n", *rows]), overwrite=overwrite)


class LogWriter:
    """A context manager that writes a CSV log. It flushes each row, so killing the process loses none."""

    def __init__(self, path: Path, columns: Iterable[str], *, overwrite: bool = False) -> None:
        self.path, self.row_count = path, 0
        field_names, header = list(columns), io.StringIO()
        csv.writer(header, lineterminator="\n").writerow(field_names)
        # This also syncs the directory entry, which the fsync of the file in `__exit__` does not.
        atomic_write.make_file_writer(path, overwrite=overwrite).write(
            [lambda staged_path: staged_path.write_bytes(header.getvalue().encode())]
        )
        self._file = path.open("a", buffering=1, encoding="utf-8", newline="")
        self._csv_writer = csv.DictWriter(self._file, field_names, lineterminator="\n")

    def write(self, row: Mapping[str, object]) -> None:
        """Append `row`, which maps column names to values."""
        self._csv_writer.writerow({name: _format_cell(value) for name, value in row.items()})
        self.row_count += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        with self._file:
            os.fsync(self._file.fileno())


def _format_cell(value: object) -> str:
    """Format a flag as 0 or 1. NumPy prints the shortest digits that round-trip, so a float32 is stored exactly."""
    return str(int(value) if isinstance(value, bool | np.bool_) else value)
