"""Whether a run is in progress. Its command locks a marker file, and removes it when it has finished."""

import contextlib
from enum import StrEnum
from pathlib import Path

from bench.storage.run_files import resolve_run_path
from bench.system.locks import Notify, is_file_locked, lock_file

MARKER_FILE = ".unfinished"


class RunState(StrEnum):
    FINISHED = "finished"
    IN_PROGRESS = "in progress"
    INTERRUPTED = "interrupted"


def mark_in_progress(run_directory: Path, notify: Notify) -> contextlib.AbstractContextManager[None]:
    return lock_file(resolve_run_path(run_directory, MARKER_FILE), notify, "writing to this run")


def mark_finished(run_directory: Path) -> None:
    (run_directory / MARKER_FILE).unlink(missing_ok=True)


def read_run_state(run_directory: Path) -> RunState:
    marker_file = run_directory / MARKER_FILE
    with contextlib.suppress(OSError):  # the run may finish at any moment
        if marker_file.is_file() and not marker_file.is_symlink():
            return RunState.IN_PROGRESS if is_file_locked(marker_file) else RunState.INTERRUPTED
    return RunState.FINISHED
