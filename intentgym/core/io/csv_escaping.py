"""Escapes names in a CSV file that a spreadsheet would evaluate as formulas."""

import re

_FORMULA = r"(?=['=+\-@])"
"""An apostrophe is escaped too, so that `unescape_formula` restores every name."""


def escape_formula(name: str) -> str:
    """Prefix an apostrophe if `name` starts like a formula."""
    return re.sub(f"^{_FORMULA}", "'", name)


def unescape_formula(cell: str) -> str:
    return re.sub(f"^'{_FORMULA}", "", cell)
