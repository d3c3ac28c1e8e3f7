"""The cleanup process, which removes a run's processes and temporary files even after `kill -9`.

Every descendant of the run inherits SCRATCH_VARIABLE, by which the cleanup process finds it. This file is
also that process's script, so it imports nothing from `bench`.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

SCRATCH_VARIABLE = "STEPBENCH_SCRATCH"
MAX_KILL_PASSES = 10  # a compiler may start another process while it is being killed


@contextlib.contextmanager
def create_scratch_directory() -> Iterator[Path]:
    """Yield a temporary directory. On exit remove it, and kill every process started within the context."""
    directory = tempfile.mkdtemp(prefix="stepbench-")
    command = [sys.executable, "-P", __file__, directory]
    # In a new session, the cleanup process gets none of the terminal's signals.
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        os.environ[SCRATCH_VARIABLE] = directory
        try:
            yield Path(directory)
        finally:
            del os.environ[SCRATCH_VARIABLE]


def _find_run_processes(directory: str) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(SCRATCH_VARIABLE) == directory
    ]


def _clean_up_after_run(directory: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler sends it to every process of a job
    sys.stdin.read()  # until the run closes the pipe, or dies
    for _ in range(MAX_KILL_PASSES):
        processes = _find_run_processes(directory)
        if not processes:
            break
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.2)
    shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    _clean_up_after_run(sys.argv[1])
