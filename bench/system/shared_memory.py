"""Distinguishes a full /dev/shm from a failure of the backend or the workload that encountered it."""

import re
import shutil

from adapters.errors import BadWorkload, CellError, Timeout
from bench.system import disk

DIRECTORY = "/dev/shm"
# PyTorch's two errors. The space is free again when the host measures it, since the process has released it.
TORCH_ERROR = re.compile(r"</torch_\w+>: No space left on device|insufficient shared memory \(shm\)")


def raise_if_exhausted(evidence: str) -> None:
    """Raise `OSError` if `evidence`, a worker's error and log, shows that it ran out of shared memory."""
    # A write to a mapped page that the file system cannot allocate raises SIGBUS.
    is_allocation_error = disk.mentions_no_space(evidence) or "SIGBUS" in evidence or "Bus error" in evidence
    if TORCH_ERROR.search(evidence) or (is_allocation_error and _is_full()):
        raise OSError(
            f"shared memory ran out: {_describe_usage()}. Free or enlarge it (docker run --shm-size), or "
            "give your DataLoader num_workers=0. Earlier results are intact: repeat the command with "
            "--resume."
        )


def add_possible_cause(error: CellError) -> None:
    """Name shared memory in the message of `error`, if it may have caused it without leaving evidence."""
    if type(error) in (CellError, Timeout, BadWorkload) and (_is_full() or "SIGBUS" in str(error)):
        error.args = (f"{error} (too little shared memory may be the cause: {_describe_usage()})",)


def _get_usage() -> tuple[int, int]:
    """Return the free and the total bytes. Both are 0 where the directory is missing or has no limit."""
    try:
        usage = shutil.disk_usage(DIRECTORY)
    except OSError:
        return 0, 0
    return usage.free, usage.total


def _is_full() -> bool:
    free_bytes, total_bytes = _get_usage()
    return total_bytes > 0 and free_bytes < disk.MIN_FREE_BYTES


def _describe_usage() -> str:
    free_bytes, total_bytes = _get_usage()
    return (
        f"{DIRECTORY} has {total_bytes / 2**20:,.1f} MB, of which {free_bytes / 2**20:,.1f} MB are free now"
    )
