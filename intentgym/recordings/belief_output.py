"""Conversion of beliefs to a table, and writing of the beliefs file."""

import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from intentgym.core.io import csv_escaping
from intentgym.core.runtime import devices
from intentgym.recordings.reading import Recording

if TYPE_CHECKING:  # slow to import, and only Parquet output needs it
    from pyarrow.parquet import ParquetWriter

_ROW_GROUP_ENTRIES, _MAX_THREAD_COUNT = 1 << 21, 8


class BeliefTable:
    """A view of `belief` `[n, rows]` and `changed` `[rows]` with a column for each goal id, in the log's row order.

    `escape_name` is applied to each goal id, participant and trial that is written as text.
    """

    def __init__(
        self,
        recording: Recording,
        belief: NDArray[np.float32],
        changed: NDArray[np.bool_],
        escape_name: Callable[[str], str] = str,
    ) -> None:
        self.recording, self._belief, self._changed = recording, belief, changed
        self._stream_rows = None if recording.order is None else np.argsort(recording.order)
        self._ids = _encode_names(recording.goals.ids, escape_name)
        self._run_keys = {key: _encode_names(values, escape_name) for key, values in recording.runs.items()}

    def to_arrow(self, start: int, stop: int) -> pa.Table:
        """Return the table for the log's rows from `start` to `stop`."""
        recording = self.recording
        rows = slice(start, stop) if self._stream_rows is None else self._stream_rows[start:stop]
        belief, ids, slots = self._belief[:, rows], recording.goals.ids, recording.goals.slots
        if slots.shape[1] < len(ids) or (slots != np.arange(len(ids))).any():
            belief_by_id = np.zeros((len(ids) + 1, belief.shape[1]), np.float32)  # the last row takes empty slots
            np.put_along_axis(belief_by_id, slots[recording.stream.goal_set_index[rows]].T, belief, 0)
            belief = belief_by_id[:-1]
        columns = {"t": recording.stream.columns["t"][rows]}
        columns |= {f"p_{goal_id}": probabilities for goal_id, probabilities in zip(ids, belief, strict=True)}
        columns |= {"estimate": self._ids.take(_compute_argmax(belief)), "changed": self._changed[rows].view(np.int8)}
        if self._run_keys:
            row_indices = np.arange(start, stop) if isinstance(rows, slice) else rows
            run_index = np.searchsorted(recording.run_starts, row_indices, "right") - 1
            columns |= {key: names.take(run_index) for key, names in self._run_keys.items()}
        return pa.table(columns)


class BeliefWriter:
    """Writes Parquet, CSV or TSV, by the suffix of `path`, while `belief` and `changed` are being filled."""

    def __init__(
        self, path: Path, recording: Recording, belief: NDArray[np.float32], changed: NDArray[np.bool_]
    ) -> None:
        self._is_parquet = path.suffix.lower() in (".parquet", ".pq")
        self._separator = "\t" if path.suffix.lower() == ".tsv" else ","
        self._table = BeliefTable(recording, belief, changed, str if self._is_parquet else _escape_name)
        self._file = pa.OSFile(str(path), "wb")
        self._parquet_writer: ParquetWriter | None = None
        # Formatting the numbers as text takes several times as long as computing them.
        self._executor = ThreadPoolExecutor(1 if self._is_parquet else min(devices.get_core_count(), _MAX_THREAD_COUNT))
        self._submitted_row_count = 0
        self._last_job: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: object, *exception_info: object) -> None:
        with self._file:
            self._executor.shutdown(cancel_futures=exception_type is not None)
            if self._parquet_writer:
                self._parquet_writer.close()
        if self._last_job and exception_type is None:
            self._last_job.result()

    def submit_rows(self, filled_row_count: int) -> None:
        """Queue each complete row group among the filled rows. Interleaved runs are queued only at the end."""
        recording, stop = self._table.recording, filled_row_count
        group_size = max(_ROW_GROUP_ENTRIES // len(recording.goals.ids), 1)
        if stop < len(recording.stream):
            stop = stop - stop % group_size if recording.order is None else 0
        for start in range(self._submitted_row_count, stop, group_size):
            group_stop = min(start + group_size, stop)
            self._last_job = self._executor.submit(self._write_row_group, start, group_stop, self._last_job)
        self._submitted_row_count = stop

    def _write_row_group(self, start: int, stop: int, previous_job: Future[None] | None) -> None:
        table = self._table.to_arrow(start, stop)
        text = None if self._is_parquet else _format_csv(table, self._separator, include_header=start == 0)
        if previous_job:
            previous_job.result()  # this keeps the order, and propagates an error to the last job
        if text is None:
            self._parquet_writer = self._parquet_writer or _open_parquet_writer(self._file, table.schema)
            self._parquet_writer.write_table(table)
        else:
            self._file.write(text)


def _format_csv(table: pa.Table, separator: str, *, include_header: bool) -> pa.Buffer:
    stream = pa.BufferOutputStream()
    csv.write_csv(table, stream, csv.WriteOptions(include_header=include_header, delimiter=separator))
    return stream.getvalue()


def _open_parquet_writer(file: pa.NativeFile, schema: pa.Schema) -> "ParquetWriter":
    from pyarrow.parquet import ParquetWriter

    # Times and probabilities neither repeat nor compress, and the attempt would take most of the time.
    discrete = [name for name in schema.names if name != "t" and not name.startswith("p_")]
    return ParquetWriter(file, schema, use_dictionary=discrete, compression="none", write_statistics=discrete)


def _escape_name(name: str) -> str:
    """Escape a name that a spreadsheet would evaluate. A signed number and a name with a leading `'` are safe."""
    return name if re.fullmatch(r"[+-][\d.]+|'.*", name) else csv_escaping.escape_formula(name)


def _encode_names(names: list[str], escape_name: Callable[[str], str]) -> pa.Array:
    """Return `names` as strings, or as integers if all are, so that they compare equal to the log's values."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names):
        return pa.array(list(map(int, names)))
    return pa.array(list(map(escape_name, names)))


def _compute_argmax(belief: NDArray[np.float32]) -> NDArray[np.int16]:
    """Return `belief.argmax(0)`. NumPy's transposes the array first, and takes several times as long."""
    ranks = np.arange(len(belief), 0, -1, dtype=np.int16)[:, None]
    return len(belief) - ((belief == belief.max(0)) * ranks).max(0)
