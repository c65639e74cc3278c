import numpy as np

from intentgym.benchmarks.training import labelled_sequences
from intentgym.benchmarks.training.labelled_sequences import NO_CHANGE


def test_sequence_start_is_not_labelled_as_change():
    is_sequence_start = np.array([1, 0, 0, 0, 1, 0, 0], bool)
    sequences = labelled_sequences.label_sequences(None, np.array([4, 4, 2, 2, 1, 1, 0]), is_sequence_start)
    assert sequences.steps_since_change.tolist() == [NO_CHANGE, NO_CHANGE, 0, 1, NO_CHANGE, NO_CHANGE, 0]


def test_windows_are_contiguous_and_cover_whole_sequences():
    rows = np.arange(10)
    sequences = labelled_sequences.label_sequences({"row": np.stack([rows, -rows], 1)}, rows, np.isin(rows, [0, 1, 7]))
    windows = labelled_sequences.iterate_windows(sequences, np.random.default_rng(0), batch_size=3, length=4)
    joined = labelled_sequences.concatenate_sequences([next(windows) for _ in range(20)])
    np.testing.assert_array_equal(joined.evidence["row"][:, 1], -joined.intent)
    assert joined.is_sequence_start[0].all()
    assert set(joined.intent[:-1][joined.is_sequence_start[1:]]) == {0, 6, 9}
    assert set(np.diff(joined.intent, axis=0)[~joined.is_sequence_start[1:]]) == {1}
