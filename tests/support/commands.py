"""Running `bench`, and other processes beside it."""

import contextlib
import io
import os
import subprocess
import sys

from rich.console import Console

from bench.reporting.progress import TerminalProgress
from bench.system import hardware
from support.paths import BENCH, SINGLE_PROCESS_BENCH


def run_bench(*arguments, is_single_process=False, **subprocess_options):
    if arguments[0] == "run":  # parallel tests disturb each other, and would spend any budget on retries
        arguments = ("run", "--budget=0", *arguments[1:])
    command = [*(SINGLE_PROCESS_BENCH if is_single_process else [BENCH]), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **subprocess_options)


def create_silent_progress():
    """Return a progress display that writes to `progress.console.file`, a StringIO."""
    return TerminalProgress(Console(file=io.StringIO(), width=2000))


@contextlib.contextmanager
def run_busy_loop(source="while True: pass"):
    """Run `source` on the first CPU that the workers use."""
    with subprocess.Popen([sys.executable, "-c", source]) as process:
        try:
            os.sched_setaffinity(process.pid, hardware.list_cpus()[:1])
            yield
        finally:
            process.kill()
