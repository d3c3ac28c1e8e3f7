"""The build stage: takes a backend from the prepared workload to a warm worker, and measures each step."""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from adapters.errors import CellError, Unavailable, Unsupported
from adapters.worker import requests
from bench.config import Interpreter
from bench.registry import Backend, Framework
from bench.runner.toolchains import Toolchains
from bench.timing.blocks import Calibration
from bench.timing.rounds import Participant
from bench.workers.context import WorkerContext
from bench.workers.fork_server import ForkServers
from bench.workers.process import Worker

Interpreters = Mapping[str, Interpreter | Unavailable]  # by framework name


@dataclass(frozen=True, kw_only=True)
class BuildMetrics:
    """What one or more build steps measured and reported."""

    toolchain_s: float = 0
    compile_s: float = 0
    warm_start_times_s: tuple[float, ...] = ()
    peak_memory_mb: float = 0
    peak_device_memory_mb: float = 0
    steps_per_call: int | None = None
    graphs: int | None = None
    graph_breaks: int | None = None
    programs: tuple[Path, ...] = ()  # one file, or one for each shape
    versions: Mapping[str, str] = field(default_factory=dict)
    workarounds: frozenset[str] = frozenset()
    fallbacks: frozenset[str] = frozenset()
    passes: frozenset[str] = frozenset()

    @property
    def program(self) -> Path | None:
        return self.programs[0] if self.programs else None

    def merge(self, later: "BuildMetrics") -> "BuildMetrics":
        return BuildMetrics(
            toolchain_s=self.toolchain_s + later.toolchain_s,
            compile_s=self.compile_s + later.compile_s,
            warm_start_times_s=self.warm_start_times_s + later.warm_start_times_s,
            peak_memory_mb=max(self.peak_memory_mb, later.peak_memory_mb),
            peak_device_memory_mb=max(self.peak_device_memory_mb, later.peak_device_memory_mb),
            steps_per_call=later.steps_per_call or self.steps_per_call,
            graphs=self.graphs if later.graphs is None else later.graphs,
            graph_breaks=self.graph_breaks if later.graph_breaks is None else later.graph_breaks,
            programs=later.programs or self.programs,
            versions={**self.versions, **later.versions},
            workarounds=self.workarounds | later.workarounds,
            fallbacks=self.fallbacks | later.fallbacks,
            passes=self.passes | later.passes,
        )


@dataclass(frozen=True)
class BuildResult:
    """An error is returned and not raised, because the `metrics` of the steps before it are stored too."""

    context: WorkerContext  # with the toolchain's directory, if the backend has one
    metrics: BuildMetrics
    outcome: Participant | CellError


@dataclass(frozen=True)
class _WarmWorker:
    participant: Participant
    import_s: float
    build_s: float  # from the end of the imports to a steady step


_RecordMetrics = Callable[[BuildMetrics], None]


@dataclass(frozen=True)
class Builder:
    interpreters: Interpreters
    toolchains: Toolchains
    timeout: float
    fork_servers: ForkServers | None = None

    def open_worker(
        self, framework: Framework, context: WorkerContext, entry: str, process_index: int = 0
    ) -> Worker:
        """Return a worker that is to start `entry`. It is a fork if `entry` has a fork server."""
        if not framework.imports_workload:  # the workload's dependencies were installed for another Python
            context = context.replace_workspace(packages_directory=None)
        fork_server = self.provide_fork_server(framework, context, entry, process_index)
        return self.create_worker(framework, context, fork_server)

    def create_worker(
        self, framework: Framework, context: WorkerContext, fork_server: Worker | None = None
    ) -> Worker:
        interpreter = self.interpreters[framework.name]
        if isinstance(interpreter, Unavailable):
            raise interpreter
        return Worker(framework, interpreter, context, self.timeout, fork_server)

    def provide_fork_server(
        self, framework: Framework, context: WorkerContext, entry: str, process_index: int
    ) -> Worker | None:
        if not self.fork_servers:
            return None
        create_worker = functools.partial(self.create_worker, framework)
        return self.fork_servers.get_or_start(framework, context, entry, process_index, create_worker)

    def build_cold(self, backend: Backend, context: WorkerContext, stack: ExitStack) -> BuildResult:
        """Compile `backend`, and start its first process. `stack` closes that worker."""
        steps: list[BuildMetrics] = []
        outcome: Participant | CellError
        try:
            if backend.toolchain:
                open_worker = functools.partial(self.open_worker, backend.framework)
                toolchain = self.toolchains.provide(backend.toolchain, context, open_worker)
                context = context.replace_workspace(toolchain_directory=toolchain.directory)
                steps.append(BuildMetrics(toolchain_s=toolchain.startup_s))
            self._compile_program(backend, context, steps.append)
            outcome = self._start_first_process(backend, context, stack, steps.append)
        except CellError as error:
            outcome = error
        return BuildResult(context, _merge_metrics(steps), outcome)

    def build_warm(
        self, backend: Backend, context: WorkerContext, process_index: int, stack: ExitStack
    ) -> BuildResult:
        """Start a later process, which finds the saved program and the caches. `stack` closes its worker."""
        steps: list[BuildMetrics] = []
        outcome: Participant | CellError
        try:
            worker = stack.enter_context(
                self.open_worker(backend.framework, context, backend.run, process_index)
            )
            warm_worker = _warm_up_worker(worker, backend, steps.append)
            steps.append(BuildMetrics(warm_start_times_s=(warm_worker.build_s,)))
            outcome = warm_worker.participant
        except CellError as error:
            outcome = error
        return BuildResult(context, _merge_metrics(steps), outcome)

    def profile_backend(self, backend: Backend, context: WorkerContext) -> None:
        """Use a separate process, since a profiler can leave its hooks installed."""
        with self.open_worker(backend.framework, context, backend.run) as worker:
            worker.start(backend.run)
            worker.send(requests.Build())
            worker.send(requests.WarmUp())
            worker.send(requests.ProfileSteps())

    def _compile_program(self, backend: Backend, context: WorkerContext, record: _RecordMetrics) -> None:
        """Run the backend's `lower` and `compile` entries, each in a separate process."""
        if backend.lower:
            cpu_context = context.replace_config(device="cpu")
            with self.open_worker(backend.frameworks[-1], cpu_context, backend.lower.entry) as worker:
                _run_entry(worker, backend.lower.entry, record, is_last=not backend.compile)
        if backend.compile:
            with self.open_worker(backend.framework, context, backend.compile) as worker:
                _run_entry(worker, backend.compile, record, is_last=True)

    def _start_first_process(
        self, backend: Backend, context: WorkerContext, stack: ExitStack, record: _RecordMetrics
    ) -> Participant:
        worker = stack.enter_context(self.open_worker(backend.framework, context, backend.run))
        warm_worker = _warm_up_worker(worker, backend, record)
        record(BuildMetrics(toolchain_s=warm_worker.import_s, compile_s=warm_worker.build_s))
        graph_count = warm_worker.participant.calibration.graph_count
        graph_break_count = worker.send(requests.ObserveStep()).count
        record(BuildMetrics(graphs=graph_count, graph_breaks=graph_break_count))
        if backend.path != "eager" and not graph_count:
            raise Unsupported("it compiled no graph, and ran the model in eager mode")
        worker.send(requests.SaveGraphs())
        record(_fetch_report(worker))
        return warm_worker.participant


def _run_entry(worker: Worker, entry: str, record: _RecordMetrics, is_last: bool) -> None:
    """The last entry of a backend writes its program."""
    import_s = worker.start(entry)
    try:
        build_s = worker.send(requests.Build(writes_program=True)).seconds
    finally:
        if worker.is_alive:  # the graph matters most when the compiler rejected it
            worker.send(requests.SaveGraphs())
    record(BuildMetrics(toolchain_s=import_s, compile_s=build_s))
    if is_last:
        record(BuildMetrics(programs=tuple(worker.send(requests.RedactProgram()).files)))
    record(_fetch_report(worker))


def _warm_up_worker(worker: Worker, backend: Backend, record: _RecordMetrics) -> _WarmWorker:
    import_s = worker.start(backend.run)
    build_s = worker.send(requests.Build()).seconds
    warm_up = worker.send(requests.WarmUp())
    record(BuildMetrics(steps_per_call=warm_up.steps_per_call))
    # Read before verification, whose copies of the state do not count for the backend.
    memory = worker.send(requests.GetPeakMemory())
    record(BuildMetrics(peak_memory_mb=memory.host_mb, peak_device_memory_mb=memory.device_mb))
    calibration = Calibration(
        steps_per_call=warm_up.steps_per_call,
        call_s=warm_up.call_seconds,
        overlap_s=warm_up.overlap_seconds,
        settling_calls=worker.send(requests.CountSettlingCalls(warm_up.call_seconds)).call_count,
        graph_count=warm_up.graph_count,
        cycle_calls=warm_up.cycle_call_count,
    )
    return _WarmWorker(Participant(worker, calibration), import_s, build_s + warm_up.unsteady_seconds)


def _fetch_report(worker: Worker) -> BuildMetrics:
    report = worker.send(requests.GetReport(worker.framework.packages))
    return BuildMetrics(
        versions=report.versions,
        workarounds=frozenset(report.workarounds),
        fallbacks=frozenset(report.fallbacks),
        passes=frozenset(report.passes),
    )


def _merge_metrics(steps: list[BuildMetrics]) -> BuildMetrics:
    return functools.reduce(BuildMetrics.merge, steps, BuildMetrics())
