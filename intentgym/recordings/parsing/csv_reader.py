"""The reader of delimited text: charset-normalizer detects the encoding, CleverCSV the separator, and Arrow parses."""

import csv
import io
import re
from collections.abc import Callable
from typing import NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from intentgym.recordings.parsing.column_matching import HeaderMatcher, MatchedColumn
from intentgym.recordings.parsing.raw_table import CATEGORICAL_ROLES, RawTable

_HEAD_BYTES, _HEAD_LINES = 1 << 16, 200
_SCAN_CHUNK_BYTES = 1 << 18
_MAX_INVALID_ROWS = 10_000

type CsvSource = str | pa.Buffer
"""A path, or the file's bytes. Arrow decompresses a path that ends in `.gz` or the like."""


class _CsvLayout(NamedTuple):
    """What the first lines of a file determine about the rest."""

    encoding: str
    separator: str
    is_padded: bool
    """Whether runs of spaces align the columns."""
    header_line: int
    field_count: int
    matched_columns: dict[str, MatchedColumn]


def read_csv_table(source: CsvSource, matcher: HeaderMatcher) -> RawTable:
    """Read the columns that `matcher` selects. A last line with too few fields is skipped, and noted."""
    name, layout = matcher.name, _detect_layout(source, matcher)
    if layout.is_padded:
        source, layout = _collapse_spaces(source, layout.encoding), layout._replace(encoding="utf_8")
    try:
        rows, invalid_rows = _parse_rows_with_fallback(source, layout)
    except pa.ArrowInvalid:
        _raise_if_quote_spans_rows(source, layout, name)
        raise
    last_row_number = layout.header_line + len(rows) + len(invalid_rows)
    if _count_lines(source) != last_row_number:
        _raise_if_quote_spans_rows(source, layout, name)

    cells = {role: rows[str(column.position)] for role, column in layout.matched_columns.items()}
    skipped_lines = [row.number for row in invalid_rows]
    table = RawTable(name, layout.matched_columns, cells, layout.header_line, layout.separator, skipped_lines)
    for row in invalid_rows:
        if not row.text.strip(f" \t{layout.separator}") or row.text.lstrip().startswith("#"):
            continue
        if row.number < last_row_number or row.actual_columns > row.expected_columns:
            raise ValueError(
                f"{name}, line {row.number}: it has {row.actual_columns} fields, and the header has "
                f"{row.expected_columns}: {row.text[:80]!r}."
            )
        table.truncated_line = row.number
        table.notes.append(f"The last line of {name} is truncated, and was skipped.")
    return table


def _detect_layout(source: CsvSource, matcher: HeaderMatcher) -> _CsvLayout:
    lines, encoding = _decode_head(source, matcher.name)
    separator = _detect_separator("".join(lines))

    def split_line(line: str) -> list[str]:
        return next(csv.reader([line], delimiter=separator), [])

    # If all lines have the same field count, two successive spaces enclose an empty cell, and are not padding.
    is_padded = separator == " " and len({len(split_line(line)) for line in lines if line.strip()}) > 1
    rows = [split_line(" ".join(line.lstrip("# ").split()) if is_padded else line) for line in lines]
    header_index, matched_columns = matcher.match_header(rows)
    if not "".join(lines[header_index + 1 :]).strip():
        raise ValueError(f"{matcher.name} is empty: it has a header and no rows.")
    field_count, data_rows = len(rows[header_index]), [row for row in rows[header_index + 1 :] if "".join(row).strip()]
    if all(len(row) == field_count + 1 and not row[-1].strip() for row in data_rows[:-1] or data_rows):
        field_count += 1  # each row ends with a separator
    return _CsvLayout(encoding, separator, is_padded, header_index + 1, field_count, matched_columns)


def _decode_head(source: CsvSource, name: str) -> tuple[list[str], str]:
    """Return the file's first lines and its encoding."""
    with pa.input_stream(source) as file:
        head = file.read(_HEAD_BYTES)
    if len(head) == _HEAD_BYTES:  # end after a whole line, and not inside a character
        newline_size = 2 if head.startswith(b"\xff\xfe") else 1
        head = head[: head.rfind(b"\n") + newline_size]
    # The library rates how much a decoding looks like prose, which a table does not. So no rating rejects a match, and
    # valid UTF-8, which hardly occurs by accident, is preferred: `best()` reads a Unicode minus as Windows-1252.
    matches = charset_normalizer.from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=np.inf)
    match = max(matches, key=lambda match: match.encoding == "utf_8", default=None)
    if match is None or "\0" in str(match):
        raise ValueError(f"{name} is neither CSV (UTF-8, UTF-16 or Windows-1252) nor Parquet. Export it as one.")
    lines = io.StringIO(str(match), newline=None).readlines()[:_HEAD_LINES]
    if not "".join(lines).strip():
        raise ValueError(f"{name} is empty.")
    return lines, match.encoding


def _detect_separator(text: str) -> str:
    import clevercsv  # it takes 0.2 s to import, and only text files need it

    dialect = clevercsv.Detector().detect(text, delimiters=list(",;\t| "))
    if dialect and dialect.delimiter:
        return dialect.delimiter
    return "," if "," in text else " "


def _collapse_spaces(source: CsvSource, encoding: str) -> pa.Buffer:
    """Return the file in UTF-8 with one space between fields, as Arrow requires."""
    with io.TextIOWrapper(pa.input_stream(source), encoding) as file:
        return pa.py_buffer(b"".join(f"{' '.join(line.split())}\n".encode() for line in file))


def _parse_rows_with_fallback(source: CsvSource, layout: _CsvLayout) -> tuple[pa.Table, list[arrow_csv.InvalidRow]]:
    """Return the rows, and those that were skipped because their field count differs from the header's."""
    invalid_rows: list[arrow_csv.InvalidRow] = []

    def collect_invalid_row(row: arrow_csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "skip" if len(invalid_rows) < _MAX_INVALID_ROWS else "error"

    try:
        return _parse_rows(source, layout, None), invalid_rows
    except pa.ArrowInvalid:
        return _parse_rows(source, layout, collect_invalid_row), invalid_rows


def _parse_rows(
    source: CsvSource, layout: _CsvLayout, invalid_row_handler: Callable[[arrow_csv.InvalidRow], str] | None
) -> pa.Table:
    """Parse with Arrow. With `invalid_row_handler` it is slower, but keeps numbers as text and counts the lines."""
    is_fast_path = invalid_row_handler is None
    category_type, number_type = pa.dictionary(pa.int32(), pa.string()), pa.float64() if is_fast_path else pa.string()
    column_types = {
        str(column.position): category_type if role in CATEGORICAL_ROLES else number_type
        for role, column in layout.matched_columns.items()
    }
    return arrow_csv.read_csv(
        source,
        arrow_csv.ReadOptions(
            use_threads=is_fast_path,
            skip_rows=layout.header_line,
            column_names=list(map(str, range(layout.field_count))),
            encoding=layout.encoding.replace("utf_8", "utf8"),
        ),
        arrow_csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=not is_fast_path,
            ignore_empty_lines=False,  # so that a row's index determines its line
            invalid_row_handler=invalid_row_handler,
        ),
        arrow_csv.ConvertOptions(column_types=column_types, include_columns=list(column_types), null_values=[""]),
    )


def _count_lines(source: CsvSource) -> int:
    """Count lines by their line-feed bytes. That is fast, but can be wrong for UTF-16 and for CR line endings."""
    newline_count, last_chunk = 0, b""
    with pa.input_stream(source) as file:
        while chunk := file.read(_SCAN_CHUNK_BYTES):
            newline_count += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
            last_chunk = chunk
    return newline_count if last_chunk.endswith((b"\n", b"\n\0")) else newline_count + 1


def _raise_if_quote_spans_rows(source: CsvSource, layout: _CsvLayout, name: str) -> None:
    """Raise ValueError if a quoted value contains a line that looks like a row. Other multi-line values are valid.

    Arrow would read all lines up to the next quotation mark, or to the end of the file, as one cell.
    """
    separator = re.escape(layout.separator)
    quoted_prefix = '"(?:[^"]|"")*+'
    ends_in_quoted_value = re.compile(f'(?:(?:{quoted_prefix}"|(?!"))[^{separator}]*+{separator})*+{quoted_prefix}')
    numeric_positions = [
        column.position for role, column in layout.matched_columns.items() if role not in CATEGORICAL_ROLES
    ]

    def looks_like_row(line: str) -> bool:
        fields = line.split(layout.separator)
        return len(fields) >= layout.field_count and any(
            re.match(r'[\s"+−.-]*\d', fields[position]) for position in numeric_positions
        )

    opening_number, opening_line = 0, ""
    with io.TextIOWrapper(pa.input_stream(source), layout.encoding, errors="replace") as file:
        for number, line in enumerate(file, 1):
            if opening_line and looks_like_row(opening_line) and looks_like_row(line):
                raise ValueError(
                    f"{name}, line {opening_number}: a quotation mark is not closed, so the following rows would be "
                    f"read as one cell: {opening_line.strip()[:80]!r}. Close it or delete it."
                )
            if '"' not in line or number <= layout.header_line:
                continue
            if not ends_in_quoted_value.fullmatch(f'"{line}' if opening_line else line):
                opening_line = ""
            elif not opening_line:
                opening_number, opening_line = number, line
