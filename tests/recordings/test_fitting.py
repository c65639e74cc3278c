import numpy as np
from numpy.testing import assert_allclose

from intentgym.estimators import Steering
from intentgym.estimators.trajectory import block_filtering
from intentgym.recordings import fitting, read

GOALS = {"door": (4, 1), "desk": (0, 4)}


def test_subsampling_keeps_commands_on_separate_rows():
    row = np.arange(3000)
    position, command = np.where(row % 5 == 1, 0.0, np.nan), np.where(row % 5 == 3, 1.0, np.nan)
    recording = read({"t": row / 100 + 0.001, "x": position, "y": position, "ux": command, "uy": command / 4}, GOALS)
    rows, stream = fitting._select_fit_rows(recording, subsample=True)
    assert np.isfinite(position[rows]).sum() == np.isfinite(command[rows]).sum() == 600
    actual, expected = (block_filtering.filter_stream(Steering(), samples)[0] for samples in (stream, recording.stream))
    assert expected[0, -1] > 0.8
    assert_allclose(actual, expected[:, rows], atol=1e-4)
