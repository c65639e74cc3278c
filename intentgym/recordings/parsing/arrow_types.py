"""Conversion of in-memory and Parquet columns to the Arrow types that `RawTable` supports."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from intentgym.recordings.parsing.column_matching import MatchedColumn
from intentgym.recordings.parsing.raw_table import CATEGORICAL_ROLES, RawTable


def build_table(name: str, matched_columns: dict[str, MatchedColumn], cells: Mapping[str, pa.ChunkedArray]) -> RawTable:
    converted = {}
    for role, column in cells.items():
        try:
            converted[role] = _convert_column(column, is_categorical=role in CATEGORICAL_ROLES)
        except pa.ArrowException as error:
            raise ValueError(
                f"{name}, column {matched_columns[role].header!r}: its type {column.type} can't be read as numbers or "
                f"UTF-8 text ({error})."
            ) from None
    return RawTable(name, matched_columns, converted)


def _convert_column(column: pa.ChunkedArray, *, is_categorical: bool) -> pa.ChunkedArray:
    """Return `column` as numbers, times or strings. Only a categorical role keeps a dictionary encoding.

    Arrow has no `take` or `dictionary_encode` kernel for views, run-end encoding, extensions or 32-bit decimals.
    """
    data_type = column.type
    if pa.types.is_run_end_encoded(data_type):
        return _convert_column(pc.run_end_decode(column), is_categorical=is_categorical)
    if pa.types.is_dictionary(data_type):
        values = _convert_column(pa.chunked_array([], data_type.value_type), is_categorical=is_categorical)
        encoded = column.cast(pa.dictionary(pa.int32(), values.type))
        return encoded if is_categorical else encoded.cast(values.type)
    if isinstance(data_type, pa.BaseExtensionType):  # such as UUIDs, whose storage is not text
        return pa.chunked_array([[None if value is None else str(value) for value in column.to_pylist()]], pa.string())
    if pa.types.is_decimal(data_type) and not is_categorical:
        return column.cast(pa.float64())
    if pa.types.is_primitive(data_type) or pa.types.is_large_string(data_type):
        return column
    return column.cast(pa.string())
