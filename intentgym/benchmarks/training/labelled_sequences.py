"""Labelled evidence. Sequences differ a hundredfold in length, so they are concatenated instead of padded."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

NO_CHANGE = 2**30


class LabelledSequences(NamedTuple):
    """Concatenated sequences. Every array has time on its first axis."""

    evidence: Any
    """A pytree of the estimator's inputs."""
    intent: NDArray[np.integer]
    is_sequence_start: NDArray[np.bool_]
    """Whether a sequence starts at this row, which resets the estimator."""
    steps_since_change: NDArray[np.integer]
    """The number of rows since the sequence's last change of intention, or `NO_CHANGE` before its first."""


def label_sequences(
    evidence: object, intent: NDArray[np.integer], is_sequence_start: NDArray[np.bool_]
) -> LabelledSequences:
    """Derive `steps_since_change` from `intent` and `is_sequence_start`, both `[row_count]`."""
    rows = np.arange(len(intent), dtype=np.int32)
    segment_starts = np.maximum.accumulate(np.where(is_sequence_start | (intent != np.roll(intent, 1)), rows, 0))
    steps_since_change = np.where(is_sequence_start[segment_starts], NO_CHANGE, rows - segment_starts)
    return LabelledSequences(evidence, intent, is_sequence_start, steps_since_change)


def concatenate_sequences[Tree](trees: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *trees)


def iterate_windows(
    sequences: LabelledSequences, rng: np.random.Generator, batch_size: int, length: int
) -> Iterator[LabelledSequences]:
    """Yield windows `[length, ..., batch_size]` without end, each of which continues the previous one.

    Each batch element reads whole sequences in random order.
    """
    starts = np.flatnonzero(sequences.is_sequence_start)
    ends = np.append(starts[1:], len(sequences.is_sequence_start))
    row_queues = [np.arange(0)] * batch_size
    while True:
        for batch_index in range(batch_size):
            while len(row_queues[batch_index]) < length:
                index = rng.integers(len(starts))
                row_queues[batch_index] = np.append(row_queues[batch_index], np.arange(starts[index], ends[index]))
        yield _gather_rows(sequences, np.stack([queue[:length] for queue in row_queues], axis=1))
        row_queues = [queue[length:] for queue in row_queues]


def _gather_rows(sequences: LabelledSequences, rows: NDArray[np.integer]) -> LabelledSequences:
    return jax.tree.map(lambda x: np.moveaxis(x[rows], 1, -1), sequences)
