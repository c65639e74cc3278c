"""Reading of the table of goals. Its rows form one goal set, or one for each participant or trial."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from intentgym.estimators.trajectory.samples import MAX_GOALS
from intentgym.recordings.parsing import table_sources
from intentgym.recordings.parsing.column_matching import RUN_KEYS, ColumnMatcher
from intentgym.recordings.parsing.raw_table import RawTable
from intentgym.recordings.parsing.table_sources import TableSource

MAX_IDS = 10_000
_REQUIRED_ROLES = "id", "goal_x", "goal_y"
_GOAL_ROLE_BY_LOG_ROLE = {"x": "goal_x", "y": "goal_y"} | {key: key for key in RUN_KEYS}


class GoalTable(NamedTuple):
    name: str
    ids: list[str]
    """The distinct ids of all goal sets."""
    key_columns: list[str]
    """Those of `RUN_KEYS` that the table has."""
    set_keys: list[tuple[str, ...]]
    """The values of `key_columns` for each goal set."""
    slots: NDArray[np.int32]
    """`[sets, n]`: the index in `ids` of the goal in each slot, or -1. The empty slots come last."""
    points: NDArray[np.float64]
    """`[2, sets, n]`: each slot's x and y."""
    unit: str | None

    @property
    def set_sizes(self) -> NDArray[np.intp]:
        return (self.slots >= 0).sum(1)


def read_goal_table(source: TableSource, explicit_headers: Mapping[str, str]) -> GoalTable:
    """Read and validate the goals. `source` may also map each id to (x, y)."""
    table = _read_raw_table(source, explicit_headers)
    points = np.stack([table.parse_numbers(role, required=True) for role in ("goal_x", "goal_y")])
    id_index, id_keys = table.group_rows(["id"])
    ids, key_columns, row_count = id_keys["id"], [key for key in RUN_KEYS if key in table], len(table)
    set_index, key_values = table.group_rows(key_columns)
    set_keys = list(zip(*key_values.values(), strict=True)) or [()]

    is_duplicate = np.ones(row_count, bool)
    is_duplicate[np.unique(set_index.astype(np.int64) * row_count + id_index, return_index=True)[1]] = False
    if is_duplicate[row := is_duplicate.argmax()]:
        scope = f" of {format_run_label(key_columns, set_keys[set_index[row]])}" if key_columns else ""
        problem = f"{ids[id_index[row]]!r} is a duplicate: an earlier goal{scope} has that id."
        raise table.make_cell_error(row, "id", problem)
    order, slot = np.argsort(set_index, kind="stable"), np.empty(row_count, np.intp)
    slot[order] = np.arange(row_count) - np.searchsorted(set_index[order], set_index[order])
    if (exceeds_limit := (slot >= MAX_GOALS) | (id_index >= MAX_IDS)).any():
        problem = f"the limits are {MAX_GOALS:,} goals in a run, and {MAX_IDS:,} ids in all."
        raise table.make_cell_error(exceeds_limit.argmax(), "id", problem)

    slots = np.full((len(set_keys), slot.max() + 1), -1, np.int32)
    slot_points = np.zeros((2, *slots.shape))
    slots[set_index, slot], slot_points[:, set_index, slot] = id_index, points
    return GoalTable(table.name, ids, key_columns, set_keys, slots, slot_points, table.matched_columns["goal_x"].unit)


def format_run_label(keys: Sequence[str], values: Sequence[str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in zip(keys, values, strict=True))


def _read_raw_table(source: TableSource, explicit_headers: Mapping[str, str]) -> RawTable:
    if isinstance(source, Mapping) and "id" not in source:
        if any(np.shape(point) != (2,) for point in source.values()):
            raise ValueError(f"The goals must map each id to (x, y), got {source!r}.")
        coordinates = {axis: [float(point[index]) for point in source.values()] for index, axis in enumerate("xy")}
        source, explicit_headers = {"id": list(map(str, source)), **coordinates}, {}
    # The goals may use the headers that were named for the log, but need not.
    hints = {
        role: explicit_headers[log_role]
        for log_role, role in _GOAL_ROLE_BY_LOG_ROLE.items()
        if log_role in explicit_headers
    }
    goal_headers = {role: explicit_headers[role] for role in _REQUIRED_ROLES if role in explicit_headers}
    name = table_sources.get_source_name(source, "The table of goals")
    matcher = ColumnMatcher(name, _REQUIRED_ROLES, RUN_KEYS, goal_headers, lambda header_row: hints)
    table = table_sources.read_table(source, matcher)
    table.raise_if_truncated()
    return table
