"""Retains freed memory in the process, for a step that reallocates its state or its activations."""

import ctypes

from .job import Job

WORKAROUND = (
    "Memory: malloc keeps what a step frees, for speed (or the next step faults those pages in again)"
)
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
MAX_MMAP_THRESHOLD_BYTES = 32 * 2**20  # glibc always maps a larger block separately
MAX_TRIM_THRESHOLD_BYTES = 2**31 - 1
MIN_STATE_BYTES = 2**20  # a smaller state never leaves the heap
MIN_FLOPS = 10**7  # a smaller step has few activations
MAX_STATE_BYTES = 2**28  # the heap would also retain the copies of a larger state, which add to the peak


def retain_freed_memory(job: Job) -> None:
    """For a step that also reallocates its state."""
    retain_activation_memory(job)
    if job.device == "cpu" and _count_state_bytes(job) > MIN_STATE_BYTES and configure_allocator():
        job.workarounds.add(WORKAROUND)


def retain_activation_memory(job: Job) -> None:
    """A large activation exceeds any `M_MMAP_THRESHOLD`, as does the one block in which XLA has them all."""
    if job.device != "cpu" or job.spec.flops < MIN_FLOPS or _count_state_bytes(job) > MAX_STATE_BYTES:
        return
    if configure_allocator() and ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0):
        job.workarounds.add(WORKAROUND)


def _count_state_bytes(job: Job) -> int:
    return sum(array.nbytes for array in job.initial_state.values())


def configure_allocator() -> bool:
    """Return whether malloc accepted the options."""
    set_option = ctypes.CDLL(None).mallopt
    options = {M_MMAP_THRESHOLD: MAX_MMAP_THRESHOLD_BYTES, M_TRIM_THRESHOLD: MAX_TRIM_THRESHOLD_BYTES}
    return all(set_option(option, value) for option, value in options.items())
