"""Inference of beliefs and change alarms for a whole log."""

import dataclasses
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np
from numpy.typing import NDArray

from intentgym.estimators import Pressing, Steering
from intentgym.estimators.trajectory import block_filtering, model_files
from intentgym.estimators.trajectory.model_files import PersonModel
from intentgym.estimators.trajectory.sample_streams import SampleStream
from intentgym.recordings import scoring
from intentgym.recordings.belief_output import BeliefTable, BeliefWriter
from intentgym.recordings.parsing.ambiguity_checks import SHORT_LOG_ROW_COUNT
from intentgym.recordings.parsing.table_sources import TableSource
from intentgym.recordings.reading import ReadOptions, Recording, read_recording

if TYPE_CHECKING:  # slow to import
    import pandas as pd

_MAX_RESTING_COMMAND, _MAX_STATIONARY_SPANS = 0.1, 0.05
"""Until the robot is this far from its start, the steering model may treat commands this small as a stick at rest."""


@dataclasses.dataclass(frozen=True)
class InferenceResult:
    recording: Recording
    belief: NDArray[np.float32]
    """`[n, rows]`, by the recording's slots and in its row order. `frame` has them by id, in the log's order."""
    changed: NDArray[np.bool_]
    """`[rows]`: the change alarms."""

    @functools.cached_property
    def scores(self) -> scoring.InferenceScores | None:
        """The scores against the log's labels, or None if it has none."""
        if self.recording.labels is None:
            return None
        return scoring.score_beliefs(self.recording.stream, self.recording.labels, self.belief, self.changed)

    def frame(self) -> "pd.DataFrame":
        """Return the beliefs file's table, which has a row for each row of the log."""
        return BeliefTable(self.recording, self.belief, self.changed).to_arrow(0, len(self.changed)).to_pandas()


def infer(
    log: TableSource,
    goals: TableSource,
    model: str | Path | PersonModel | None = None,
    *,
    smooth: bool = False,
    **options: Unpack[ReadOptions],
) -> InferenceResult:
    """Infer the belief at each row of `log` from that row and the earlier ones, or with `smooth` from its whole run.

    `model` is a file from `intentgym fit`, a `Steering` or a `Pressing`. `options` are those of `read`.
    """
    user_model = None if model is None else model_files.load_model(model)
    recording = read_recording(log, goals, kind=user_model.kind if user_model else None, **options)
    return infer_recording(recording, user_model, smooth=smooth)


def resolve_user_model(recording: Recording, model: PersonModel | None) -> PersonModel:
    """Return `model` if it suits the recording's columns, or the default model for them if it is None."""
    has_presses = "button" in recording.stream.columns
    if isinstance(model, Pressing) and not has_presses:
        raise ValueError(f"{recording.name} has no column 'button', and the model is one of switch presses.")
    return model or (Pressing() if has_presses else Steering())


def infer_recording(
    recording: Recording, model: PersonModel | None, *, smooth: bool, output_path: Path | None = None
) -> InferenceResult:
    """Run `infer` on a recording that has been read. Beliefs are written to `output_path` as they are computed."""
    model, stream = resolve_user_model(recording, model), recording.stream
    raise_if_commands_are_ignored(recording, model)
    if output_path is None:
        return InferenceResult(recording, *block_filtering.filter_stream(model, stream, smooth=smooth))
    belief, changed = block_filtering.allocate_outputs(stream)
    with BeliefWriter(output_path, recording, belief, changed) as writer:
        for filled_row_count in block_filtering.filter_stream_in_place(model, stream, belief, changed, smooth=smooth):
            writer.submit_rows(filled_row_count)
    return InferenceResult(recording, belief, changed)


def raise_if_commands_are_ignored(recording: Recording, model: PersonModel) -> None:
    """Raise ValueError if the robot never moves and `model` treats every command as a stick at rest.

    Such a log has no evidence. Small commands do count if they clearly exceed the stick's noise, so the model decides.
    """
    stream = recording.stream
    if isinstance(model, Pressing) or "ux" not in stream.columns or stream.n < 2 or len(stream) <= SHORT_LOG_ROW_COUNT:
        return
    if not _is_stationary(stream, recording.run_starts):
        return
    max_command = np.fmax.reduce(np.hypot(stream.columns["ux"], stream.columns["uy"]))
    if not max_command <= _MAX_RESTING_COMMAND:  # also if all are NaN
        return
    motion_stream = dataclasses.replace(stream, columns={role: stream.columns[role] for role in "txy"})
    belief, motion_belief = (block_filtering.filter_stream(model, samples)[0] for samples in (stream, motion_stream))
    if np.allclose(belief, motion_belief, rtol=0, atol=1e-6):
        raise ValueError(
            f"{recording.name}: the robot never moves, and the commands are all under {_MAX_RESTING_COMMAND} (the "
            f"largest is {max_command:.3g}), so the model would ignore them as a joystick at rest. If they are real "
            "commands, scale ux and uy so that full deflection is 1."
        )


def _is_stationary(stream: SampleStream, run_starts: NDArray[np.intp]) -> bool:
    """Return whether every run's positions span at most `_MAX_STATIONARY_SPANS` along each axis."""
    max_extent = _MAX_STATIONARY_SPANS * stream.goal_sets.unit[stream.goal_set_index[run_starts]]
    return not any(
        (np.fmax.reduceat(values, run_starts) - np.fmin.reduceat(values, run_starts) > max_extent).any()
        for values in (stream.columns["x"], stream.columns["y"])
    )
