"""Forks a worker so that the new process is indistinguishable from one that ran the same imports itself."""

import ctypes
import mmap
import os
import socket
from collections.abc import Callable, Mapping
from pathlib import Path
from time import sleep

import numpy as np

from ..arrays import Array
from . import protocol

CUDA_DRIVER = "libcuda.so.1"
CUDA_SUCCESS = 0
PAGEMAP_ENTRY_BYTES = 8
PRESENT_FILE_PAGE = np.uint64(1 << 63 | 1 << 61)  # the flags of such an entry

ResidentPages = dict[str, Array]  # the indices of a mapping's pages, by its line in /proc/self/maps


def fork_detached(initialize: Callable[[], None], run: Callable[[], None]) -> int:
    """Return the ID of a new process, once it has called `initialize`. It then calls `run`, and exits.

    This forks twice: when the intermediate process exits, the new one becomes a child of the host.
    """
    pid_reader, pid_writer = socket.socketpair()
    if intermediate_pid := os.fork():
        pid_writer.close()
        os.waitpid(intermediate_pid, 0)
        with pid_reader:
            message, _ = protocol.receive_message(pid_reader)
        return int(message["pid"])
    try:
        intermediate_pid = os.getpid()
        if not os.fork():
            while os.getppid() == intermediate_pid:
                sleep(0.001)
            os.setpgid(0, 0)
            initialize()
            with pid_reader, pid_writer:
                protocol.send_message(pid_writer, {"pid": os.getpid()})
            run()
    except SystemExit as error:
        os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
    finally:
        os._exit(0)


def is_cuda_initialized() -> bool:
    """CUDA then fails in every fork. PyTorch calls it in a step on the CPU too, if the machine has a GPU."""
    try:
        driver = ctypes.CDLL(CUDA_DRIVER, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == CUDA_SUCCESS)


def relocate_variables(old_directory: Path, new_directory: Path) -> None:
    """Some imports set an environment variable to a path in the temporary directory, as PyTorch's does."""
    for name, value in os.environ.items():
        if Path(value).is_relative_to(old_directory):
            os.environ[name] = str(new_directory / Path(value).relative_to(old_directory))


def find_resident_pages() -> ResidentPages:
    """Return the pages of mapped files, such as libraries, that count in this process's resident memory."""
    resident_pages = {}
    with Path("/proc/self/pagemap").open("rb", buffering=0) as pagemap:
        for line, addresses in _read_file_mappings().items():
            pagemap.seek(addresses.start // mmap.PAGESIZE * PAGEMAP_ENTRY_BYTES)
            entries = np.frombuffer(pagemap.read(len(addresses) * PAGEMAP_ENTRY_BYTES), np.uint64)
            resident_pages[line] = np.flatnonzero(entries & PRESENT_FILE_PAGE == PRESENT_FILE_PAGE)
    return resident_pages


def restore_resident_pages(resident_pages: ResidentPages) -> None:
    """Read each page. Linux leaves them out of a fork's page tables, and so out of its peak memory."""
    for line, addresses in _read_file_mappings().items():
        if line in resident_pages:
            memory = (ctypes.c_uint8 * (addresses.stop - addresses.start)).from_address(addresses.start)
            np.frombuffer(memory, np.uint8).take(resident_pages[line] * mmap.PAGESIZE)


def _read_file_mappings() -> Mapping[str, range]:
    """Return the address of each page of each readable mapping of a regular file."""
    mappings = {}
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        address_range, permissions, _offset, _device, inode, *path = line.split()
        if permissions.startswith("r") and int(inode) and not "".join(path).startswith("/dev/"):
            start, end = (int(address, 16) for address in address_range.split("-"))
            mappings[line] = range(start, end, mmap.PAGESIZE)
    return mappings
