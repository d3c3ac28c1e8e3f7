"""What a run holds while it executes: its directory, the machine's lock, interpreters and runners."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from adapters.errors import Unavailable
from bench.config import Interpreter
from bench.environments.availability import find_unavailable_reason
from bench.environments.installation import ensure_environments
from bench.environments.providers import select_provider
from bench.errors import UsageError
from bench.progress import Progress
from bench.registry import FRAMEWORKS, PREPARER
from bench.runner.benchmark_runner import BenchmarkRunner
from bench.runner.builder import Builder
from bench.runner.plan import Plan
from bench.runner.resume import resume_run
from bench.runner.toolchains import Toolchains
from bench.storage.records import BenchmarkRecords
from bench.storage.run_paths import save_paths
from bench.storage.run_state import RunState, mark_finished, mark_in_progress, read_run_state
from bench.storage.runs import CELLS_FILE, create_run_directory
from bench.system.disk import explain_full_disk
from bench.system.locks import lock_machine
from bench.workers.cleanup import create_scratch_directory
from bench.workers.fork_server import ForkServers


class ActiveRun:
    """The directory of a new or a resumed run. After an exception, it reports where the results are."""

    def __init__(self, results_directory: Path, progress: Progress) -> None:
        self._directory = create_run_directory(results_directory)
        self._progress = progress
        self._progress_marker = contextlib.ExitStack()
        self._was_finished = False  # a resume replaces results only with complete ones

    @property
    def directory(self) -> Path:
        return self._directory

    def select_directory(self, plan: Plan, runners: Sequence[BenchmarkRunner]) -> list[BenchmarkRecords]:
        """Switch to the run that `plan.resume` continues, if any. Return the reused rows for each runner."""
        reused_rows = [BenchmarkRecords() for _ in runners]
        if plan.resume:
            resume_point = resume_run(self._directory, runners, self._progress.print_message)
            self._directory = resume_point.run_directory
            reused_rows = resume_point.reused_rows
        workloads = [benchmark.workload for benchmark in plan.benchmarks]
        workload_files = {workload.name: workload.file for workload in workloads if not workload.is_built_in}
        overrides = {workload.name: workload.overrides for workload in workloads if workload.overrides}
        save_paths(self._directory, workloads=workload_files, pythons=plan.pythons, overrides=overrides)
        has_results = (self._directory / CELLS_FILE).exists()
        self._was_finished = has_results and read_run_state(self._directory) == RunState.FINISHED
        with contextlib.suppress(OSError):  # a file system without locks must not end the run
            self._progress_marker.enter_context(
                mark_in_progress(self._directory, self._progress.print_message)
            )
        return reused_rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        has_results = (self._directory / CELLS_FILE).exists()
        with self._progress_marker:
            if error_type is None or self._was_finished or not has_results:
                mark_finished(self._directory)
        if error_type is None:
            return
        if has_results:
            self._progress.print_message(
                f"Stopped early. What was measured is in {self._directory}; --resume goes on from there."
            )
        elif self._directory.exists() and not any(self._directory.iterdir()):
            self._directory.rmdir()


@contextlib.contextmanager
def open_runners(plan: Plan, run_directory: Path, progress: Progress) -> Iterator[list[BenchmarkRunner]]:
    """Lock the machine, install the environments, and yield a runner for each benchmark of `plan`."""
    with (
        lock_machine(progress.print_message),
        create_scratch_directory() as scratch_directory,
        explain_full_disk(run_directory.parent, scratch_directory.parent),
        open_builder(plan, scratch_directory, progress) as builder,
    ):
        progress.start_estimate(
            benchmark_count=len(plan.benchmarks),
            process_count=plan.processes,
            cell_count=max(len(benchmark.backends) for benchmark in plan.benchmarks),
        )
        runners = []
        for benchmark in plan.benchmarks:
            prepared_directory = Path(tempfile.mkdtemp(dir=scratch_directory))
            runners.append(
                BenchmarkRunner(plan, benchmark, builder, run_directory, prepared_directory, progress)
            )
        yield runners


@contextlib.contextmanager
def open_builder(plan: Plan, scratch_directory: Path, progress: Progress) -> Iterator[Builder]:
    """Install the environments that `plan` needs. The builder's fork servers are closed on exit."""
    interpreters = resolve_interpreters(plan, progress)
    with contextlib.closing(ForkServers(scratch_directory / "fork-servers", plan.processes)) as fork_servers:
        yield Builder(interpreters, Toolchains(scratch_directory), plan.timeout, fork_servers)


def resolve_interpreters(plan: Plan, progress: Progress) -> dict[str, Interpreter | Unavailable]:
    """Install the environments that `plan` needs, and return the interpreter of each framework by name."""
    framework_names = [PREPARER.name]
    cuda_names = []
    for benchmark in plan.benchmarks:
        for backend in benchmark.backends:
            has_precision = benchmark.precision not in backend.framework.unsupported_precisions
            if has_precision and not find_unavailable_reason(backend, benchmark.device):
                framework_names += [framework.name for framework in backend.frameworks]
                if benchmark.device == "cuda":  # the reference and `lower` run on the CPU
                    cuda_names.append(backend.framework.name)
    providers = {
        name: select_provider(FRAMEWORKS[name], plan.pythons, plan.wheels)
        for name in dict.fromkeys(framework_names)
    }
    wheels = plan.wheels.with_cuda(providers[name].name for name in cuda_names)
    specs = [
        wheels.get_spec(provider) for provider in providers.values() if provider.name not in plan.pythons
    ]
    managed_interpreters = ensure_environments(specs, progress)
    for name, version in plan.wheels.versions.items():
        # Otherwise the run would omit exactly the version that it was started to measure.
        if isinstance(managed_interpreters.get(name), Unavailable):
            raise UsageError(f"--pin {name}={version} cannot be installed, so nothing was run.")
    interpreters = managed_interpreters | {name: Interpreter(python) for name, python in plan.pythons.items()}
    return {name: interpreters[provider.name] for name, provider in providers.items()}
