"""Writes output files atomically and durably, and replaces none unless asked to."""

import contextlib
import errno
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from intentgym.core.io import file_locks
from intentgym.core.io.staging import create_staging_directory, remove_orphans

DEFAULT_OUTPUT_ROOT = Path("results")


class AtomicWriter:
    """Writes the files called `names` to `directory`, or else to a new `results/<stem>-<number>`.

    The constructor checks that they can be written, so that a command fails before it does its work.
    """

    def __init__(self, directory: Path | None, stem: str, names: Iterable[str], *, overwrite: bool = False) -> None:
        self._directory, self._stem, self._names, self._overwrite = directory, stem, tuple(names), overwrite
        parent = directory or DEFAULT_OUTPUT_ROOT
        if parent.is_file():
            raise NotADirectoryError(f"{parent} is a file. The output needs a directory.")
        _create_directory(parent)
        if not os.access(parent, os.W_OK):
            raise PermissionError(f"Cannot write to {parent}.")
        if directory is not None:
            self._raise_if_existing(directory)

    def write(self, writers: Iterable[Callable[[Path], object]], staging: Path | None = None) -> Path:
        """Call each writer with a temporary path, rename the files, and return the output directory.

        No file is replaced until all are complete. On return, the files and their names are on the storage device.
        """
        directory = self._directory or create_numbered_directory(self._stem)
        with create_staging_directory(staging or directory) as staging_directory:
            for name, write in zip(self._names, writers, strict=True):
                write(staging_directory / name)
                _sync_file(staging_directory / name)
            self._raise_if_existing(directory)
            for name in self._names:
                (staging_directory / name).replace(directory / name)
            _sync_directory(directory)
        return directory

    def _raise_if_existing(self, directory: Path) -> None:
        if not self._overwrite and (existing := [name for name in self._names if (directory / name).exists()]):
            raise FileExistsError(
                f"{directory} already holds {', '.join(existing)}. Choose another directory, or pass --overwrite."
            )


def make_file_writer(path: str | Path, *, overwrite: bool = False) -> AtomicWriter:
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory. The output needs a file name.")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite (overwrite=True in Python).")
    return AtomicWriter(path.parent, path.stem, [path.name], overwrite=overwrite)


def write_text(path: str | Path, text: str, *, overwrite: bool = False) -> None:
    """Write one UTF-8 text file atomically."""
    make_file_writer(path, overwrite=overwrite).write(
        [lambda staged_path: staged_path.write_text(text, encoding="utf-8")]
    )


def hold_exclusive_lock(path: Path, busy_message: str) -> contextlib.AbstractContextManager[None]:
    """Hold the lock file `path`, or raise `BlockingIOError(busy_message)` if a live process does."""
    return file_locks.hold_lock(path, busy_message)


def create_numbered_directory(stem: str) -> Path:
    numbers = itertools.count(1)
    while True:
        directory = DEFAULT_OUTPUT_ROOT / f"{stem}-{next(numbers)}"
        try:
            directory.mkdir()
        except FileExistsError:
            remove_orphans(directory)  # no later write goes to the numbered directory of a killed command
        else:
            _sync_directory(DEFAULT_OUTPUT_ROOT)
            return directory


def _create_directory(directory: Path) -> None:
    """Create `directory` and its parents, and sync the directory entry of each one that is new."""
    missing = list(itertools.takewhile(lambda path: not path.exists(), (directory, *directory.parents)))
    directory.mkdir(parents=True, exist_ok=True)
    for path in missing:
        _sync_directory(path.parent)


def _sync_file(path: Path) -> None:
    _sync_path(path, os.O_RDWR)  # Windows flushes only a writable handle


def _sync_directory(directory: Path) -> None:
    with contextlib.suppress(PermissionError):  # Windows cannot open a directory, nor POSIX one without read access
        _sync_path(directory, os.O_RDONLY)


def _sync_path(path: Path, open_flags: int) -> None:
    descriptor = os.open(path, open_flags)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):  # these mean that fsync is unsupported
            raise
    finally:
        os.close(descriptor)
