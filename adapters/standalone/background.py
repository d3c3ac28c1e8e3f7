"""Runs a generator in a forked process, ahead of its consumer."""

import contextlib
import ctypes
import itertools
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from multiprocessing.connection import Connection
from typing import Any, BinaryIO, TypeVar

from .errors import TrainingError
from .stop_signals import STOP_SIGNALS

# A pipe holds only 64 KiB, and /dev/shm may have a quota, so chunks of items are passed in memory files.
BUFFER_COUNT = 4
CHUNK_SECONDS = 0.01  # of the generator's time
PARENT_POLL_SECONDS = 0.2
EXIT_TIMEOUT_SECONDS = 1

Item = TypeVar("Item")


def iterate_in_background(produce: Callable[[], Generator[Item, None, None]]) -> Generator[Item, None, None]:
    """Fork at the first `next`, and end the process at `close`. A `TrainingError` is raised in its turn."""
    buffers = [_create_memory_file() for _ in range(BUFFER_COUNT)]
    connection, child_connection = multiprocessing.Pipe()

    def run_child(parent_pid: int) -> None:
        connection.close()
        _detach_process(parent_pid)
        with contextlib.suppress(EOFError, ConnectionError), contextlib.closing(produce()) as items:
            _send_chunks(items, buffers, child_connection)

    # Not a daemon, which could not start the workers of a DataLoader.
    process = multiprocessing.get_context("fork").Process(target=run_child, args=[os.getpid()])
    process.start()
    child_connection.close()
    try:
        yield from _receive_chunks(buffers, connection, process)
    finally:
        connection.close()
        try:
            process.join(EXIT_TIMEOUT_SECONDS)  # so that a DataLoader can remove its temporary files
        finally:
            _kill_group(process)
            for buffer in buffers:
                os.close(buffer)


def _create_memory_file() -> int:
    descriptor: int = ctypes.CDLL(None).memfd_create(b"batches", 0)  # portable Pythons lack `os.memfd_create`
    os.set_inheritable(descriptor, False)
    return descriptor


def _open_buffer(descriptor: int, mode: Any) -> BinaryIO:
    os.lseek(descriptor, 0, os.SEEK_SET)
    file: BinaryIO = open(descriptor, mode, closefd=False)  # noqa: SIM115
    return file


def _detach_process(parent_pid: int) -> None:
    """Leave signals to the parent, and die with it, along with any workers of a DataLoader."""
    os.setpgid(0, 0)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # a background group may then write to the terminal

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_SECONDS)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch_parent, daemon=True).start()


def _kill_group(process: Any) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()  # it may not have created its group yet
    process.join()


def _send_chunks(items: Iterator[Any], buffers: list[int], connection: Connection) -> None:
    for index, buffer in enumerate(itertools.cycle(buffers)):
        if index >= len(buffers):
            connection.recv_bytes()  # the consumer has read that buffer
        chunk = []
        end: Exception | None = None
        deadline = time.perf_counter() + CHUNK_SECONDS
        try:
            chunk.append(next(items))
            while index and time.perf_counter() < deadline:  # the first item is sent at once
                chunk.append(next(items))
        except (StopIteration, TrainingError) as error:
            end = error
        with _open_buffer(buffer, "wb") as file:
            pickle.dump((chunk, end), file, pickle.HIGHEST_PROTOCOL)
        connection.send_bytes(b"")
        while end:  # closing with unread messages would reset the connection
            connection.recv_bytes()


def _receive_chunks(buffers: list[int], connection: Connection, process: Any) -> Iterator[Any]:
    for buffer in itertools.cycle(buffers):
        try:
            # The workers of a DataLoader inherit the other end, so it stays open if the process is killed.
            while not connection.poll(PARENT_POLL_SECONDS):
                if not process.is_alive():
                    raise EOFError
            connection.recv_bytes()
            with _open_buffer(buffer, "rb") as file:
                chunk, end = pickle.load(file)
            connection.send_bytes(b"")
        except (EOFError, ConnectionError):
            process.join(EXIT_TIMEOUT_SECONDS)
            raise TrainingError(
                f"The process that loads data() ended with exit code {process.exitcode}."
            ) from None
        yield from chunk
        if isinstance(end, TrainingError):
            raise end
        if end:
            return
