"""Formats result tables as Markdown and LaTeX. Names are escaped."""

import re
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from intentgym.benchmarks.configuration import sweeps

_BOUND_SUFFIXES = "_low", "_high"
_HEADINGS = {
    "env": "Environment",
    "behind": "Behind the best",
    "imposed_percent": "Imposed %",
    "finished_percent": "Finished %",
    "sd": "SD",
}
_INFINITY = "\N{INFINITY}"


def get_interval_columns(name: str) -> tuple[str, ...]:
    """Return the names of the columns for a metric's value, lower bound and upper bound."""
    return name, *(name + suffix for suffix in _BOUND_SUFFIXES)


def format_number(value: float | np.floating, decimals: int) -> str:
    return "-" if pd.isna(value) else f"{value:z.{decimals}f}".replace("inf", _INFINITY)


def format_table_cells(table: pd.DataFrame, decimals: int = 1) -> pd.DataFrame:
    """Return `table` as text, with readable headings, cells of the form `value [low, high]` and no empty column."""
    table = table.rename(columns={"low": "value_low", "high": "value_high"})
    names = [name for name in table if not name.endswith(_BOUND_SUFFIXES) and table[name].notna().any()]
    rows = [[_format_cell(row, name, decimals) for name in names] for row in table.to_dict("records")]
    return pd.DataFrame(rows, columns=list(map(_format_heading, names)))


def _format_heading(name: str) -> str:
    return _HEADINGS.get(name, name.removeprefix(sweeps.SWEEP_COLUMN_PREFIX).replace("_", " ").capitalize())


def _format_cell(row: Mapping[Hashable, object], name: str, decimals: int) -> str:
    value = row[name]
    if name.startswith(sweeps.SWEEP_COLUMN_PREFIX) or not isinstance(value, float | np.floating):
        return "" if pd.isna(value) else str(value)
    low, high = (row.get(name + suffix) for suffix in _BOUND_SUFFIXES)
    if pd.isna(low):
        return format_number(value, decimals)
    return "{} [{}, {}]".format(*(format_number(x, decimals) for x in np.array([value, low, high], float)))


def to_markdown(table: pd.DataFrame, decimals: int = 1) -> str:
    """Format the result of `leaderboard`, `pairs`, `over_seeds` or `summarise` as a Markdown table."""
    cells = format_table_cells(table, decimals)
    # Brackets need escaping only where they would complete a link.
    rows = [
        [re.sub(r"([\\`*_<>|&~$!@:]|(?<=\])[(\[])", r"\\\1", cell) for cell in row]
        for row in [cells.columns, *cells.values]
    ]
    rows.insert(1, ["---"] * cells.shape[1])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def to_latex(table: pd.DataFrame, decimals: int = 1) -> str:
    """Format a table as `to_markdown` does, but as a LaTeX `tabular` that needs booktabs and fontenc (T1)."""
    style = format_table_cells(table, decimals).style.hide().format(escape="latex").format_index(escape="latex", axis=1)
    # After the \\ that ends a row, LaTeX would parse [ or * as an argument.
    return re.sub(r"(?m)^(?=[\[*])", "{}", style.to_latex(hrules=True)).replace(_INFINITY, r"$\infty$")
