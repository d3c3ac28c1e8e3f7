"""The worker's main loop, which handles the host's requests until the host closes the socket."""

import ctypes
import faulthandler
import importlib.metadata
import os
import pkgutil
import platform
import resource
import signal
import site
import socket
import sys
import tempfile
import traceback
from pathlib import Path
from time import perf_counter, process_time

from ..backend import Backend
from ..errors import CellError, Unavailable, summarize_error, truncate_text
from ..job import Job
from ..job_config import JobConfig
from ..shapes.programs import create_backend, run_entry
from ..user_code import convert_exception
from ..workspace import Workspace
from . import forking, protocol
from .redaction import redact_archive, redact_text
from .replies import Duration, ForkedWorker, SavedProgram, WorkerReport
from .requests import Reply, Request, SessionRequest
from .services import SessionService
from .trainer import Trainer

PR_SET_PDEATHSIG = 1
MAX_GRAPH_CHARACTERS = 4_000_000


class Session(SessionService):
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.descriptors: list[int] = []  # received with the current request
        self.preload_seconds = 0.0  # a fork inherits it, and its first `start` reports it
        self.resident_pages: forking.ResidentPages = {}

    def serve_requests(self) -> None:
        # A suspended or hung worker cannot detect that the host was killed, so the kernel has to kill it.
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        faulthandler.enable()
        faulthandler.register(protocol.DUMP_STACKS_SIGNAL)
        connection = self.connection
        while True:
            try:
                message, self.descriptors = protocol.receive_message(connection)
            except EOFError:
                return
            try:
                protocol.send_reply(connection, self.dispatch_request(protocol.decode_request(message)))
            except CellError as error:
                traceback.print_exc()
                protocol.send_error(connection, error)
            except Exception as error:
                traceback.print_exc()
                protocol.send_error(connection, convert_exception(self.job.workspace, error))

    def dispatch_request(self, request: Request[Reply]) -> Reply:
        return request.execute(self if isinstance(request, SessionRequest) else self.service)

    def preload(
        self, modules: list[str], environ: dict[str, str], config: JobConfig, workspace: Workspace
    ) -> None:
        self.job = Job(config, workspace)
        added_names = environ.keys() - os.environ.keys()
        os.environ.update({name: environ[name] for name in added_names})
        self.preload_seconds += self._import_modules(modules)
        for name in added_names:
            del os.environ[name]
        if forking.is_cuda_initialized():
            raise Unavailable("importing the framework initialized CUDA, which a fork could not use")
        self.resident_pages = forking.find_resident_pages()

    def start(self, entry: str, config: JobConfig, workspace: Workspace) -> Duration:
        self.job = Job(config, workspace)
        seconds = self.preload_seconds + self._import_modules([entry.partition(":")[0]])
        self.preload_seconds = 0.0
        self.factory = pkgutil.resolve_name(entry)
        return Duration(seconds)

    def build(self, writes_program: bool) -> Duration:
        start_time = perf_counter()
        built = None
        if writes_program:
            run_entry(self.factory, self.job)
        elif isinstance(self.factory, type) and issubclass(self.factory, Backend):
            built = create_backend(self.factory, self.job)
        else:
            built = self.factory(self.job)
        import_seconds = sum(job.report.workload_import_seconds for job in self._list_jobs())
        seconds = perf_counter() - start_time - import_seconds
        self.service = Trainer(built) if isinstance(built, Backend) else built
        return Duration(seconds)

    def fork(self, environ: dict[str, str], cache_directory: Path, log_file: Path) -> ForkedWorker:
        (descriptor,) = self.descriptors

        def initialize() -> None:
            self.connection.close()
            self.connection = _open_connection(descriptor)
            for stream in (1, 2):
                os.dup2(os.open(log_file, os.O_WRONLY | os.O_APPEND), stream)
            forking.relocate_variables(self.job.cache_directory, cache_directory)
            os.environ.update(environ)
            forking.restore_resident_pages(self.resident_pages)

        pid = forking.fork_detached(initialize, run=self.serve_requests)
        os.close(descriptor)
        return ForkedWorker(pid)

    def get_report(self, packages: list[str]) -> WorkerReport:
        versions = {"python": platform.python_version()}
        for name in packages:
            builds = (importlib.metadata.distributions(name=name + suffix) for suffix in ("", "-cpu", "-gpu"))
            if distributions := [distribution for build in builds for distribution in build]:
                versions[name] = distributions[0].version  # the first on `sys.path` is the one imported
        report = self.job.report
        return WorkerReport(versions, *map(sorted, (report.workarounds, report.fallbacks, report.passes)))

    def save_graphs(self) -> None:
        workspace = self.job.workspace
        directory = workspace.get_artifact_directory(self.job.config) / "graphs"
        graphs = {
            job.format_file_name(name): format_graph
            for job in self._list_jobs()
            for name, format_graph in job.graphs.items()
        }
        for name, format_graph in graphs.items():
            text = format_graph()
            stored_text = redact_text(truncate_text(text, MAX_GRAPH_CHARACTERS), workspace)
            if len(text) > MAX_GRAPH_CHARACTERS:
                stored_text += f"\n[cut: {len(text)} characters in all]\n"
            directory.mkdir(exist_ok=True)
            (directory / name).write_text(stored_text, encoding="utf-8")

    def redact_program(self) -> SavedProgram:
        files = self.job.list_program_files()
        if not files:
            raise CellError("the backend's `compile` entry wrote no `job.program_file`")
        for file in files:
            redact_archive(file, self.job.workspace, temporary_directory=self.job.cache_directory)
        return SavedProgram(files)

    def _import_modules(self, names: list[str]) -> float:
        """Return the seconds that the imports take once the page cache holds their files."""
        packages_directory = self.job.workspace.packages_directory
        if packages_directory and str(packages_directory) not in sys.path:
            sys.path.insert(0, str(packages_directory))
            site.addsitedir(str(packages_directory))
        # torch 2.9 creates a temporary directory on import, and a worker is killed before it removes that.
        tempfile.tempdir = str(self.job.cache_directory)
        previous_disk_reads = _count_disk_reads()
        start_time, start_cpu_time = perf_counter(), process_time()
        try:
            for name in names:
                importlib.import_module(name)
        except (ImportError, OSError) as error:
            raise Unavailable(f"its Python cannot import the framework ({summarize_error(error)})") from error
        seconds, cpu_seconds = perf_counter() - start_time, process_time() - start_cpu_time
        tempfile.tempdir = None
        # Only the first process after a boot waits for the disk, and all of its forks would report that.
        return min(seconds, cpu_seconds) if _count_disk_reads() > previous_disk_reads else seconds

    def _list_jobs(self) -> list[Job]:
        return [self.job, *self.job.views.values()]


def serve_requests(descriptor: int) -> None:
    Session(_open_connection(descriptor)).serve_requests()


def _open_connection(descriptor: int) -> socket.socket:
    os.set_inheritable(descriptor, False)
    return socket.socket(fileno=descriptor)


def _count_disk_reads() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock
