"""Reading of the matched columns from a CSV file, a Parquet file or a table in memory.

This module imports no JAX, so a command can read its log while JAX loads.
"""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from intentgym.recordings.parsing import arrow_types, csv_reader, play_logs
from intentgym.recordings.parsing.column_matching import RUN_KEYS, ColumnMatcher, HeaderMatcher
from intentgym.recordings.parsing.raw_table import RawTable


class ArrowStream(Protocol):
    """A table that exports the Arrow stream interface, such as a pandas or Polars DataFrame."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


type TableSource = str | Path | Mapping[Any, Any] | ArrowStream
"""The path of a CSV or Parquet file, a mapping from header to column, a DataFrame or an Arrow table."""

_OPTIONAL_LOG_ROLES = *RUN_KEYS, "goal", "ux", "uy", "theta", "button", "nanoseconds", "device", "assisted"
_UNUSED_ROLES_BY_MODEL_KIND = {"steering": ("button",), "switch": ("ux", "uy")}


def read_log_table(source: TableSource, explicit_headers: Mapping[str, str], model_kind: str | None) -> RawTable:
    """Read a log's columns, except those that a model of `model_kind` does not use."""
    headers = {**explicit_headers, **dict.fromkeys(_UNUSED_ROLES_BY_MODEL_KIND.get(model_kind or "", ()), "")}
    name = get_source_name(source, "The log")
    return read_table(
        source, ColumnMatcher(name, ("t", "x", "y"), _OPTIONAL_LOG_ROLES, headers, play_logs.get_default_columns)
    )


def get_source_name(source: TableSource, default_name: str) -> str:
    return str(source) if isinstance(source, str | Path) else default_name


def read_table(source: TableSource | pa.Buffer, matcher: HeaderMatcher) -> RawTable:
    """Read the columns that `matcher` selects, without the empty rows. A buffer holds the bytes of a CSV file."""
    try:
        if isinstance(source, str | Path):
            with Path(source).open("rb") as file:
                is_parquet = file.read(4) == b"PAR1"
            table = _read_parquet(source, matcher) if is_parquet else csv_reader.read_csv_table(str(source), matcher)
        elif isinstance(source, pa.Buffer):
            table = csv_reader.read_csv_table(source, matcher)
        else:
            table = _read_in_memory_table(source, matcher)
    except (pa.ArrowException, UnicodeError, csv.Error) as error:
        raise ValueError(f"{matcher.name} can't be read as a table: {error}") from None
    table.drop_empty_rows()
    if not len(table):
        raise ValueError(f"{matcher.name} is empty: it has a header and no rows.")
    for role, cells in table.cells.items():
        if role in ("id", *RUN_KEYS) and _ends_with_total(cells):
            raise table.make_cell_error(len(cells) - 1, role, "this looks like a spreadsheet's total. Delete the row.")
    table.combine_chunks()
    return table


def _ends_with_total(cells: pa.ChunkedArray) -> bool:
    """Return whether only the last row is "Total". A run of that name has several rows, or is the table's only row."""
    last_values = [str(value).strip().lower() for value in cells[-2:].to_pylist()]
    return last_values[-1] == "total" != last_values[0]


def _read_in_memory_table(source: Mapping[Any, Any] | ArrowStream, matcher: HeaderMatcher) -> RawTable:
    """Convert only the matched columns, since the others may hold values that Arrow cannot represent."""
    columns = _list_columns(source)
    _, matched_columns = matcher.match_header([[str(header) for header, _ in columns]])
    cells = pa.table({role: _convert_to_arrow(columns[column.position][1]) for role, column in matched_columns.items()})
    return arrow_types.build_table(matcher.name, matched_columns, {role: cells[role] for role in matched_columns})


def _list_columns(source: Mapping[Any, Any] | ArrowStream) -> list[tuple[object, Iterable[object]]]:
    """Return each header with its column. The named levels of a DataFrame's index count as columns."""
    import pandas as pd  # slow to import, and files don't need it here

    if isinstance(source, Mapping):
        return list(source.items())
    if isinstance(source, pd.DataFrame):
        level_names = [name for name in source.index.names if name is not None and name not in source]
        return [*source.items(), *((name, source.index.get_level_values(name)) for name in level_names)]
    table = pa.table(source)
    return list(zip(table.column_names, table.columns, strict=True))


def _convert_to_arrow(cells: Iterable[object]) -> pa.Array | pa.ChunkedArray:
    try:
        return cells if isinstance(cells, pa.Array | pa.ChunkedArray) else pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # as text, a column of mixed types is validated cell by cell
        return pa.array([None if cell is None else str(cell) for cell in cells])


def _read_parquet(path: str | Path, matcher: HeaderMatcher) -> RawTable:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        headers = file.schema_arrow.names
        _, matched_columns = matcher.match_header([headers])
        table = file.read(list({headers[column.position] for column in matched_columns.values()}))
    cells = {role: table[headers[column.position]] for role, column in matched_columns.items()}
    return arrow_types.build_table(matcher.name, matched_columns, cells)
