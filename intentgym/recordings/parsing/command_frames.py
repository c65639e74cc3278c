"""The reference frame of a log's commands: rotation out of the robot's frame, and detection of that frame.

Planar vectors are complex numbers here, so a rotation is a product.
"""

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from intentgym.core import validation
from intentgym.recordings.parsing import ambiguity_checks, command_offsets
from intentgym.recordings.parsing.motion_windows import (
    MIN_ALIGNMENT,
    MIN_WINDOW_COUNT,
    MotionWindows,
    is_better_aligned,
)
from intentgym.recordings.parsing.raw_table import RawTable

CommandFrame = Literal["world", "robot"]

_MIN_WINDOW_COUNT_WITHOUT_HEADING = 10
_SHORT_LOG_WINDOW_COUNT, _LARGE_ALIGNMENT_GAIN = 30, 0.4
_FORWARD_ALIGNMENT, _FIXED_ROTATION_ALIGNMENT = 0.9, 0.7
_OPTION_HELP = (
    "Pass --command-frame robot if ux is forward and uy is left, or --command-frame world if they are along the axes "
    "of x and y (command_frame= in Python)."
)


def convert_to_world_frame(
    table: RawTable,
    values: Mapping[str, NDArray[np.float64]],
    run_index: NDArray[np.integer],
    order: NDArray[np.intp] | None,
    command_frame: CommandFrame | None,
) -> dict[str, NDArray[np.float64]]:
    """Return the entries of `values` that change when `ux` and `uy` are put along the axes of `x` and `y`.

    With `command_frame=None` they are taken to be so already, and motion that contradicts this raises ValueError.
    So does a large resting offset.
    """
    if command_frame is not None:
        validation.validate_choice("command frame", command_frame, dict.fromkeys(get_args(CommandFrame)))
    if command_frame == "robot":
        return _rotate_commands(table, values, run_index, order)
    if "ux" in table and "button" not in table:
        windows = MotionWindows(values, run_index, order)
        if command_frame is None:
            _check_world_frame(table, windows)
        command_offsets.check_command_offset(table, values, windows, is_frame_explicit=command_frame is not None)
    return {}


def _rotate_commands(
    table: RawTable,
    values: Mapping[str, NDArray[np.float64]],
    run_index: NDArray[np.integer],
    order: NDArray[np.intp] | None,
) -> dict[str, NDArray[np.float64]]:
    if "button" in table:
        raise ValueError(f"--command-frame robot applies to ux and uy, but {table.name} is read as button presses.")
    for role in "ux", "theta":
        if role not in table:
            raise ValueError(
                f"--command-frame robot needs the columns ux, uy and theta, and {table.name} has no column {role!r}. "
                f"Name it with --columns {role}=HEADER."
            )
    windows = MotionWindows(values, run_index, order)
    heading_rad = _read_heading_rad(table, windows)
    commands = values["ux"] + 1j * values["uy"]
    has_command = ~np.isnan(commands)
    if missing_count := np.count_nonzero(has_command & np.isnan(heading_rad)):
        if missing_count == has_command.sum():
            problem = "it is empty in every row that has a command, so --command-frame robot can't rotate any."
            raise table.make_cell_error(has_command.argmax(), "theta", problem)
        table.notes.append(f"Commands left out because theta is empty: {missing_count:,} of {has_command.sum():,}.")
    command_offsets.check_command_offset(table, values, windows, heading_rad, is_frame_explicit=False)
    alignment = windows.compute_alignment(heading_rad).real
    if windows.window_count >= MIN_WINDOW_COUNT and alignment < MIN_ALIGNMENT:
        table.notes.append(
            f"The rotated commands have a mean cosine of only {alignment:.2f} with the motion. Check that ux is "
            "forward, uy is left, and theta is anticlockwise from +x."
        )
    commands *= np.exp(1j * heading_rad)
    return {"ux": commands.real, "uy": commands.imag}


def _check_world_frame(table: RawTable, windows: MotionWindows) -> None:
    if windows.window_count < MIN_WINDOW_COUNT:
        return
    world = windows.compute_alignment()
    if headings := _list_heading_candidates(table):
        robot = max(windows.compute_alignment(heading_rad).real for heading_rad in headings)
        theta_header = table.matched_columns["theta"].header
        comparison = (
            f"Their mean cosine with the motion is {robot:.2f} after rotation by {theta_header!r}, and "
            f"{world.real:.2f} without. {_OPTION_HELP}"
        )
        # In one short reach, a lagging or assisted robot can match the rotated commands somewhat better by coincidence.
        is_weak = windows.window_count < _SHORT_LOG_WINDOW_COUNT and robot - world.real < _LARGE_ALIGNMENT_GAIN
        if is_better_aligned(robot, world.real, error_ratio=5 if is_weak else 2):
            raise ValueError(f"{table.name}: ux and uy appear to be in the robot's frame. {comparison}")
        if is_better_aligned(robot, world.real, error_ratio=1):
            table.notes.append(f"ux and uy were read in the world frame, but may be in the robot's. {comparison}")
    if (
        windows.window_count >= _MIN_WINDOW_COUNT_WITHOUT_HEADING
        and windows.compute_forward_alignment() > _FORWARD_ALIGNMENT
        and abs(world) < _FIXED_ROTATION_ALIGNMENT
    ):
        raise ValueError(
            f"{table.name}: ux and uy appear to be in the robot's frame. They point along +x while the robot moves in "
            f"many directions. {_OPTION_HELP} The robot's frame needs a heading, anticlockwise from +x: name it with "
            "--columns theta=HEADER, or leave the commands out with --columns ux=,uy=."
        )


def _list_heading_candidates(table: RawTable) -> list[NDArray[np.float64]]:
    """Return `theta` in radians under each unit that its header allows, or nothing if it holds no numbers."""
    if "theta" not in table:
        return []
    try:
        theta = table.parse_numbers("theta")
    except ValueError:  # world-frame commands don't need it
        return []
    if np.isnan(theta).all():
        return []
    candidates, unit = {"rad": theta, "deg": np.radians(theta)}, table.matched_columns["theta"].unit
    return [candidates[unit]] if unit in ("rad", "deg") else list(candidates.values())


def _read_heading_rad(table: RawTable, windows: MotionWindows) -> NDArray[np.float64]:
    """Read `theta` in its header's unit, or else in the unit under which the rotated commands match the motion."""
    theta, unit = table.parse_numbers("theta"), table.matched_columns["theta"].unit
    if unit in ("deg", "rad"):
        return np.radians(theta) if unit == "deg" else theta
    radians_alignment, degrees_alignment = (
        windows.compute_alignment(heading).real for heading in (theta, np.radians(theta))
    )
    has_evidence = windows.window_count >= MIN_WINDOW_COUNT
    favours_degrees = has_evidence and is_better_aligned(degrees_alignment, radians_alignment)
    if not (abs(theta) > ambiguity_checks.MAX_WRAPPED_RAD).any():
        # Small angles in degrees are all near 0, so they also fit a robot that an assistant moves along +x.
        if not favours_degrees or np.nanmin(theta) == np.nanmax(theta):
            return theta
    elif favours_degrees:
        table.notes.append("theta was read as degrees, under which the commands match the motion.")
        return np.radians(theta)
    elif has_evidence and is_better_aligned(radians_alignment, degrees_alignment):
        return theta
    raise ambiguity_checks.make_angle_unit_error(table, theta, np.nanargmax(abs(theta)))
