"""Comparison of a log's commands with its motion. Planar vectors are complex numbers, so a rotation is a product."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from intentgym.recordings.parsing.raw_table import mark_group_starts

MIN_WINDOW_COUNT = 3
"""Fewer windows are no evidence."""
MIN_ALIGNMENT, _MIN_ALIGNMENT_GAIN = 0.5, 0.02
"""Mean cosines. The gain is that of removing an error of 11 degrees."""
_WINDOW_S = 0.25
"""Commands and displacements are summed over windows of this length, which suppresses position noise."""
_BLOCK_ROWS, _MAX_BLOCK_COUNT = 2000, 50
"""A longer log is compared on evenly spaced blocks of rows."""


class MotionWindows:
    """The robot's displacement over short time windows, for comparison with the commands in the same windows.

    `values` and `run_index` are in the table's row order. `order` sorts the rows by run, or is None if they are sorted.
    """

    def __init__(
        self, values: Mapping[str, NDArray[np.float64]], run_index: NDArray[np.integer], order: NDArray[np.intp] | None
    ) -> None:
        stride = max(_BLOCK_ROWS, -(-len(run_index) // _MAX_BLOCK_COUNT))
        indices = (np.arange(0, len(run_index), stride)[:, None] + np.arange(_BLOCK_ROWS)).ravel()
        indices = indices[indices < len(run_index)]
        rows = indices if order is None else order[indices]
        segment = np.cumsum(mark_group_starts(len(rows), run_index[rows], indices - np.arange(len(indices))))
        position = values["x"][rows] + 1j * values["y"][rows]
        has_position = ~np.isnan(position)
        self._rows, segment = rows[has_position], segment[has_position]
        self._commands = values["ux"][self._rows] + 1j * values["uy"][self._rows]

        tick = np.floor(values["t"][self._rows[:-1]] / _WINDOW_S)
        self._is_step = segment[1:] == segment[:-1]
        self._window_starts = np.flatnonzero((np.diff(tick, prepend=np.nan) != 0) | np.r_[False, ~self._is_step][:-1])
        self._displacements = _normalise_lengths(self._sum_steps(np.diff(position[has_position])))
        self._weights = abs(self._displacements) * abs(_normalise_lengths(self._sum_commands(self._commands)))

    @property
    def window_count(self) -> float:
        """The number of windows with both a command and motion. A weak command or a short displacement counts less."""
        return float(self._weights.sum())

    def compute_alignment(self, heading_rad: NDArray[np.float64] | None = None) -> complex:
        """Return the weighted mean of exp(i * angle from command to displacement). Its real part is the mean cosine.

        The commands are first rotated by `heading_rad`, which has a value for each row of the table.
        """
        return self._compute_mean_direction(self._compute_relative_motion(self._commands, heading_rad))

    def compute_offset_alignment(self, offset: complex, heading_rad: NDArray[np.float64] | None = None) -> float:
        """Return the weighted mean cosine between the displacements and the commands minus `offset`.

        A window in which the robot moves while the command equals `offset` counts as a cosine of 0.
        """
        relative_motion = self._compute_relative_motion(self._commands - offset, heading_rad)
        return float(self._weights @ np.sign(relative_motion).real / self.window_count)

    def compute_forward_alignment(self) -> float:
        """Return the weighted mean cosine between the commands and their own x axis."""
        return self._compute_mean_direction(self._sum_commands(self._commands)).real

    def _compute_relative_motion(
        self, commands: NDArray[np.complex128], heading_rad: NDArray[np.float64] | None
    ) -> NDArray[np.complex128]:
        """Return, for each window, a vector at the angle from the command to the displacement."""
        rotation = 1 if heading_rad is None else np.exp(1j * heading_rad[self._rows])
        return self._displacements * self._sum_commands(commands * rotation).conj()

    def _sum_steps(self, steps: NDArray[np.complex128]) -> NDArray[np.complex128]:
        return np.add.reduceat(np.where(self._is_step, steps, 0), self._window_starts)

    def _sum_commands(self, commands: NDArray[np.complex128]) -> NDArray[np.complex128]:
        """Sum the commands at both ends of each step, since a log may store a command before or after its effect."""
        commands = np.where(np.isnan(commands), 0, commands)
        return self._sum_steps(commands[1:] + commands[:-1])

    def _compute_mean_direction(self, vectors: NDArray[np.complex128]) -> complex:
        total_weight = self._weights[vectors != 0].sum()
        return complex(self._weights @ np.sign(vectors) / total_weight) if total_weight else 0j


def is_better_aligned(alignment: float, alternative: float, *, error_ratio: float = 2) -> bool:
    """Return whether the mean cosine `alignment` is high, and `error_ratio` times as close to 1 as `alternative`."""
    is_significant = alignment > max(MIN_ALIGNMENT, alternative + _MIN_ALIGNMENT_GAIN)
    return is_significant and error_ratio * (1 - alignment) < 1 - alternative


def _normalise_lengths(vectors: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Scale the 90th percentile of the nonzero lengths to 1, and clip longer vectors, such as position outliers."""
    lengths = abs(vectors)
    return vectors / np.maximum(lengths, np.quantile(lengths[lengths > 0], 0.9)) if lengths.any() else vectors
