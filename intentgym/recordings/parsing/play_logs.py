"""Separation of the person's own signal from the other rows of a log that `intentgym play` wrote."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from intentgym.recordings.parsing.raw_table import RawTable

_PRESS_HEADERS = {"button", "device"}
_PRESS_LOG_HEADERS = _PRESS_HEADERS | {"assisted"}
_FORCE_LOG_HEADERS = {"format", "assisted", "human_x", "human_y", "machine_x", "machine_y"}


def get_default_columns(header_row: Sequence[str]) -> dict[str, str]:
    """Map roles to the headers of `play`'s logs. Other logs may use each header on its own with another meaning."""
    headers = {header.strip().casefold() for header in header_row}
    columns = {}
    if headers >= _PRESS_HEADERS:
        columns["device"] = "device"
    if headers >= _PRESS_LOG_HEADERS:
        columns["assisted"] = "assisted"
    if headers >= _FORCE_LOG_HEADERS:
        columns |= {"assisted": "assisted", "ux": "human_x", "uy": "human_y"}
    return columns


def find_mouse_rows(table: RawTable) -> NDArray[np.bool_] | None:
    """Return the mask of rows whose button `play` may have derived from the pointer, or None if there are none."""
    if "button" not in table or "device" not in table:
        return None
    mask = _match_categories(table, "device", "mouse")
    if mask.all():
        raise ValueError(
            f"{table.name} has no presses: all {len(mask):,} rows have device=mouse, for which play selects the "
            "button. To count them as presses, pass --columns device=."
        )
    return mask if mask.any() else None


def check_unassisted_motion(table: RawTable) -> None:
    """Reject assisted rows when motion is the only evidence: the model would attribute the assistant's to the user."""
    if "assisted" not in table or "button" in table or "ux" in table:
        return
    if (mask := _match_categories(table, "assisted", "1", "true")).any():
        raise table.make_cell_error(
            mask.argmax(),
            "assisted",
            f"the assistant moved the robot in {mask.sum():,} of {len(mask):,} rows, so the motion is not the "
            "person's own. Use the log's presses or commands, select unassisted trials with --trial, or model the "
            "assisted motion with --columns assisted=.",
        )


def _match_categories(table: RawTable, role: str, *values: str) -> NDArray[np.bool_]:
    codes, categories = table.encode_categories(role)
    return np.array([category.lower() in values for category in categories])[codes]
