"""File locks that do not outlive a killed process, also on file systems without `flock`."""

import contextlib
import errno
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

LEASE_SUFFIX = ".lease"
LEASE_DURATION_S = 30.0
"""A lease from another host expires after this time without a heartbeat."""
_HEARTBEATS_PER_LEASE = 30
_FLOCK_UNSUPPORTED = errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP


@contextlib.contextmanager
def hold_lock(path: Path, busy_message: str, *, wait_for_expiry: bool = True) -> Iterator[None]:
    """Lock the file `path`, and delete it on exit. Raise `BlockingIOError(busy_message)` if it has a live holder.

    Without `flock`, the lock is a lease file, `path` + `LEASE_SUFFIX`. The lease of a dead process on this host is
    taken over at once. That of another host is taken over when it expires, if `wait_for_expiry` is set.
    """
    try:
        lock = _acquire_lock(path, wait_for_expiry=wait_for_expiry)
    except filelock.Timeout:
        raise BlockingIOError(busy_message) from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(PermissionError):  # Windows cannot delete an open file; filelock does on release
                path.unlink(missing_ok=True)


def _acquire_lock(path: Path, *, wait_for_expiry: bool) -> contextlib.AbstractContextManager[object]:
    try:
        # filelock's own fallback covers only ENOSYS, and never recovers the lock of a dead process on another host.
        return filelock.FileLock(path, fallback_to_soft=False).acquire(blocking=False)
    except OSError as error:
        if error.errno not in _FLOCK_UNSUPPORTED:
            raise
    return _acquire_lease(path.with_name(path.name + LEASE_SUFFIX), wait_for_expiry=wait_for_expiry)


def _acquire_lease(path: Path, *, wait_for_expiry: bool) -> contextlib.AbstractContextManager[object]:
    heartbeat_interval_s = LEASE_DURATION_S / _HEARTBEATS_PER_LEASE
    lease = filelock.SoftFileLease(path, lease_duration=LEASE_DURATION_S, heartbeat_interval=heartbeat_interval_s)
    try:
        return lease.acquire(blocking=False)
    except filelock.Timeout as error:
        # The message describes the holder only if this host cannot check its PID. A local holder is therefore alive,
        # and keeps its lease even while it is suspended.
        is_local_holder = str(error) == str(filelock.Timeout(error.lock_file))
        if is_local_holder or not (wait_for_expiry or _is_overdue(path)):
            raise
    last_heartbeat = _get_heartbeat_time(path)

    def is_renewed() -> bool:
        return _get_heartbeat_time(path) != last_heartbeat

    try:
        return lease.acquire(timeout=1.1 * LEASE_DURATION_S, cancel_check=is_renewed)
    except filelock.Timeout:
        if is_renewed() or lease.owner is not None:
            raise
    # A crash can leave the file without an owner record, and filelock never expires such a lease.
    lease.break_lock()
    return lease.acquire(blocking=False)


def _is_overdue(path: Path) -> bool:
    """Estimate whether the lease has expired. Clocks differ between hosts, so this is no proof."""
    return time.time() - _get_heartbeat_time(path) > LEASE_DURATION_S


def _get_heartbeat_time(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0
