import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from pyarrow import parquet

from intentgym.recordings import read

GOALS = {"1": (4, 1), "2": (0, 4)}
VALUES = ["1", "1", "2", "2"]
ARROW_TYPES = pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()
ARROW_TYPES += pa.binary(1), pa.uint8(), pa.float16(), pa.decimal32(5, 2), pa.decimal128(5, 2), pa.json_()
COLUMNS = {str(data_type): pa.array(VALUES).cast(data_type) for data_type in ARROW_TYPES} | {
    "dictionary of views": pa.DictionaryArray.from_arrays([0, 0, 1, 1], pa.array(["1", "2"], pa.string_view())),
    "two dictionaries": pa.chunked_array([pa.array(part).dictionary_encode() for part in (VALUES[:2], VALUES[2:])]),
    "run-end encoded": pc.run_end_encode(pa.array(VALUES)),
    "categorical": pd.Series(pd.Categorical(VALUES, ["9", "2", "1"])),
    "integer categorical": pd.Series([1, 1, 2, 2], dtype="category"),
    "nullable integer": pd.Series([1, 1, 2, 2], dtype="Int64"),
    "nullable string": pd.Series(VALUES, dtype="string"),
    "pandas views": pd.Series(VALUES, dtype=pd.ArrowDtype(pa.string_view())),
    "big-endian": np.array([1, 1, 2, 2], ">f8"),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_read_accepts_column_type_in_every_role(name):
    column = COLUMNS[name]
    log = dict.fromkeys(["t", "x", "y", "participant", "trial", "goal"], column)
    recording = read(log, {"id": column[1:3], "x": [4, 0], "y": column[1:3]}, trial=2)
    assert [recording.stream.columns[role].tolist() for role in "txy"] == [[2, 2]] * 3
    assert recording.runs == {"participant": ["2"], "trial": ["2"]}
    assert recording.goals.ids == ["1", "2"]
    assert recording.labels.tolist() == [1, 1]


def test_read_selects_from_parquet_with_views_and_uuids(tmp_path):
    trials = [uuid.UUID(int=200), uuid.UUID(int=201)]
    log = {"t": [0, 0], "x": [1, 2], "y": [0, 0], "trial": pa.array([trial.bytes for trial in trials], pa.uuid())}
    parquet.write_table(pa.table(log | {"goal": pa.array([None, "2"], pa.string_view())}), tmp_path / "log.parquet")
    assert read(tmp_path / "log.parquet", GOALS, trial=trials[1]).labels.tolist() == [1]
    assert read(tmp_path / "log.parquet", GOALS, columns="x=x,y=x").stream.columns["y"].tolist() == [1, 2]


@pytest.mark.parametrize("column", [pa.array([[1]]), pa.array([b"\xff"])])
def test_read_reports_unsupported_column(column):
    with pytest.raises(ValueError, match=r"column 'trial': its type .* can't be read"):
        read({"t": [0], "x": [0], "y": [0], "trial": column}, GOALS)
