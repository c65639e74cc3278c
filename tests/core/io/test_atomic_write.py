import errno
import os
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from intentgym.core.io import atomic_write, file_locks


def test_write_text_creates_directories_and_writes_utf_8(tmp_path):
    atomic_write.write_text(tmp_path / "a" / "b.txt", "90°")
    assert {path.name: path.read_bytes() for path in (tmp_path / "a").iterdir()} == {"b.txt": b"90\xc2\xb0"}


def test_rejected_or_failed_write_keeps_existing_file(tmp_path):
    path = tmp_path / "b.txt"
    path.write_text("old")
    with pytest.raises(FileExistsError, match=r"b\.txt exists.*overwrite=True"):
        atomic_write.write_text(path, "new")
    with pytest.raises(UnicodeEncodeError):
        atomic_write.write_text(path, "new \ud800", overwrite=True)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
    atomic_write.write_text(path, "new", overwrite=True)
    assert path.read_text() == "new"


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def raise_os_error(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    return fail


def test_write_syncs_file_before_rename_and_directories_after(tmp_path, monkeypatch):
    path, events = tmp_path / "new" / "b.txt", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: events.append((os.fstat(descriptor).st_ino, path.exists())))
    atomic_write.write_text(path, "new")
    expected = [(tmp_path, False), (path, False), (path.parent, True)]
    assert events == [(synced.stat().st_ino, is_renamed) for synced, is_renamed in expected]


def test_write_ignores_unsupported_fsync_and_reports_failed_fsync(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", raise_os_error(errno.EINVAL))
    atomic_write.write_text(tmp_path / "b.txt", "old")
    monkeypatch.setattr(os, "fsync", raise_os_error(errno.EIO))
    with pytest.raises(OSError, match="Input/output error"):
        atomic_write.write_text(tmp_path / "b.txt", "new", overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


BLOCKED_WRITER = """
import fcntl, pathlib, sys
from intentgym.core.io import atomic_write

def refuse_lock(*arguments):
    raise OSError(int(sys.argv[2]), "flock is unsupported")

def write_and_block(path):
    path.write_text("partial")
    print("ready", flush=True)
    sys.stdin.read()

if int(sys.argv[2]):
    fcntl.flock = refuse_lock
directory = pathlib.Path(sys.argv[1])
with atomic_write.hold_exclusive_lock(directory / ".lock", "busy"):
    atomic_write.make_file_writer(directory / "killed.csv").write([write_and_block])
"""


@pytest.mark.parametrize("flock_errno", [0, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_lock_and_staging_directory_are_reclaimed_only_after_holder_is_killed(tmp_path, monkeypatch, flock_errno):
    if flock_errno:
        monkeypatch.setattr("fcntl.flock", raise_os_error(flock_errno))
    command = [sys.executable, "-c", BLOCKED_WRITER, tmp_path, str(flock_errno)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline() == b"ready\n"
        with pytest.raises(BlockingIOError, match="busy"), atomic_write.hold_exclusive_lock(tmp_path / ".lock", "busy"):
            pass
        atomic_write.write_text(tmp_path / "first.txt", "")
        assert [path.read_text() for path in tmp_path.glob(".writing-*/killed.csv")] == ["partial"]
        writer.kill()
    with atomic_write.hold_exclusive_lock(tmp_path / ".lock", "busy"):
        atomic_write.write_text(tmp_path / "second.txt", "")
    assert list_names(tmp_path) == ["first.txt", "second.txt"]


@pytest.fixture
def remote_lease(tmp_path, monkeypatch):
    """The lease file of `tmp_path / ".lock"`, as a process on another host leaves it."""
    monkeypatch.setattr("fcntl.flock", raise_os_error(errno.ENOLCK))
    monkeypatch.setattr(file_locks, "LEASE_DURATION_S", 1.0)
    path = tmp_path / ".lock.lease"
    with monkeypatch.context() as patch:
        patch.setattr("socket.gethostname", lambda: "other-node")
        with atomic_write.hold_exclusive_lock(tmp_path / ".lock", "busy"):
            record = path.read_text()
    assert "other-node" in record
    path.write_text(record)
    return path


@pytest.mark.parametrize("is_truncated", [False, True])
def test_expired_remote_lease_is_taken_over(tmp_path, remote_lease, is_truncated):
    if is_truncated:
        remote_lease.write_text("")
    with atomic_write.hold_exclusive_lock(tmp_path / ".lock", "busy"):
        assert "other-node" not in remote_lease.read_text()
    assert list_names(tmp_path) == []


def test_renewed_remote_lease_is_respected(tmp_path, remote_lease):
    heartbeat = threading.Timer(0.3, remote_lease.touch)
    heartbeat.start()
    with pytest.raises(BlockingIOError, match="busy"), atomic_write.hold_exclusive_lock(tmp_path / ".lock", "busy"):
        pass
    heartbeat.join()
    assert "other-node" in remote_lease.read_text()


def test_concurrent_writes_keep_each_others_staging_directories(tmp_path):
    names = [f"{index:03}.txt" for index in range(100)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda name: atomic_write.write_text(tmp_path / name, name), names))
    assert [(tmp_path / name).read_text() for name in list_names(tmp_path)] == names


def create_unlocked_directory(directory, file_name="beliefs.csv", mode=stat.S_IRWXU, idle_s=3600):
    """With the defaults, this is what a killed `infer` of version 0.4.0 leaves."""
    directory.mkdir()
    directory.chmod(mode)
    (directory / file_name).write_text("partial")
    for path in directory / file_name, directory:
        os.utime(path, (time.time() - idle_s,) * 2)
    return directory / file_name


def test_write_removes_only_orphaned_staging_directories_of_version_0_4_0(tmp_path):
    orphan = create_unlocked_directory(tmp_path / ".writing-k3_x9a0q")
    preserved = [
        create_unlocked_directory(tmp_path / ".writing-recent00", idle_s=5),
        create_unlocked_directory(tmp_path / ".writing-my_notes", file_name="draft.md"),
        create_unlocked_directory(tmp_path / ".writing-my_table", mode=0o755),
        create_unlocked_directory(tmp_path / ".writing-thesis"),
        create_unlocked_directory(tmp_path / "link_target"),
    ]
    (tmp_path / ".writing-symlink0").symlink_to("link_target")
    atomic_write.write_text(tmp_path / "b.txt", "")
    assert not orphan.parent.exists()
    assert all(path.exists() for path in preserved)
    assert (tmp_path / ".writing-symlink0").is_symlink()


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="open files are listed in /proc")
def test_write_keeps_idle_staging_directory_with_open_file(tmp_path):
    path = create_unlocked_directory(tmp_path / ".writing-k3_x9a0q")
    with path.open("a"):
        atomic_write.write_text(tmp_path / "b.txt", "")
    assert path.exists()


def test_write_to_default_directory_removes_orphans_of_earlier_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("results/infer-1").mkdir(parents=True)
    Path("results/infer-2").touch()
    orphan = create_unlocked_directory(Path("results/infer-1/.writing-k3_x9a0q"))
    assert atomic_write.AtomicWriter(None, "infer", ["b.txt"]).write([Path.touch]) == Path("results/infer-3")
    assert not orphan.parent.exists()
