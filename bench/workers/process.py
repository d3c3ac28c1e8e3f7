"""The host's handle on one worker process."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from adapters.errors import CellError, FaultSource, Timeout, Unavailable
from adapters.worker import protocol
from adapters.worker.requests import Fork, Request, Start
from bench.config import Interpreter
from bench.registry import ADAPTERS_DIRECTORY, Framework
from bench.system import disk, hardware, shared_memory
from bench.workers.context import WorkerContext
from bench.workers.forked_process import ForkedProcess
from bench.workers.logs import MAX_OUTPUT_BYTES, WorkerLog

LAUNCH_SCRIPT = ADAPTERS_DIRECTORY / "worker" / "launch.py"
POLL_INTERVAL_S = 0.1  # while a worker has not replied
EXIT_TIMEOUT_S = 10  # for a worker that has closed its socket
# When memory runs out, the kernel kills the process with the highest score. That must be the running worker.
OOM_SCORE_RUNNING = 1000
OOM_SCORE_SUSPENDED = 300


class Worker:
    """A process that runs only while it has a request. It is suspended otherwise: idle thread pools spin.

    It is forked from `parent` if there is one. `timeout` is in seconds, and applies to each request.
    """

    def __init__(
        self,
        framework: Framework,
        interpreter: Interpreter,
        context: WorkerContext,
        timeout: float,
        parent: "Worker | None" = None,
    ) -> None:
        self.framework = framework
        self.context = context
        self.timeout = timeout
        self.fault_source = FaultSource.BACKEND  # of the errors that are not stepbench's
        config = context.config
        cache_directory = context.workspace.get_cache_directory(config)
        cache_directory.mkdir(parents=True, exist_ok=True)
        templates = framework.get_environment_variables(config.device, config.precision)
        environ = context.workspace.format_environ(config, templates)
        self.connection, worker_socket = socket.socketpair()
        self.log = WorkerLog(context)
        self.process: subprocess.Popen[bytes] | ForkedProcess
        with worker_socket:
            if parent:
                request = Fork(environ, cache_directory, self.log.raw_file)
                self.process = parent._fork_process(request, worker_socket.fileno())
            else:
                self.process = self._spawn_process(interpreter, environ, worker_socket.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def is_alive(self) -> bool:
        return self.connection.fileno() != -1

    def start(self, entry: str) -> float:
        """Import `entry`, a `module:name` from the manifest. Return the seconds that the import took."""
        request = Start(self.framework.resolve_entry(entry), self.context.config, self.context.workspace)
        return self.send(request).seconds

    def send[Reply](self, request: Request[Reply]) -> Reply:
        """Return the worker's reply.

        Raise `CellError` if the worker reports an error, crashes or times out, and `OSError` if the cause is
        a full disk or full shared memory.
        """
        try:
            return self._exchange_messages(request)
        except CellError as error:
            evidence = f"{error} {self.log.read_tail()}"
            workspace = self.context.workspace
            shared_memory.raise_if_exhausted(evidence)
            disk.raise_if_full(evidence, workspace.output_directory, workspace.prepared_directory)
            shared_memory.add_possible_cause(error)
            if error.source == FaultSource.BACKEND:
                error.source = self.fault_source
            raise

    def close(self) -> None:
        """Kill the worker's process group, and complete its log."""
        if self.is_alive:
            self._signal_group(signal.SIGKILL)
            self.process.wait()
            self.connection.close()
            self.log.copy_new_output(has_exited=True)

    def _spawn_process(
        self, interpreter: Interpreter, environ: dict[str, str], descriptor: int
    ) -> "subprocess.Popen[bytes]":
        with self.log.raw_file.open("ab") as output:
            try:
                process = subprocess.Popen(
                    [*interpreter.command, "-u", str(LAUNCH_SCRIPT), str(descriptor)],
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[descriptor],
                    env=os.environ | environ,
                    process_group=0,  # so that signals reach the compilers that it starts
                )
            except OSError as error:
                raise Unavailable(f"its Python does not start ({error.strerror})") from error
        os.sched_setaffinity(process.pid, hardware.list_cpus()[: self.context.config.threads])
        return process

    def _fork_process(self, request: Fork, descriptor: int) -> ForkedProcess:
        return ForkedProcess(lambda: self._exchange_messages(request, [descriptor]).pid)

    def _exchange_messages[Reply](self, request: Request[Reply], descriptors: Sequence[int] = ()) -> Reply:
        previous_oom_kills = hardware.count_oom_kills()
        with self._resume_process():
            try:
                protocol.send_request(self.connection, request, descriptors)
                self._wait_for_reply(request.name)
                return protocol.receive_reply(self.connection, request)
            except (EOFError, ConnectionError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(EXIT_TIMEOUT_S)
                self.close()
                cause = self._describe_exit(previous_oom_kills)
                raise CellError(f"the worker {cause} in '{request.name}'") from None

    def _wait_for_reply(self, request_name: str) -> None:
        deadline = time.monotonic() + self.timeout
        poller = select.poll()
        poller.register(self.connection, select.POLLIN)
        while True:
            has_replied = poller.poll(1000 * min(self.timeout, POLL_INTERVAL_S))
            if self.log.is_over_limit:
                self.close()
                raise CellError(
                    f"the worker printed more than {MAX_OUTPUT_BYTES >> 20} MB, "
                    f"and was ended in '{request_name}'"
                )
            self.log.copy_new_output()
            if has_replied:
                return
            if self.process.poll() is not None:  # a child that it forked holds the socket open
                raise EOFError
            if time.monotonic() >= deadline:
                self.process.send_signal(protocol.DUMP_STACKS_SIGNAL)
                time.sleep(POLL_INTERVAL_S)
                self.close()  # or its late reply could be read as that of the next request
                raise Timeout(
                    f"no answer to '{request_name}' within {self.timeout:g} s; --timeout raises the limit"
                )

    def _describe_exit(self, previous_oom_kills: int) -> str:
        exit_code = self.process.returncode or 0
        if exit_code >= 0:
            return f"exited with status {exit_code}"
        if exit_code == -signal.SIGKILL and hardware.count_oom_kills() > previous_oom_kills:
            return "ran out of memory, and the kernel ended it"
        return f"was ended by {signal.Signals(-exit_code).name}"

    @contextlib.contextmanager
    def _resume_process(self) -> Iterator[None]:
        self._set_oom_score(OOM_SCORE_RUNNING)
        self._signal_group(signal.SIGCONT)
        try:
            yield
        finally:
            self._signal_group(signal.SIGSTOP)
            self._set_oom_score(OOM_SCORE_SUSPENDED)

    def _set_oom_score(self, score: int) -> None:
        if self.process.returncode is None:
            with contextlib.suppress(OSError):  # a container may forbid it
                Path(f"/proc/{self.pid}/oom_score_adj").write_text(str(score))

    def _signal_group(self, signal_number: int) -> None:
        if self.is_alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal_number)
