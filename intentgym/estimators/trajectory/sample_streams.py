"""The runs of a log, concatenated, and their conversion to blocks of `TrajectorySample` rows."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from intentgym.core.runtime import devices
from intentgym.estimators.trajectory import samples
from intentgym.estimators.trajectory.samples import (
    MAX_COMMAND,
    MAX_POSITION_SPANS,
    MAX_TIME_STEP_S,
    GoalLayout,
    TrajectoryModel,
    TrajectorySample,
)

_MAX_PAIRS_PER_BATCH = 1 << 16


class GoalSets(NamedTuple):
    """The sets of goals, on the last axis. Each has its own frame, since float32 cannot hold map coordinates."""

    origin: NDArray[np.float64]
    unit: NDArray[np.float64]
    layouts: GoalLayout

    @classmethod
    def from_points(cls, points: NDArray[np.float64], sizes: NDArray[np.intp]) -> "GoalSets":
        """`points` is `[2, sets, n]`. Each set's goals come first, and `sizes` counts them."""
        n, count = points.shape[-1], 1 << (len(sizes) - 1).bit_length()  # a power of 2, so that few shapes compile
        origin, unit, spacing = np.zeros((2, count)), np.ones(count), np.ones(count, np.float32)
        goals, active = np.zeros((2, n, count), np.float32), np.zeros((n, count), bool)
        for size in np.unique(sizes).tolist():
            same_size_sets = np.flatnonzero(sizes == size)
            for sets in np.array_split(
                same_size_sets, -(-len(same_size_sets) // max(_MAX_PAIRS_PER_BATCH // size**2, 1))
            ):
                set_points = points[:, sets, :size]
                span, neighbor_distance = samples.compute_span_and_spacing(set_points)
                origin[:, sets], unit[sets], spacing[sets] = np.median(set_points, -1), span, neighbor_distance / span
                relative = (set_points.swapaxes(1, 2) - origin[:, None, sets]) / span
                goals[:, :size, sets], active[:size, sets] = (
                    np.clip(relative, -MAX_POSITION_SPANS, MAX_POSITION_SPANS),
                    True,
                )
        return cls(origin, unit, GoalLayout(goals, active, spacing))


@dataclasses.dataclass(frozen=True)
class SampleStream:
    """The concatenated runs of a log."""

    columns: dict[str, NDArray[Any]]
    """`t`, `x` and `y`, and any other fields of a `TrajectorySample`."""
    is_run_start: NDArray[np.bool_]
    goal_set_index: NDArray[np.integer]
    """For each row, the index of its set in `goal_sets`."""
    goal_sets: GoalSets

    def __len__(self) -> int:
        return len(self.is_run_start)

    @property
    def n(self) -> int:
        return len(self.goal_sets.layouts.active)

    def take_rows(self, rows: NDArray[np.intp], is_run_start: NDArray[np.bool_]) -> "SampleStream":
        return SampleStream(
            {name: x[rows] for name, x in self.columns.items()}, is_run_start, self.goal_set_index[rows], self.goal_sets
        )

    def take_segments(self, rows: NDArray[np.intp]) -> "SampleStream":
        """Return the stream of `rows`. A new run starts after each gap in them."""
        return self.take_rows(rows, self.is_run_start[rows] | (np.diff(rows, prepend=-2) > 1))

    def get_block(self, start: int, size: int) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """Return the `TrajectorySample` fields `[8, size]` and the goal set indices. Padding rows are empty runs."""
        rows = slice(start, min(start + size, len(self)))
        # JAX would copy an unaligned array of this size on another thread, and run the program there.
        block, set_indices = (
            devices.allocate_aligned_array((len(TrajectorySample._fields), size), np.float32),
            np.zeros(size, np.int32),
        )
        block[0], block[1], block[2:] = 1, 0, np.nan
        samples_view, t = TrajectorySample(*block[:, : rows.stop - start]), self.columns["t"]
        set_indices[: len(samples_view.x)], samples_view.is_run_start[:] = (
            self.goal_set_index[rows],
            self.is_run_start[rows],
        )
        samples_view.dt[:] = np.clip(np.diff(t[rows], prepend=t[max(start - 1, 0)]), 0, MAX_TIME_STEP_S)
        frame_index = self.goal_set_index[rows] if len(self.goal_sets.unit) > 1 else 0
        for axis, name in enumerate("xy"):
            relative = (self.columns[name][rows] - self.goal_sets.origin[axis, frame_index]) / self.goal_sets.unit[
                frame_index
            ]
            np.clip(relative, -MAX_POSITION_SPANS, MAX_POSITION_SPANS, out=getattr(samples_view, name))
        for name in self.columns.keys() - set("txy"):
            np.clip(self.columns[name][rows], -MAX_COMMAND, MAX_COMMAND, out=getattr(samples_view, name))
        return block, set_indices


def gather_layouts(layouts: GoalLayout, set_indices: Array) -> GoalLayout:
    def gather_table(table: Array) -> Array:
        if table.shape[-1] == 1:
            return jnp.broadcast_to(table, table.shape[:-1] + set_indices.shape)
        return jnp.take(table, set_indices, axis=-1, mode="clip")

    return jax.tree.map(gather_table, layouts)


def extract_block_features(model: TrajectoryModel, feature_state: Any, block: Array) -> tuple[Any, Any]:
    return lax.scan(
        lambda feature_state, row: model.extract_features(feature_state, TrajectorySample(*row)), feature_state, block.T
    )


def move_row_axis_first(tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.moveaxis(x, -1, 0), tree)
