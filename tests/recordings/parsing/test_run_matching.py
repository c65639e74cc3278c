import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from intentgym.recordings import fit, infer, read

GOALS = {"1": (4, 1), "2": (0, 4)}
LOG = pd.DataFrame([(p, k) for p in range(1, 5) for k in range(1, 4)], columns=["participant", "trial"])
LOG = LOG.assign(t=0, x=LOG.index / 4, y=0)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.integers(1, 4), min_size=1), st.lists(st.integers(1, 3), min_size=1))
def test_read_selects_every_requested_value(participants, trials):
    expected = LOG[LOG["participant"].isin(participants) & LOG["trial"].isin(trials)]
    recording = read(LOG, GOALS, participant=participants, trial=np.array(trials, float))
    assert recording.stream.columns["x"].tolist() == expected["x"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"participant": [2, 9]}, "no participant '9'. It has: 1, 2, 3, 4"),
        ({"trial": ["7", "1"]}, "no trial '7'"),
        ({"trial": []}, "trial must have at least one value"),
        ({"participant": [2, 4], "trial": 3}, "no participant '4' among the rows of trial 3"),
        ({"columns": ["x=x", "x=y"]}, "maps x to both 'x' and 'y'"),
        ({"columns": "x=x,X=y"}, "maps x to both 'x' and 'y'"),
    ],
)
def test_read_rejects_unmatched_or_conflicting_values(options, message):
    with pytest.raises(ValueError, match=message):
        read(LOG[:-1], GOALS, **options)


def test_read_merges_column_mappings():
    log = {"clock": [0], "east": [1], "north": [2]}
    columns = read(log, GOALS, columns=["t=clock,x=east", {"y": "north"}, "x=east"]).stream.columns
    assert [columns[role].item() for role in "txy"] == [0, 1, 2]


@pytest.mark.parametrize("function", [fit, infer])
def test_limit_on_rows_times_ids_applies(function):
    goals = {"trial": np.arange(10_000), "id": np.arange(10_000), "x": np.ones(10_000), "y": np.ones(10_000)}
    log = dict.fromkeys(["trial", "t", "x", "y"], np.zeros(200_001))
    with pytest.raises(ValueError, match="200,001 rows for 10,000 goal ids, and the limit"):
        function(log, goals)
