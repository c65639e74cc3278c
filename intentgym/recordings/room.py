"""The log that `intentgym play` writes for the holonomic robot. docs/play.md describes its format."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from intentgym.core.io.file_formats import FileFormat
from intentgym.estimators.holonomic.robot_model import STEP_S
from intentgym.recordings.parsing import table_sources
from intentgym.recordings.parsing.column_matching import MatchedColumn
from intentgym.recordings.parsing.raw_table import RawTable

FORMAT_VERSION = 1
_FILE_FORMAT = FileFormat(None, FORMAT_VERSION, "log of the holonomic robot")
_VECTOR_COLUMNS = {
    "position_m": ("x", "y"),
    "waypoint_m": ("waypoint_x", "waypoint_y"),
    "velocity": ("vx", "vy"),
    "human_stick": ("human_x", "human_y"),
    "machine_stick": ("machine_x", "machine_y"),
}
_FLAG_COLUMNS = "assisted", "contact"
_OBJECT_COLUMN_PREFIXES = "sensed", "distance", "direction_x", "direction_y", "moved"
_EPISODE_VECTORS = "velocity", "machine_stick"

type Episode = dict[str, NDArray[np.float32]]


def list_log_columns(n_objects: int) -> list[str]:
    object_columns = (f"{prefix}_{index}" for index in range(n_objects) for prefix in _OBJECT_COLUMN_PREFIXES)
    return ["format", "trial", "t", *_FLAG_COLUMNS, *itertools.chain(*_VECTOR_COLUMNS.values()), *object_columns]


def build_log_row(step_count: int, fields: Mapping[str, Any]) -> dict[str, object]:
    """Return the row after `step_count` steps, without `trial`. `fields` holds the observation and the other values."""
    row = {"format": FORMAT_VERSION, "t": round(step_count * STEP_S, 6)} | {
        name: fields[name] for name in _FLAG_COLUMNS
    }
    for name, columns in _VECTOR_COLUMNS.items():
        row |= dict(zip(columns, fields[name], strict=True))
    object_fields = fields["sensed"] > 0, fields["distance"], *fields["direction"], fields["moved"]
    for prefix, values in zip(_OBJECT_COLUMN_PREFIXES, object_fields, strict=True):
        row |= {f"{prefix}_{index}": value for index, value in enumerate(values)}
    return row


def read_episodes(path: str | Path) -> list[Episode]:
    """Return the log's trials as unlabelled episodes for `DBN.sample`. Each field has the steps on its first axis.

    An object counts as unsensed in a step in which it was moved, since the robot's motion does not explain its distance
    then. A last line without a line ending is skipped.
    """
    content = Path(path).read_bytes()
    # Such a line may end inside a number, and would then look valid.
    table = table_sources.read_table(pa.py_buffer(content[: content.rfind(b"\n") + 1]), _LogHeaderMatcher(str(path)))
    version = _parse_columns(table, ["format"]).max()
    _FILE_FORMAT.validate_header({"format_version": int(version) if version.is_integer() else float(version)}, path)
    table.raise_if_truncated()
    n_objects = max(sum(name.startswith("sensed_") for name in table.cells), 1)

    fields: dict[str, NDArray[Any]] = {name: _parse_columns(table, _VECTOR_COLUMNS[name]) for name in _EPISODE_VECTORS}
    sensed, distance, x, y, moved = (
        _parse_columns(table, [f"{prefix}_{index}" for index in range(n_objects)]) for prefix in _OBJECT_COLUMN_PREFIXES
    )
    fields |= {"sensed": (sensed > 0) & (moved == 0), "distance": distance, "direction": np.stack([x, y], axis=-1)}

    trial, t = _parse_columns(table, ["trial", "t"]).T
    is_same_trial = np.diff(trial) == 0
    if (is_gap := is_same_trial & (abs(np.diff(t) - STEP_S) > 1e-3)).any():
        row = is_gap.argmax() + 1
        problem = f"it goes from {t[row - 1]:g} to {t[row]:g}. A trial must have a row every {STEP_S} s."
        raise table.make_cell_error(row, "t", problem)
    boundaries = [0, *(np.flatnonzero(~is_same_trial) + 1), len(table)]
    return [
        {name: values[start:stop].astype(np.float32) for name, values in fields.items()}
        for start, stop in itertools.pairwise(boundaries)
    ]


@dataclasses.dataclass(frozen=True)
class _LogHeaderMatcher:
    """Selects the log's own columns, each with its header as its role."""

    name: str

    def match_header(self, rows: Sequence[Sequence[str]]) -> tuple[int, dict[str, MatchedColumn]]:
        (index, headers), *data_rows = [(index, row) for index, row in enumerate(rows) if row]
        if "format" not in headers:
            raise ValueError(
                f"{self.name} has no column 'format', so it is not a log of the holonomic robot from `intentgym play`. "
                "`intentgym infer` and `intentgym fit` read logs of presses."
            )
        if not data_rows:
            raise ValueError(f"{self.name} has no rows. A trial begins with the first push.")
        columns = [name for name in list_log_columns(len(headers)) if name in headers]
        return index, {name: MatchedColumn(headers.index(name), name, None) for name in columns}


def _parse_columns(table: RawTable, names: Sequence[str]) -> NDArray[np.float64]:
    """Return the columns `names` as finite numbers `[rows, len(names)]`."""
    for name in names:
        if name not in table:
            raise ValueError(f"{table.name} has no column {name!r}.")
    return np.stack([table.parse_numbers(name, required=True) for name in names], axis=-1)
