"""File locks that serialize concurrent `bench` commands."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path

Notify = Callable[[str], None]  # shows a message to the user


def lock_file(path: Path, notify: Notify, activity: str) -> contextlib.AbstractContextManager[None]:
    """Lock `path`. If another command holds the lock, report its `activity` through `notify` and wait.

    It is a POSIX lock, which a cluster's file system enforces on all nodes. `flock` may apply to only one.
    """
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o666)
    return _hold_lock(descriptor, fcntl.lockf, notify, activity)


def is_file_locked(path: Path) -> bool:
    """Return whether another process holds `lock_file(path)`."""
    with path.open("rb") as stream:
        try:
            fcntl.lockf(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return True
    return False


def lock_machine(notify: Notify) -> contextlib.AbstractContextManager[None]:
    """Take the lock for timing and installing: two such commands would disturb each other's measurements.

    The lock is on a directory, which every user can open.
    """
    descriptor = os.open(os.environ.get("STEPBENCH_LOCK", "/tmp"), os.O_RDONLY)
    return _hold_lock(descriptor, fcntl.flock, notify, "using this machine")


@contextlib.contextmanager
def _hold_lock(
    descriptor: int, acquire: Callable[[int, int], object], notify: Notify, activity: str
) -> Iterator[None]:
    try:
        try:
            acquire(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            notify(f"Waiting for another bench command, which is {activity}.")
            acquire(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
