"""Fitting of a user model to a log, with cross-validated scores."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path
from typing import Literal, Unpack

import numpy as np
from numpy.typing import NDArray

from intentgym.core.io import atomic_write
from intentgym.core.runtime import devices
from intentgym.estimators import Pressing
from intentgym.estimators.trajectory import block_filtering, fitting, model_files
from intentgym.estimators.trajectory.model_files import PersonModel
from intentgym.estimators.trajectory.sample_streams import SampleStream
from intentgym.recordings import inference
from intentgym.recordings.cross_validation import CrossValidationSplit, GroupScore, Targets
from intentgym.recordings.parsing.table_sources import TableSource
from intentgym.recordings.reading import ReadOptions, Recording, read_recording

DEFAULT_FOLD_COUNT = 4
_MIN_SAMPLE_COUNT, _SEGMENT_ROWS = 20, 1000
_MAX_STEERING_ENTRIES, _MAX_PRESSING_ENTRIES = 1_000_000, 250_000
"""The limits on rows times goals in a fit."""
_SUBSAMPLING_RATE_HZ = 20
"""The steering model does not depend on the sampling rate, so faster logs are subsampled for the fit."""


@dataclasses.dataclass(frozen=True)
class FitResult:
    model: PersonModel
    """The model fitted to the whole log."""
    labelled: bool
    """Whether the log has labels. Without them, log-loss is against the default model's smoothed belief."""
    left_out: str
    """What the folds consist of: `participants`, `runs`, or `stretches` of the only run."""
    held_out: list[GroupScore]
    """The score on each of those."""
    mouse_row_count: int = 0
    """The number of rows with `device=mouse`, which are excluded from the fit and from `held_out`."""

    def compute_log_loss_bits(self, model: Literal["fitted", "default"] = "fitted") -> float | None:
        """Return the mean log-loss over all held-out rows, or None if there are none."""
        key: Literal["fitted_bits", "default_bits"] = "fitted_bits" if model == "fitted" else "default_bits"
        row_count = sum(score["rows"] for score in self.held_out)
        return sum(score["rows"] * score[key] for score in self.held_out) / row_count if row_count else None

    def to_json(self) -> str:
        metadata = {
            "labelled": self.labelled,
            "left_out": self.left_out,
            "log_loss_bits": self.compute_log_loss_bits(),
            "mouse_row_count": self.mouse_row_count,
            "held_out": self.held_out,
        }
        return model_files.serialize_model(self.model, {"fit": metadata})

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the model file, for `infer` and `Tracker`."""
        atomic_write.write_text(path, self.to_json(), overwrite=overwrite)


def fit(
    log: TableSource,
    goals: TableSource,
    *,
    folds: int = DEFAULT_FOLD_COUNT,
    kind: str | None = None,
    **options: Unpack[ReadOptions],
) -> FitResult:
    """Fit the user model and the hazard to `log`, and cross-validate on `folds` folds. `folds=0` skips that.

    The other arguments are those of `read`.
    """
    return fit_recording(read_recording(log, goals, kind=kind, **options), folds)


def count_fits(recording: Recording, folds: int) -> int:
    """Return the number of fits in `fit_recording`: one for each fold, and one for the whole log."""
    return 1 + CrossValidationSplit.from_recording(recording.drop_mouse_rows(), folds).fold_count


def fit_recording(recording: Recording, folds: int, on_fit: Callable[[int], object] = lambda count: None) -> FitResult:
    """Run `fit` on a recording that has been read. `on_fit(1)` is called after each fit, possibly on another thread."""
    mouse_row_count, recording = len(recording.mouse_rows), recording.drop_mouse_rows()
    split = CrossValidationSplit.from_recording(recording, folds)
    stream, labels, default_model = recording.stream, recording.labels, inference.resolve_user_model(recording, None)
    _validate_fit_input(recording, mouse_row_count)
    inference.raise_if_commands_are_ignored(recording, default_model)
    has_presses = isinstance(default_model, Pressing)
    targets = block_filtering.filter_stream(default_model, stream, smooth=True)[0] if labels is None else labels
    fit_rows, fit_stream = _select_fit_rows(recording, subsample=not has_presses)

    def fit_without_fold(held_out_fold: int) -> PersonModel:
        indices = np.flatnonzero(split.fold_index[fit_rows] != held_out_fold)
        rows, training_stream, model = fit_rows[indices], fit_stream.take_segments(indices), default_model
        if has_presses and rows.size:
            training_labels = np.full(len(rows), -1, np.int16) if labels is None else labels[rows]
            model = fitting.fit_pressing(training_stream, training_labels, len(fit_rows))
        elif (target_belief := _convert_to_belief(targets[..., rows], stream.n)).any():
            model = fitting.fit_steering(training_stream, target_belief, len(fit_rows))
        on_fit(1)
        return model

    model = fit_without_fold(-1)  # first and alone, since it compiles the program for the folds
    fold_models = devices.map_on_thread_pool(fit_without_fold, range(split.fold_count))
    scores = split.score_groups(stream, targets, fold_models, default_model)
    return FitResult(model, labels is not None, split.group_kind, scores, mouse_row_count)


def _convert_to_belief(targets: Targets, goal_count: int) -> NDArray[np.float32]:
    """Return a belief unchanged, and labels as a one-hot array `[goal_count, rows]` with zeros for no label."""
    return np.asarray(targets if targets.ndim > 1 else np.arange(goal_count)[:, None] == targets, np.float32)


def _validate_fit_input(recording: Recording, mouse_row_count: int) -> None:
    columns = recording.stream.columns
    is_complete = ~np.isnan(columns["x"] + columns["y"] + columns.get("button", 0) + columns.get("theta", 0))
    if (sample_count := is_complete.sum()) < _MIN_SAMPLE_COUNT:
        excluded = f" besides {mouse_row_count:,} with device=mouse" if mouse_row_count else ""
        raise ValueError(
            f"{recording.name} has {sample_count} complete samples{excluded}, and a fit needs {_MIN_SAMPLE_COUNT}."
        )
    if recording.stream.n < 2:
        raise ValueError(f"{recording.goals.name} has one goal for each run, and a fit needs two or more.")
    if columns.keys() == set("txy") and not np.ptp(columns["x"][is_complete]) + np.ptp(columns["y"][is_complete]):
        raise ValueError(f"The position in {recording.name} is constant and it has no commands, so it can't be fitted.")


def _select_fit_rows(recording: Recording, *, subsample: bool) -> tuple[NDArray[np.intp], SampleStream]:
    """Return the indices of the rows to fit to, and their stream. A long log gives evenly spaced segments."""
    stream, labels = recording.stream, recording.labels
    run_index, rows = np.cumsum(stream.is_run_start), np.arange(len(stream))
    if labels is not None:
        rows = rows[np.isin(run_index, run_index[labels >= 0])]
    if subsample and len(rows) > 2 * _SEGMENT_ROWS:
        rows = rows[_mark_subsampled_rows(recording, run_index)[rows]]
    stride = math.ceil(len(rows) * stream.n / (_MAX_STEERING_ENTRIES if subsample else _MAX_PRESSING_ENTRIES))
    indices = np.flatnonzero(np.arange(len(rows)) // _SEGMENT_ROWS % stride == 0)
    return rows[indices], stream.take_rows(rows, stream.is_run_start[rows]).take_segments(indices)


def _mark_subsampled_rows(recording: Recording, run_index: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Mark each run's first row, and the first position, command and label in each period of the subsampling rate.

    A log of merged topics has these on different rows.
    """
    columns = recording.stream.columns
    signal_masks = [~np.isnan(columns[x] + columns[y]) for x, y in (("x", "y"), ("ux", "uy")) if x in columns]
    if recording.labels is not None:
        signal_masks.append(recording.labels >= 0)
    period, is_kept = np.floor(columns["t"] * _SUBSAMPLING_RATE_HZ), recording.stream.is_run_start.copy()
    for mask in signal_masks:
        is_kept[mask] |= (np.diff(period[mask], prepend=np.nan) != 0) | (np.diff(run_index[mask], prepend=0) != 0)
    return is_kept
