"""Selection of a log's runs, and matching of each run to its goal set and each label to its goal."""

from collections.abc import Iterable, Mapping
from typing import cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from intentgym.recordings.parsing.goal_table import GoalTable, format_run_label
from intentgym.recordings.parsing.raw_table import (
    MISSING_VALUE_TOKENS,
    RawTable,
    downcast_indices,
    format_name_list,
    mark_group_starts,
    normalise_names,
)

_UNLABELLED, _UNKNOWN_ID = -2, -3
"""In place of an index into `GoalTable.ids`. They differ from -1, which marks an empty slot."""


def select_rows(table: RawTable, selection: Mapping[str, object]) -> None:
    """Keep the rows that match `selection`, which maps a role to one value, an iterable of values, or None for all.

    Every value must match a row that is kept.
    """
    requested = {role: _normalise_values(role, values) for role, values in selection.items() if values is not None}
    if not requested:
        return
    columns, is_selected = {}, np.ones(len(table), bool)
    for role, values in requested.items():
        if role not in table:
            raise ValueError(f"{table.name} has no column {role!r} to select {values[0]!r} from.")
        codes, categories = columns[role] = table.encode_categories(role)
        available = dict.fromkeys(categories[code] for code in np.unique(codes))
        if unmatched := [value for value in values if value not in available]:
            raise ValueError(
                f"{table.name} has no {role} {unmatched[0]!r}. It has: {format_name_list(list(available))}."
            )
        value_set = set(values)
        is_selected &= np.array([category in value_set for category in categories])[codes]
    for role, (codes, categories) in columns.items():
        remaining = {categories[code] for code in np.unique(codes[is_selected])}
        if unmatched := [value for value in requested[role] if value not in remaining]:
            other_filters = " and ".join(
                f"{key} {format_name_list(values)}" for key, values in requested.items() if key != role
            )
            raise ValueError(f"{table.name} has no {role} {unmatched[0]!r} among the rows of {other_filters}.")
    table.keep_rows(np.flatnonzero(is_selected))


def _normalise_values(role: str, values: object) -> list[str]:
    is_collection = np.iterable(values) and not isinstance(values, str | bytes)
    items = list(cast(Iterable[object], values)) if is_collection else [values]
    if not items:
        raise ValueError(f"{role} must have at least one value, or be None to select all rows; got {values!r}.")
    return normalise_names(pa.array([item.decode() if isinstance(item, bytes) else str(item) for item in items]))


def match_goal_sets(
    table: RawTable, goals: GoalTable, run_index: NDArray[np.integer], run_keys: Mapping[str, list[str]]
) -> NDArray[np.integer]:
    """Return the index of each run's goal set. `run_index` and `run_keys` are from `RawTable.group_rows`."""
    shared_columns = [column for column in goals.key_columns if column in run_keys]
    set_index_by_key = {
        tuple(set_key[goals.key_columns.index(column)] for column in shared_columns): set_index
        for set_index, set_key in enumerate(goals.set_keys)
    }
    if len(set_index_by_key) < len(goals.set_keys):
        missing_column = next(column for column in goals.key_columns if column not in run_keys)
        raise ValueError(f"{table.name} has no column {missing_column!r}, and the goals in {goals.name} differ by it.")
    set_indices = []
    for run in range(int(run_index.max()) + 1):
        if (run_key := tuple(run_keys[column][run] for column in shared_columns)) not in set_index_by_key:
            problem = f"{goals.name} has no goals for {format_run_label(shared_columns, run_key)}."
            raise table.make_cell_error((run_index == run).argmax(), shared_columns[-1], problem)
        set_indices.append(set_index_by_key[run_key])
    return downcast_indices(set_indices)


def parse_goal_labels(table: RawTable, goals: GoalTable, goal_set_index: NDArray[np.integer]) -> NDArray[np.int16]:
    """Return the slot of each row's true goal in the row's goal set, or -1 if the row has no label."""
    codes, labels = table.encode_categories("goal")
    starts = np.flatnonzero(mark_group_starts(len(codes), codes, goal_set_index))
    index_by_id = {goal_id: index for index, goal_id in enumerate(goals.ids)}
    id_index_by_code = np.array(
        [
            index_by_id.get(label, _UNLABELLED if label.lower() in MISSING_VALUE_TOKENS else _UNKNOWN_ID)
            for label in labels
        ]
    )
    id_indices, set_indices = id_index_by_code[codes[starts]], goal_set_index[starts]
    slots = np.full(len(starts), -1, np.int16)
    for slot, id_index_by_set in enumerate(goals.slots.T):
        slots[id_index_by_set[set_indices] == id_indices] = slot
    if (is_invalid := (slots < 0) & (id_indices != _UNLABELLED)).any():
        row = starts[is_invalid.argmax()]
        valid_ids = format_name_list([goals.ids[index] for index in goals.slots[goal_set_index[row]] if index >= 0])
        problem = f"{labels[codes[row]]!r} is not a goal id. For this run, {goals.name} has: {valid_ids}."
        raise table.make_cell_error(row, "goal", problem)
    return np.repeat(slots, np.diff(starts, append=len(codes)))
