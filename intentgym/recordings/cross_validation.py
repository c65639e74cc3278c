"""The folds of a log for cross-validation, and the held-out scores."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypedDict

import numpy as np
from numpy.typing import NDArray

from intentgym.core import validation
from intentgym.estimators.trajectory import block_filtering
from intentgym.estimators.trajectory.model_files import PersonModel
from intentgym.estimators.trajectory.sample_streams import SampleStream
from intentgym.recordings.reading import Recording
from intentgym.recordings.scoring import compute_surprisal_bits

_CHUNK_ENTRIES = 1 << 20

type Targets = NDArray[np.int16] | NDArray[np.float32]
"""Labels `[rows]` with -1 for none, or a belief `[n, rows]`."""


class GroupScore(TypedDict):
    """The causal log-loss on one held-out group."""

    name: str
    rows: int
    fitted_bits: float
    """With the model that was fitted without this group's fold."""
    default_bits: float


class CrossValidationSplit(NamedTuple):
    group_kind: str
    """`participants`, `runs`, or `stretches` of the only run."""
    group_names: list[str]
    group_index: NDArray[np.intp]
    """`[rows]`"""
    fold_index: NDArray[np.intp]
    """`[rows]`. Groups are assigned to folds in round-robin order."""
    fold_count: int

    @classmethod
    def from_recording(cls, recording: Recording, max_fold_count: int) -> Self:
        if validation.validate_integer("folds", max_fold_count, 0, 100) == 1:
            raise ValueError("folds must be at least 2, or 0 to skip the scoring, got 1.")
        group_kind, group_names, group_index = _assign_groups(recording, max(max_fold_count, 1))
        fold_count = min(max_fold_count, len(group_names))
        return cls(group_kind, group_names, group_index, group_index % max(fold_count, 1), fold_count)

    def score_groups(
        self, stream: SampleStream, targets: Targets, fold_models: Sequence[PersonModel], default_model: PersonModel
    ) -> list[GroupScore]:
        """Score each group that has targets with `fold_models[k]`, where `k` is its fold, and with `default_model`."""
        group_count = len(self.group_names)
        row_counts, total_bits = np.zeros(group_count, int), np.zeros((2, group_count))
        for fold, fold_model in enumerate(fold_models):
            rows = np.flatnonzero(self.fold_index == fold)
            fold_stream, fold_targets = stream.take_segments(rows), targets[..., rows]
            has_target = fold_targets >= 0 if fold_targets.ndim == 1 else slice(None)
            group_index = self.group_index[rows][has_target]
            row_counts += np.bincount(group_index, minlength=group_count)
            total_bits += [
                np.bincount(group_index, _compute_loss_bits(model, fold_stream, fold_targets)[has_target], group_count)
                for model in (fold_model, default_model)
            ]
        totals = zip(self.group_names, row_counts.tolist(), *total_bits.tolist(), strict=True)
        return [
            GroupScore(name=name, rows=count, fitted_bits=fitted_bits / count, default_bits=default_bits / count)
            for name, count, fitted_bits, default_bits in totals
            if count
        ]


def _compute_loss_bits(model: PersonModel, stream: SampleStream, targets: Targets) -> NDArray[np.float32]:
    """Return each row's cross-entropy between `targets` and the causal belief of `model`."""
    belief = block_filtering.filter_stream(model, stream)[0]
    if targets.ndim == 1:
        return compute_surprisal_bits(belief[targets.astype(np.int16, copy=False), np.arange(len(targets))])
    # Chunking avoids temporary arrays as large as `belief`.
    chunk_rows = _CHUNK_ENTRIES // stream.n
    chunks = (np.s_[:, start : start + chunk_rows] for start in range(0, len(stream), chunk_rows))
    return np.concatenate([(targets[chunk] * compute_surprisal_bits(belief[chunk])).sum(0) for chunk in chunks])


def _assign_groups(recording: Recording, stretch_count: int) -> tuple[str, list[str], NDArray[np.intp]]:
    """Return the kind of the groups, their names, and each row's group index."""
    run_index, participants = np.cumsum(recording.stream.is_run_start) - 1, recording.runs.get("participant", [])
    index_by_participant = {name: index for index, name in enumerate(dict.fromkeys(participants))}
    if len(index_by_participant) > 1:
        group_by_run = np.array([index_by_participant[name] for name in participants])
        return "participants", list(index_by_participant), group_by_run[run_index]
    if run_index[-1]:
        return "runs", [recording.format_run_label(index) for index in range(run_index[-1] + 1)], run_index
    names = [f"{index + 1} of {stretch_count}" for index in range(stretch_count)]
    return "stretches", names, np.arange(len(run_index)) * stretch_count // len(run_index)
