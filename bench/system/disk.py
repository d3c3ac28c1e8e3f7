"""Distinguishes a full disk from a failure of the backend that encountered it."""

import contextlib
import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

NO_SPACE_MESSAGES = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT)]
MIN_FREE_BYTES = 2**16  # a file system with less counts as full


def mentions_no_space(text: str) -> bool:
    return any(message in text for message in NO_SPACE_MESSAGES)


def raise_if_full(evidence: str, *directories: Path) -> None:
    """Raise `OSError` if `evidence`, a worker's error and log, or one of `directories` shows a full disk.

    Both are needed: a compiler may name the cause, or only find its output file truncated.
    """
    free_bytes = (shutil.disk_usage(directory).free for directory in directories)
    if mentions_no_space(evidence) or any(count < MIN_FREE_BYTES for count in free_bytes):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextlib.contextmanager
def explain_full_disk(results_directory: Path, temporary_directory: Path) -> Iterator[None]:
    """Replace an out-of-space `OSError` with one that reports the free space of both directories.

    Exit this context before the temporary files are removed, since it measures the free space on exit.
    """
    try:
        yield
    except OSError as error:
        if not mentions_no_space(str(error)):
            raise
        raise OSError(
            f"the disk is full: {_format_free_space(results_directory)} are free in {results_directory} "
            f"(--results), and {_format_free_space(temporary_directory)} in {temporary_directory} (TMPDIR). "
            "Earlier results are intact. Free some space, and repeat the command with --resume."
        ) from error


def _format_free_space(directory: Path) -> str:
    return f"{shutil.disk_usage(directory).free / 2**20:,.0f} MB"
