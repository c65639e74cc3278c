"""A table's cells, parsed on demand as numbers or categories, with errors that name the line and the column."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import SupportsIndex

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from intentgym.recordings.parsing.column_matching import MatchedColumn

MISSING_VALUE_TOKENS = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "<na>")
CATEGORICAL_ROLES = "participant", "trial", "goal", "id", "button", "device", "assisted"
"""The roles whose cells are names. All others hold numbers."""
_NUMBER_PATTERN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"
_GROUPED_PATTERN = r"^[+-]?[1-9]\d{0,2}((\.\d{3})+(,\d+|\.\d{3})|(,\d{3})+(\.\d+|,\d{3})|([\p{Zs}'’]\d{3})+([.,]\d+)?)$"
"""A number whose thousands separator cannot be a decimal mark."""
_DECIMAL_PATTERN = r"^[+-]?((0|\d{4,})?[MARK]\d+|\d+[MARK](\d{1,2}|\d{4,}))([eE][+-]?\d+)?$"
"""A number whose decimal mark, which replaces MARK, cannot be a thousands separator."""
_MAX_LISTED_NAMES = 20


@dataclasses.dataclass
class RawTable:
    """The matched columns of a table, by role. A role is our name for a column, such as `t` or `goal`."""

    name: str
    """How error messages refer to the table."""
    matched_columns: dict[str, MatchedColumn]
    cells: dict[str, pa.ChunkedArray]
    header_line: int | None = None
    """The header's line number, from 1. None unless the table is a text file."""
    separator: str = ","
    skipped_lines: Sequence[int] = ()
    """The numbers of the lines below the header that produced no row."""
    truncated_line: int | None = None
    """The last line's number, if it was skipped for having too few fields."""
    kept_rows: NDArray[np.intp] | None = None
    """The original index of each row, after `keep_rows`."""
    notes: list[str] = dataclasses.field(default_factory=list)
    """Warnings for the user."""

    def __post_init__(self) -> None:
        self._numeric_text_columns = [
            cells for role, cells in self.cells.items() if role not in CATEGORICAL_ROLES and not _is_numeric(cells)
        ]
        self._examples_by_pattern: dict[str, str | None] = {}

    def __contains__(self, role: str) -> bool:
        return role in self.cells

    def __len__(self) -> int:
        return len(next(iter(self.cells.values())))

    def make_cell_error(self, row: SupportsIndex, role: str, problem: str) -> ValueError:
        """Return an error that prefixes `problem` with the table's name and the cell's line and column."""
        number = int(row if self.kept_rows is None else self.kept_rows[int(row)]) + 1 + (self.header_line or 0)
        for line in self.skipped_lines:
            if line <= number:
                number += 1
        location = f"{'line' if self.header_line else 'row'} {number}, column {self.matched_columns[role].header!r}"
        return ValueError(f"{self.name}, {location}: {problem}")

    def raise_if_truncated(self) -> None:
        if self.truncated_line:
            raise ValueError(f"{self.name}, line {self.truncated_line}: it has too few fields.")

    def parse_numbers(self, role: str, *, required: bool = False) -> NDArray[np.float64]:
        """Return the column as numbers. An empty cell is NaN, or an error if `required`."""
        cells = self.cells[role]
        if not _is_numeric(cells):
            cells = self._parse_number_text(role, _convert_to_text(cells))
        values = pc.cast(cells, pa.float64(), safe=False).to_numpy()
        if (is_invalid := ~np.isfinite(values) if required else np.isinf(values)).any():
            row = is_invalid.argmax()
            raise self.make_cell_error(row, role, "it is empty or NaN." if np.isnan(values[row]) else "it is infinite.")
        return values

    def encode_categories(self, role: str) -> tuple[NDArray[np.integer], list[str]]:
        """Return each row's index into the categories, and the categories: the normalised names, and ""."""
        cells = self.cells[role]
        cells = (cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()).combine_chunks()
        names = normalise_names(cells.dictionary)
        code_by_name: dict[str, int] = {}
        codes = downcast_indices([code_by_name.setdefault(name, len(code_by_name)) for name in [*names, ""]])
        indices = cells.indices.cast(pa.int32()).fill_null(len(names)) if cells.null_count else cells.indices
        return codes[indices.to_numpy()], list(code_by_name)

    def group_rows(self, roles: Sequence[str]) -> tuple[NDArray[np.integer], dict[str, list[str]]]:
        """Group the rows by their categories in `roles`, in order of appearance.

        Return each row's group index, and for each role its category in each group.
        """
        columns = {role: self.encode_categories(role) for role in roles}
        starts = np.flatnonzero(mark_group_starts(len(self), *(codes for codes, _ in columns.values())))
        combined_codes = np.zeros(len(starts), np.int64)
        for role, (codes, categories) in columns.items():
            if (is_empty := codes[starts] == categories.index("")).any():
                raise self.make_cell_error(starts[is_empty.argmax()], role, "it is empty.")
            combined_codes = combined_codes * len(categories) + codes[starts]
        _, first_indices, inverse = np.unique(combined_codes, return_index=True, return_inverse=True)
        group_at_start = downcast_indices(first_indices.argsort().argsort())[inverse]
        first_rows = starts[np.sort(first_indices)]
        keys = {role: [categories[code] for code in codes[first_rows]] for role, (codes, categories) in columns.items()}
        return np.repeat(group_at_start, np.diff(starts, append=len(self))), keys

    def keep_rows(self, rows: NDArray[np.intp]) -> None:
        self.cells = {role: cells.take(rows) for role, cells in self.cells.items()}
        self.kept_rows = rows if self.kept_rows is None else self.kept_rows[rows]

    def combine_chunks(self) -> None:
        """Make the numeric columns contiguous, so that NumPy can view them without a copy."""
        for role in self.cells:  # one at a time, so that the memory of one column serves the next
            if _is_numeric(self.cells[role]):
                self.cells[role] = pa.chunked_array([self.cells[role].combine_chunks()])

    def drop_empty_rows(self) -> None:
        is_empty_row = None
        for cells in self.cells.values():
            is_empty_cell = pc.is_null(cells) if _is_numeric(cells) else pc.equal(_convert_to_text(cells), "")
            is_empty_row = is_empty_cell if is_empty_row is None else pc.and_(is_empty_row, is_empty_cell)
            if not pc.any(is_empty_row).as_py():
                return
        self.keep_rows(np.flatnonzero(pc.invert(is_empty_row).to_numpy()))

    def _parse_number_text(self, role: str, raw_text: pa.ChunkedArray) -> pa.ChunkedArray:
        """Parse numbers in any locale. If a column holds only values such as 1.010, the other columns decide."""
        text = _normalise_number_text(raw_text)
        if grouped_example := self._find_example(_GROUPED_PATTERN):
            text = self._strip_thousands_separator(role, text, grouped_example)
        for mark, other_mark, mark_name in (",", ".", "comma"), (".", ",", "point"):
            has_mark = pc.match_substring(text, mark)
            is_ambiguous = pc.match_substring_regex(text.filter(has_mark), rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$")
            if not pc.all(is_ambiguous).as_py() or self._find_example(_DECIMAL_PATTERN.replace("MARK", mark)):
                continue
            is_default_decimal_mark = mark == "." or self.separator == ";" or grouped_example
            if not is_default_decimal_mark or self._find_example(_DECIMAL_PATTERN.replace("MARK", other_mark)):
                problem = f"may have a decimal {mark_name} or a thousands separator. Save the file with plain numbers."
                row = _find_first_true(has_mark)
                raise self.make_cell_error(row, role, f"{raw_text[row].as_py()!r} {problem}")
        if not pc.any(pc.match_substring(text, ".")).as_py():
            text = pc.replace_substring(text, ",", ".")
        try:
            return pc.cast(text, pa.float64())
        except pa.ArrowInvalid:
            row = max(pc.index(pc.match_substring_regex(text, _NUMBER_PATTERN), False).as_py(), 0)
            raise self.make_cell_error(row, role, f"{raw_text[row].as_py()[:60]!r} is not a number.") from None

    def _find_example(self, pattern: str) -> str | None:
        """Return a number that matches `pattern`, from any column and any row, including deselected rows."""
        if pattern not in self._examples_by_pattern:
            columns = (_normalise_number_text(_convert_to_text(cells)) for cells in self._numeric_text_columns)
            matches = ((text, _find_first_true(pc.match_substring_regex(text, pattern))) for text in columns)
            self._examples_by_pattern[pattern] = next((text[row].as_py() for text, row in matches if row >= 0), None)
        return self._examples_by_pattern[pattern]

    def _strip_thousands_separator(self, role: str, text: pa.ChunkedArray, example: str) -> pa.ChunkedArray:
        """Remove the thousands separator of `example`. A cell that uses that character otherwise is an error."""
        separator = example.lstrip("+-0123456789")[0]
        separator_class = r"[\p{Zs}]" if separator.isspace() else f"[{separator}]"
        decimal_marks = ".,".replace(separator, "")
        valid_pattern = rf"^[+-]?[1-9]\d{{0,2}}({separator_class}\d{{3}})+([{decimal_marks}]\d+)?$"
        has_separator = pc.match_substring_regex(text, separator_class)
        if (row := _find_first_true(pc.and_not(has_separator, pc.match_substring_regex(text, valid_pattern)))) >= 0:
            problem = f"doesn't match {example!r}, in which {separator!r} separates thousands. Use one number format."
            raise self.make_cell_error(row, role, f"{text[row].as_py()[:60]!r} {problem}")
        return pc.replace_substring_regex(text, separator_class, "")


def normalise_names(names: pa.Array) -> list[str]:
    """Return the names in canonical form: trimmed, in NFC, `3.0` as `3`, and a no-break space as a space."""
    text = pc.replace_substring_regex(_convert_to_text(names), "[\xa0\u202f]", " ")
    text = pc.replace_substring_regex(text, r"^(-?\d+)[.,]0+$", r"\1")
    return [unicodedata.normalize("NFC", name) for name in text.to_pylist()]


def mark_group_starts(row_count: int, *columns: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Return a mask of the first row, and of each row in which a column differs from the previous row."""
    is_start = np.zeros(row_count, bool)
    is_start[0] = True
    for column in columns:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def downcast_indices(indices: ArrayLike) -> NDArray[np.integer]:
    """Return `indices` in the smallest signed type that holds them, since a long log repeats them in every row."""
    return np.asarray(indices, np.min_scalar_type(-1 - int(np.asarray(indices).max())))


def format_name_list(names: Sequence[str]) -> str:
    listed_names = ", ".join(names[:_MAX_LISTED_NAMES])
    return f"{listed_names}, and more" if len(names) > _MAX_LISTED_NAMES else listed_names


def _find_first_true(mask: pa.ChunkedArray) -> int:
    """Return the index of the first true value, or -1."""
    return pc.index(mask, True).as_py()


def _normalise_number_text(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Replace missing-value tokens by null, and the Unicode minus by a hyphen."""
    is_missing = pc.is_in(pc.utf8_lower(text), pa.array(MISSING_VALUE_TOKENS))
    return pc.if_else(is_missing, None, pc.replace_substring(text, "−", "-"))


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)


def _convert_to_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(pc.cast(cells, pa.string()).fill_null(""))
