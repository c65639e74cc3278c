import os

import numpy as np
import pytest

from intentgym.recordings import room, writing

FIELDS = dict.fromkeys(["position_m", "waypoint_m", "velocity", "human_stick", "machine_stick"], (0.25, 0.5))
FIELDS |= {"sensed": np.ones(1), "distance": [1.125], "direction": ([0], [1]), "moved": [False]}
FIELDS |= {"assisted": True, "contact": False}


@pytest.fixture
def log(tmp_path):
    with writing.LogWriter(tmp_path / "log.csv", room.list_log_columns(1)) as writer:
        for step_count in range(4):
            writer.write({"trial": 1} | room.build_log_row(step_count, FIELDS))
    return writer.path


def test_truncated_last_line_is_skipped(log):
    content = log.read_bytes()
    assert len(room.read_episodes(log)[0]["velocity"]) == 4
    for removed_byte_count in range(1, len(content.splitlines()[-1]) + 2):
        log.write_bytes(content[:-removed_byte_count])
        assert room.read_episodes(log)[0]["distance"].tolist() == [[1.125]] * 3


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: b"", "is empty"),
        (lambda text: text.splitlines(keepends=True)[0], "has no rows"),
        (lambda text: b"t,x,y,theta,button,goal\n0,0,0,0,left,3\n", "not a log of the holonomic robot.*infer"),
        (lambda text: b"\x89PNG\0" + text, "neither CSV"),
        (lambda text: text.replace(b"\n1,1,", b"\n2,1,"), "format version 2.*Upgrade"),
        (lambda text: text.replace(b"vx", b"speed"), "no column 'vx'"),
        (lambda text: text.replace(b"1.125", b"far"), "line 2, column 'distance_0': 'far' is not a number"),
        (lambda text: text.replace(b"1.125", b"nan"), "line 2, column 'distance_0': it is empty or NaN"),
        (lambda text: text.replace(b",0.2,", b","), "line 4: it has 19 fields, and the header has 20"),
        (lambda text: text.replace(b",0.3,", b","), "line 5: it has too few fields"),
        (lambda text: text.replace(b",0.3,", b",0.7,"), "line 5, column 't': it goes from 0.2 to 0.7"),
    ],
)
def test_read_episodes_reports_error_location(log, corrupt, message):
    log.write_bytes(corrupt(log.read_bytes()))
    with pytest.raises(ValueError, match=f"log.csv.*{message}"):
        room.read_episodes(log)


def test_log_writer_does_not_replace_existing_file(log):
    with pytest.raises(FileExistsError):
        writing.LogWriter(log, ["t"])
    assert len(room.read_episodes(log)) == 1


def test_log_writer_syncs_rows_and_directory(tmp_path, monkeypatch):
    synced_sizes = {}

    def record_fsync(descriptor):
        status = os.fstat(descriptor)
        synced_sizes[status.st_ino] = status.st_size

    monkeypatch.setattr(os, "fsync", record_fsync)
    with writing.LogWriter(tmp_path / "log.csv", ["t"]) as writer:
        writer.write({"t": 1})
    assert synced_sizes[writer.path.stat().st_ino] == len("t\n1\n")
    assert tmp_path.stat().st_ino in synced_sizes
