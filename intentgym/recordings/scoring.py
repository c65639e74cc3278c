"""Scoring of beliefs and change alarms against a log's labels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from intentgym.core.runtime import devices
from intentgym.estimators.trajectory.sample_streams import SampleStream
from intentgym.recordings.parsing.raw_table import mark_group_starts

_TIE_RATIO = 0.9999
"""A probability of at least this fraction of the largest is tied with it."""
_MAX_EARLY_ALARM_S = 1.0
_CHUNK_ROWS = 1 << 15
"""A chunk of the belief stays in the CPU's cache."""


class InferenceScores(NamedTuple):
    """The scores over the labelled rows."""

    rows: int
    log_loss_bits: float
    accuracy: float
    """The fraction of rows in which the true goal is the most probable. A tie among `k` goals counts `1 / k`."""
    changes: int
    detected: int
    """The changes with an alarm before the next change, or with one for the new goal up to 1 s early."""
    false_alarms: int
    """All other alarms."""
    alarm_delay_s: float | None
    """The median time from a detected change to its alarm."""
    delay_s: float | None
    """The median time from a change until the new goal is the most probable, over the changes for which it ever is."""


class _LabelChanges(NamedTuple):
    """Row indices, with one entry for each change of label within a run."""

    previous_starts: NDArray[np.intp]
    """Where the previous label began."""
    starts: NDArray[np.intp]
    stops: NDArray[np.intp]


def compute_surprisal_bits(probability: NDArray[np.float32]) -> NDArray[np.float32]:
    return -np.log2(np.maximum(probability, np.finfo(np.float32).tiny))


def score_beliefs(
    stream: SampleStream, labels: NDArray[np.int16], belief: NDArray[np.float32], changed: NDArray[np.bool_]
) -> InferenceScores:
    """Score `belief` `[n, rows]` and the alarms `changed` `[rows]` against `labels` `[rows]`, which are -1 for none."""
    is_labelled, is_correct = labels >= 0, np.empty(len(labels), bool)

    def score_chunk(start: int) -> tuple[float, float]:
        """Fill `is_correct` for the chunk, and return its sums of log-loss and accuracy."""
        rows = slice(start, start + _CHUNK_ROWS)
        chunk, mask = belief[:, rows], is_labelled[rows]
        true_probability, tie_threshold = chunk[labels[rows], np.arange(chunk.shape[1])], _TIE_RATIO * chunk.max(0)
        credit = (true_probability >= tie_threshold) / (chunk >= tie_threshold).sum(0, dtype=np.int16)
        is_correct[rows] = credit == 1
        return compute_surprisal_bits(true_probability)[mask].sum(dtype=float), credit[mask].sum(dtype=float)

    labelled_count = int(is_labelled.sum())
    chunk_sums = devices.map_on_thread_pool(score_chunk, range(0, len(labels), _CHUNK_ROWS))
    log_loss_bits, accuracy = (np.sum(chunk_sums, 0) / labelled_count).tolist()
    t, changes = stream.columns["t"], _find_label_changes(stream, labels)

    # Smoothing locates a change as often just before the label's as just after it.
    alarm_rows = np.append(-1, np.flatnonzero(changed & is_labelled))
    previous_alarm = alarm_rows[np.searchsorted(alarm_rows, changes.starts) - 1]
    is_early = (
        (previous_alarm >= changes.previous_starts)
        & (t[changes.starts] - t[previous_alarm] <= _MAX_EARLY_ALARM_S)
        & (belief[:, previous_alarm].argmax(0) == labels[changes.starts])
    )
    detection_rows = np.where(is_early, previous_alarm, _find_next_true(changed, changes.starts))
    alarm_delays_s = _compute_delays_s(t, changes, detection_rows)
    belief_delays_s = _compute_delays_s(t, changes, _find_next_true(is_correct, changes.starts))
    return InferenceScores(
        rows=labelled_count,
        log_loss_bits=log_loss_bits,
        accuracy=accuracy,
        changes=len(changes.starts),
        detected=len(alarm_delays_s),
        false_alarms=len(alarm_rows) - 1 - len(alarm_delays_s),
        alarm_delay_s=float(np.median(alarm_delays_s)) if alarm_delays_s.size else None,
        delay_s=float(np.median(belief_delays_s)) if belief_delays_s.size else None,
    )


def _find_label_changes(stream: SampleStream, labels: NDArray[np.int16]) -> _LabelChanges:
    starts = np.flatnonzero(stream.is_run_start | mark_group_starts(len(labels), labels))
    stops, run_index = np.append(starts[1:], len(labels)), np.cumsum(stream.is_run_start[starts])
    is_labelled = labels[starts] >= 0
    starts, stops, run_index = starts[is_labelled], stops[is_labelled], run_index[is_labelled]
    is_change = (run_index[1:] == run_index[:-1]) & (labels[starts[1:]] != labels[starts[:-1]])
    return _LabelChanges(starts[:-1][is_change], starts[1:][is_change], stops[1:][is_change])


def _find_next_true(mask: NDArray[np.bool_], starts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the first index at or after each of `starts` at which `mask` is true, or `len(mask)`."""
    rising_edges = np.append(np.flatnonzero(mask[1:] > mask[:-1]) + 1, len(mask))  # far fewer than the true values
    return np.where(mask[starts], starts, rising_edges[np.searchsorted(rising_edges, starts)])


def _compute_delays_s(
    t: NDArray[np.float64], changes: _LabelChanges, event_rows: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return the time from each change to its entry in `event_rows`, if that is before the new label ends."""
    indices = np.flatnonzero(event_rows < changes.stops)
    indices = indices[np.unique(event_rows[indices], return_index=True)[1]]  # an event counts for one change at most
    return t[event_rows[indices]] - t[changes.starts[indices]]
