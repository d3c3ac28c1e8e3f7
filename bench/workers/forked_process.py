"""A process that a fork server created, reparented to the host."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Callable

import psutil

PR_SET_CHILD_SUBREAPER = 36


class ForkedProcess:
    """Implements the subset of `subprocess.Popen` that `Worker` uses."""

    def __init__(self, fork: Callable[[], int]) -> None:
        """`fork` returns the ID of a process whose parent has just exited, which reparents it to the host."""
        libc = ctypes.CDLL(None)
        libc.prctl(PR_SET_CHILD_SUBREAPER, 1)
        try:
            self.pid = fork()
        finally:
            libc.prctl(PR_SET_CHILD_SUBREAPER, 0)
        self._process = psutil.Process(self.pid)
        self.returncode: int | None = None

    def wait(self, timeout: float | None = None) -> None:
        try:
            self.returncode = self._process.wait(timeout)
        except psutil.TimeoutExpired as error:
            raise subprocess.TimeoutExpired("a worker", timeout or 0) from error

    def poll(self) -> int | None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, signal_number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal_number)
