"""Detection of commands that do not rest at zero, such as raw joystick counts that rest at 512.

The model would read the offset as a steady push. Planar vectors are complex numbers here.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from intentgym.recordings.parsing import ambiguity_checks
from intentgym.recordings.parsing.motion_windows import (
    MIN_WINDOW_COUNT,
    MotionWindows,
    is_better_aligned,
)
from intentgym.recordings.parsing.raw_table import RawTable

_MAX_SAMPLE_COUNT = 100_000
_MIN_OFFSET_FRACTION, _NEAR_ZERO_FRACTION = 0.1, 0.05
"""Of the largest command."""
_MAX_NEAR_ZERO_SHARE = 0.02
"""A joystick with an offset is near zero only in one corner of its range."""
_MAX_AXIS_MISMATCH = 0.1
"""The relative difference between the resting values of two axes of one joystick."""
_GOOD_ALIGNMENT = 0.9
"""The mean cosine at which commands explain the motion."""
_MIN_SIGNED_WINDOW_COUNT = 15


def check_command_offset(
    table: RawTable,
    values: Mapping[str, NDArray[np.float64]],
    windows: MotionWindows,
    heading_rad: NDArray[np.float64] | None = None,
    *,
    is_frame_explicit: bool,
) -> None:
    """Raise ValueError if `ux` and `uy` appear to have a large resting offset. In a short log, add a note instead.

    `heading_rad` rotates them to the world frame. With `is_frame_explicit`, a mismatch with the motion is only a note.
    """
    rows = slice(None, None, len(table) // _MAX_SAMPLE_COUNT + 1)
    commands = values["ux"][rows] + 1j * values["uy"][rows]
    if np.isnan(commands).mean() > 0.5:  # the stride may alias with rows of interleaved topics
        commands = values["ux"] + 1j * values["uy"]
    commands = commands[~np.isnan(commands)]
    if not commands.any():
        return
    has_motion, alignment = windows.window_count >= MIN_WINDOW_COUNT, windows.compute_alignment(heading_rad).real
    is_error = len(commands) > ambiguity_checks.SHORT_LOG_ROW_COUNT
    if has_motion and (offset := _find_offset_from_motion(commands, windows, heading_rad, alignment)):
        evidence = "The motion matches them better without it."
        if is_frame_explicit:  # an assistant can cause this too, so the user must be able to override it
            is_error = False
        elif heading_rad is None:
            evidence += " If they are correct, pass --command-frame world."
    elif not (has_motion and alignment > _GOOD_ALIGNMENT) and (offset := _find_offset_from_range(commands)):
        evidence = "They are never negative. If they are correct, scale them to [-1, 1]."
    else:
        return
    headers = " and ".join(repr(table.matched_columns[role].header) for role in ("ux", "uy"))
    message = (
        f"{table.name}: the commands in {headers} appear to have a resting offset, near ({offset.real:g}, "
        f"{offset.imag:g}). Subtract the joystick's value at rest, so that it rests at (0, 0), or leave the commands "
        f"out with --columns ux=,uy=. {evidence}"
    )
    if is_error:
        raise ValueError(message)
    table.notes.append(message)


def _find_offset_from_motion(
    commands: NDArray[np.complex128], windows: MotionWindows, heading_rad: NDArray[np.float64] | None, alignment: float
) -> complex | None:
    """Return a large offset whose removal clearly raises `alignment`, the commands' mean cosine with the motion."""
    candidates = [complex(commands[0]), _compute_median(commands)]
    if _is_unsigned(commands):
        # The middle of an n-bit converter's range, in case the joystick is never at rest.
        candidates.append((1 + 1j) * 2 ** np.ceil(np.log2(_get_max_component(commands))) / 2)
    elif windows.window_count < _MIN_SIGNED_WINDOW_COUNT:  # in one short reach, some offset may fit by coincidence
        return None
    min_offset = _MIN_OFFSET_FRACTION * abs(commands).max()
    alignments = {
        offset: windows.compute_offset_alignment(offset, heading_rad)
        for offset in candidates
        if abs(offset) > min_offset
    }
    for offset, corrected in sorted(alignments.items(), key=lambda item: -item[1]):
        if corrected > _GOOD_ALIGNMENT and is_better_aligned(corrected, alignment, error_ratio=5):
            return offset
    return None


def _find_offset_from_range(commands: NDArray[np.complex128]) -> complex | None:
    """Return the likely resting value of unsigned counts: the first command, or else the median."""
    if not _is_unsigned(commands):
        return None
    max_component = _get_max_component(commands)
    min_offset = max(1, _MIN_OFFSET_FRACTION * max_component)
    first, median = complex(commands[0]), _compute_median(commands)
    if min(first.real, first.imag) > min_offset and abs(first.real - first.imag) < _MAX_AXIS_MISMATCH * first.real:
        return first
    rests_at_zero = np.mean(abs(commands) < _NEAR_ZERO_FRACTION * max_component) > _MAX_NEAR_ZERO_SHARE
    return median if min(median.real, median.imag) > min_offset and not rests_at_zero else None


def _is_unsigned(commands: NDArray[np.complex128]) -> bool:
    return bool(commands.real.min() >= 0 and commands.imag.min() >= 0)


def _get_max_component(commands: NDArray[np.complex128]) -> float:
    return max(commands.real.max(), commands.imag.max())


def _compute_median(commands: NDArray[np.complex128]) -> complex:
    return complex(np.median(commands.real), np.median(commands.imag))
