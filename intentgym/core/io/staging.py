"""Temporary directories in which output files are written before they are renamed to their final paths."""

import contextlib
import os
import re
import shutil
import stat
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from intentgym.core.io import file_locks

_PREFIX, _LOCK_SUFFIX = ".writing-", ".lock"
_LOCKED_NAME = re.compile(rf"(\.writing-intentgym-[0-9a-f]{{32}})(\.lock({re.escape(file_locks.LEASE_SUFFIX)})?)?")
_UNLOCKED_NAME = re.compile(r"\.writing-[a-z0-9_]{8}")
"""Version 0.4.0 staged in a `tempfile.TemporaryDirectory` with this name, and held no lock."""
_UNLOCKED_FILE_SUFFIXES = {".checkpoint", ".csv", ".html", ".json", ".npz", ".parquet", ".png", ".pq", ".tsv"}
_UNLOCKED_MIN_IDLE_S = 300


@contextlib.contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty directory in `parent`, and delete it on exit. Also delete those that killed processes left."""
    remove_orphans(parent)
    with contextlib.ExitStack() as stack:
        while True:
            directory = parent / f"{_PREFIX}intentgym-{uuid.uuid4().hex}"
            # `remove_orphans` in another process can take the lock between the creation of its file and `flock`.
            with contextlib.suppress(BlockingIOError):
                stack.enter_context(_lock_directory(directory))
                break
        directory.mkdir()
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        yield directory


def remove_orphans(parent: Path) -> None:
    """Delete the staging directories in `parent` that no live process uses. Skip any that cannot be deleted."""
    for name in (path.name for path in parent.glob(f"{_PREFIX}*")):
        with contextlib.suppress(OSError):
            if match := _LOCKED_NAME.fullmatch(name):
                with _lock_directory(parent / match[1]):
                    shutil.rmtree(parent / match[1])
            elif _UNLOCKED_NAME.fullmatch(name) and _is_unlocked_orphan(parent / name):
                shutil.rmtree(parent / name)


def _lock_directory(directory: Path) -> contextlib.AbstractContextManager[None]:
    """The lock file is a sibling, so that it is held from before `directory` is created until after it is deleted."""
    lock_path = directory.with_name(directory.name + _LOCK_SUFFIX)
    return file_locks.hold_lock(lock_path, f"{directory} is in use.", wait_for_expiry=False)


def _is_unlocked_orphan(directory: Path) -> bool:
    """Check that `directory` has the mode and the contents of a 0.4.0 staging directory, and is not in use."""
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or (os.name == "posix" and status.st_mode & 0o777 != 0o700):
        return False
    contents = {path: path.lstat() for path in directory.iterdir()}
    if not all(stat.S_ISREG(contents[path].st_mode) and path.suffix in _UNLOCKED_FILE_SUFFIXES for path in contents):
        return False
    idle_s = time.time() - max(each.st_mtime for each in (status, *contents.values()))
    return idle_s > _UNLOCKED_MIN_IDLE_S and not _has_open_file(directory)


def _has_open_file(directory: Path) -> bool:
    """Check whether a process on this host, such as a suspended one, has a file in `directory` open. Linux only."""
    resolved = directory.resolve()
    for descriptor in Path("/proc").glob("[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if descriptor.readlink().parent == resolved:
                return True
    return False
