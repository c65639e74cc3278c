"""Detection of logs that have two plausible readings. A wrong guess would give confident, wrong beliefs."""

import numpy as np
from numpy.typing import NDArray

from intentgym.estimators.trajectory.sample_streams import SampleStream
from intentgym.recordings.parsing.goal_table import GoalTable
from intentgym.recordings.parsing.raw_table import MISSING_VALUE_TOKENS, RawTable

MAX_WRAPPED_RAD = 7
"""A larger heading is in degrees, or in radians that are not wrapped to one turn."""
SHORT_LOG_ROW_COUNT = 20
"""A log of up to this many samples is too short for a statistical check to reject it."""
_MIN_EXTENT_SPANS, _NOTE_DISTANCE_SPANS, _MAX_DISTANCE_SPANS = 0.01, 30, 100
_MAX_HEADING_SAMPLES, _MAX_POSITION_SAMPLES = 100_000, 10_000


def check_button_column(table: RawTable) -> None:
    """Raise ValueError if the `button` column may belong to a gripper, and not hold steering presses."""
    values = {value.lower() for value in table.encode_categories("button")[1]}.difference(MISSING_VALUE_TOKENS)
    if "ux" in table or "uy" in table:
        cause = "both commands and a button"
    elif not values:
        cause = "a button column with no values"
    elif values <= {"0", "1", "true", "false"}:
        cause = "a button that is only ever on or off, as a gripper's is"
    else:
        return
    raise ValueError(
        f"{table.name} has {cause}. To use the steering, pass --columns button=. If the button holds presses of "
        f"left, forward and right, pass --columns button={table.matched_columns['button'].header}."
    )


def parse_heading_rad(table: RawTable, x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `theta` in radians. Without a unit in its header, use the unit that matches the direction of travel.

    The range alone cannot decide, since degrees look like radians that are not wrapped.
    """
    theta, unit = table.parse_numbers("theta"), table.matched_columns["theta"].unit
    if unit in ("deg", "rad"):
        return np.radians(theta) if unit == "deg" else theta
    steps = np.diff(x[:_MAX_HEADING_SAMPLES]) + 1j * np.diff(y[:_MAX_HEADING_SAMPLES])
    rows = np.flatnonzero((abs(steps) > 0) & ~np.isnan(theta[: len(steps)]))
    radians_alignment, degrees_alignment = (
        np.cos(np.angle(steps[rows]) - heading_rad).sum() / max(len(rows), 1)
        for heading_rad in (theta[rows], np.radians(theta[rows]))
    )
    exceeds_turn = abs(theta) > MAX_WRAPPED_RAD
    if degrees_alignment > max(0.5 if exceeds_turn.any() else 0.99, radians_alignment + 0.1):
        table.notes.append("theta was read as degrees, which match the direction of travel.")
        return np.radians(theta)
    if exceeds_turn.any() and radians_alignment < max(0.5, degrees_alignment + 0.1):
        raise make_angle_unit_error(table, theta, exceeds_turn.argmax())
    return theta


def make_angle_unit_error(table: RawTable, theta: NDArray[np.float64], row: np.intp) -> ValueError:
    problem = f"{theta[row]:g} may be degrees or radians. State the unit with the header theta_deg or theta_rad."
    return table.make_cell_error(row, "theta", problem)


def check_position_scale(stream: SampleStream, table: RawTable, goals: GoalTable) -> None:
    """Raise ValueError if the path is out of proportion to the goals, or add a note if it may still be intended."""
    rows = np.arange(0, len(stream), len(stream) // _MAX_POSITION_SAMPLES + 1)
    rows = rows[~np.isnan(stream.columns["x"][rows] + stream.columns["y"][rows])]
    if stream.n < 2 or not rows.size:
        return
    samples = stream.take_rows(rows, stream.is_run_start[rows])
    distance_spans = np.median(np.hypot(*samples.get_block(0, len(rows))[0][2:4]))
    span = np.median(stream.goal_sets.unit[samples.goal_set_index])
    extent_spans = max(np.ptp(samples.columns[axis]) for axis in "xy") / span
    if distance_spans > _NOTE_DISTANCE_SPANS:
        problem = f"lies {distance_spans:.0f} times as far from the goals as they lie apart"
        is_error = distance_spans > _MAX_DISTANCE_SPANS
    elif 0 < extent_spans < _MIN_EXTENT_SPANS:
        problem, is_error = f"covers only {extent_spans:.2g} of the distance between goals", "ux" not in table
    else:
        return
    message = f"{table.name}: the path {problem}. Check that both are in the same frame and unit."
    if is_error and len(rows) > SHORT_LOG_ROW_COUNT and not (table.matched_columns["x"].unit and goals.unit):
        raise ValueError(f"{message} State the unit in both tables, with headers such as x_m and x_mm.")
    table.notes.append(message)
