"""Runs the stages of one benchmark in order, and is the only owner of its cells' states."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from adapters.errors import BadWorkload, CellError, Unavailable, Unsupported
from adapters.job_config import JobConfig
from adapters.worker.sources import Sources, read_sources
from adapters.workspace import Workspace
from bench.config import REFERENCE_DIRECTORY
from bench.environments.availability import find_unavailable_reason
from bench.environments.overlays import Overlay, ensure_overlay
from bench.errors import UsageError
from bench.progress import Progress
from bench.registry import PREPARER, Backend, Framework
from bench.runner import fingerprints
from bench.runner.builder import Builder
from bench.runner.cell import CellState
from bench.runner.plan import BenchmarkPlan, Plan
from bench.runner.reference import Reference
from bench.runner.startup_verification import verify_startup
from bench.runner.tuning import tune_backend
from bench.runner.worker_groups import GroupScheduler
from bench.storage.keys import BenchmarkKey
from bench.timing.rounds import Participant, ParticipantResult
from bench.verification.learning import record_loss_curve
from bench.workers.context import WorkerContext


class BenchmarkRunner:
    """Each stage returns a value, with which this class replaces a `CellState`. Callers only read."""

    def __init__(
        self,
        plan: Plan,
        benchmark: BenchmarkPlan,
        builder: Builder,
        run_directory: Path,
        prepared_directory: Path,
        progress: Progress,
        *,
        variant: str = "",
    ) -> None:
        self.plan = plan
        self.benchmark = benchmark
        self.builder = builder
        self.run_directory = run_directory
        self.progress = progress
        # Preparing the workload sets these.
        self.batch_size = benchmark.batch_size
        self.digest = ""
        self.sources: Sources = {}  # the user's code that the workload imports
        self._is_prepared = False

        config = JobConfig(
            device="cpu",
            target_device=benchmark.device,
            precision=benchmark.precision,
            mode=benchmark.mode,
            threads=plan.threads,
            seed=plan.seed,
            overrides=benchmark.workload.overrides,
        )
        workspace = Workspace(
            workload_file=benchmark.workload.file,
            prepared_directory=prepared_directory,
            output_directory=self._get_output_directory(REFERENCE_DIRECTORY),
            toolchain_directory=prepared_directory,
            weights_file=benchmark.weights_file,
        )
        self.reference = Reference(builder, WorkerContext(config, workspace))
        self.reference_curve: list[float] = []
        self._cells: dict[str, CellState] = {}  # by backend name, the baseline first
        for backend in benchmark.backends:
            context = WorkerContext(
                replace(config, device=benchmark.device, keyed=backend.keyed, variant=variant),
                replace(workspace, output_directory=self._get_output_directory(backend.name)),
            )
            self._set_cell(CellState(backend, context, error=self._find_support_error(backend)))

    @property
    def cells(self) -> tuple[CellState, ...]:
        """A snapshot of the current states, the baseline first."""
        return tuple(self._cells.values())

    @property
    def context(self) -> WorkerContext:
        """The context of the reference."""
        return self.reference.context

    @property
    def key(self) -> BenchmarkKey:
        return replace(self.benchmark.key, batch_size=self.batch_size)

    @property
    def title(self) -> str:
        return self.benchmark.key.title

    @property
    def workload_hash(self) -> str:
        return self.benchmark.workload.hash_with_imports(self.sources)

    @property
    def reference_memory_bytes(self) -> int:
        return self.reference.memory_bytes

    def get_cell(self, backend_name: str) -> CellState:
        return self._cells[backend_name]

    def compute_fingerprint(self, cell: CellState) -> str | None:
        """Return None unless the workload was prepared successfully."""
        if not self.digest:
            return None
        return fingerprints.compute_cell_fingerprint(self.digest, cell.backend, self.builder.interpreters)

    def prepare(self) -> None:
        """Prepare the workload once, and raise `UsageError` if it is invalid. The reference stays open."""
        self.progress.subject = self.title
        if self._is_prepared:
            return
        try:
            self._prepare_workload()
        except BadWorkload as error:
            raise UsageError(str(error)) from error
        except CellError as error:
            self._end_cells(self._list_running_cells(), f"the {PREPARER.name} reference did not run", error)
        self._is_prepared = True

    def prepare_ahead(self) -> None:
        """Prepare the workload now, and hold no process until the benchmark runs."""
        with closing(self.reference):
            self.prepare()

    def provide_dependencies(self) -> None:
        for cell in self._list_running_cells():
            try:
                overlay = self._ensure_overlay(
                    PREPARER if cell.backend.needs_graph else cell.backend.frameworks[-1]
                )
            except Unavailable as error:
                self._set_cell(cell.with_error(error))
                continue
            if overlay:
                self._set_cell(cell.with_overlay(overlay))

    def resume(self, run_directory: Path, reused_backends: Collection[str]) -> None:
        """Continue in `run_directory` without `reused_backends`. The baseline stays if another cell runs."""
        self.run_directory = run_directory
        self.reference.set_output_directory(self._get_output_directory(REFERENCE_DIRECTORY))
        skipped_backends = set(reused_backends)
        if any(cell.name not in skipped_backends for cell in self._list_running_cells()):
            skipped_backends.discard(self.benchmark.baseline.name)
        self._cells = {
            cell.name: cell.with_directory(self._get_output_directory(cell.directory.name))
            for cell in self.cells
            if cell.name not in skipped_backends
        }

    def run(
        self, save: Callable[[], None] = lambda: None, directories: Mapping[str, Path] | None = None
    ) -> None:
        """Run all stages, and call `save` whenever the cells have new results.

        `directories` overrides output directories, by backend name.
        """
        for backend_name, directory in (directories or {}).items():
            self._set_cell(self.get_cell(backend_name).with_directory(directory))
        with closing(self.reference):
            self.prepare()
            self.provide_dependencies()
            if self._list_running_cells():
                self._record_reference_curve()
                GroupScheduler(self.plan, self, save, self.progress).run()
            else:
                save()
                for process_index in range(self.plan.processes):
                    self.progress.finish_process(process_index)
            if self.plan.profile:
                self._profile_cells()

    def start_worker(self, backend_name: str, process_index: int, stack: ExitStack) -> Participant | None:
        """Tune, build and verify one process. Return None if an error ended the cell."""
        cell = self.get_cell(backend_name)
        try:
            if self.plan.tune and process_index == 0 and cell.backend.variants.get(self.benchmark.device):
                tuning = tune_backend(self.builder, self.reference, cell.backend, cell.context)
                cell = cell.with_tuning(tuning.variant, tuning.duration_s)
            startup = verify_startup(
                self.builder,
                self.reference,
                cell.backend,
                cell.context,
                process_index,
                stack,
                baseline_curve=None if self.plan.is_quick else self.cells[0].curve,
                verified_checksums=cell.checksums,
            )
        finally:
            self._validate_sources()
        self._set_cell(cell.with_startup(startup))
        return startup.outcome if isinstance(startup.outcome, Participant) else None

    def record_timing(self, backend_name: str, result: ParticipantResult) -> None:
        self._set_cell(self.get_cell(backend_name).with_timing(result))

    def _set_cell(self, cell: CellState) -> None:
        self._cells[cell.name] = cell

    def _list_running_cells(self) -> list[CellState]:
        return [cell for cell in self.cells if cell.is_running]

    def _get_output_directory(self, name: str) -> Path:
        return self.run_directory / self.benchmark.directory / name

    def _find_support_error(self, backend: Backend) -> CellError | None:
        """Return why `backend` cannot run this benchmark, if that is known without starting it."""
        if reason := find_unavailable_reason(backend, self.benchmark.device):
            return Unavailable(reason)
        if reason := backend.framework.unsupported_precisions.get(self.benchmark.precision):
            return Unsupported(reason)
        for framework in reversed(backend.frameworks):
            interpreter = self.builder.interpreters[framework.name]
            if isinstance(interpreter, Unavailable):
                return interpreter
        return None

    def _ensure_overlay(self, framework: Framework) -> Overlay | None:
        dependencies = self.benchmark.workload.dependencies
        return ensure_overlay(framework, dependencies, self.builder.interpreters, self.progress)

    def _prepare_workload(self) -> None:
        try:
            overlay = self._ensure_overlay(PREPARER)
        except Unavailable as error:
            raise BadWorkload(f"{self.benchmark.workload.file.name}: {error}") from error
        self.progress.start_activity("reading the workload")
        graph_cells = [cell for cell in self._list_running_cells() if cell.backend.needs_graph]
        preparation = self.reference.prepare(
            packages_directory=overlay.directory if overlay else None,
            batch_size=self.benchmark.batch_size,
            exports_graph=bool(graph_cells),
            is_local=self.plan.slurm is None,
        )
        if export_error := preparation.export_error:
            self._end_cells(graph_cells, "the export of the model's graph did not finish", export_error)
        self.batch_size = self.context.spec.batch_size
        self.sources = read_sources(self.context.workspace)
        self.digest = fingerprints.compute_benchmark_digest(
            self.plan, self.benchmark, preparation.digest, self.builder.interpreters
        )

    def _end_cells(self, cells: list[CellState], summary: str, reference_error: CellError) -> None:
        """Each cell takes the reference's context, whose output directory has the log."""
        error = reference_error.with_prefix(summary)
        for cell in cells:
            self._set_cell(replace(cell, context=self.context).with_error(error))

    def _record_reference_curve(self) -> None:
        if not self.plan.records_curves:
            return
        spec = self.context.spec
        # With random layers each backend generates different numbers, so no curve is the true one.
        if spec.properties.is_random or not spec.learning_batch_count:
            return
        self.progress.start_activity("training the reference")
        try:
            self.reference_curve = self.reference.run_stage(lambda: record_loss_curve(self.reference.worker))
        except CellError as error:  # no verdict depends on the curve
            self.progress.print_message(f"The reference has no loss curve: {error}")

    def _validate_sources(self) -> None:
        """Each process imports the workload again, so an edit would be measured under the old hash."""
        if file := self.benchmark.workload.find_changed_file(self.sources):
            raise UsageError(
                f"{file.name} was changed during the run. Repeat the command with --resume, "
                "which measures the edited workload anew."
            )

    def _profile_cells(self) -> None:
        for cell in self._list_running_cells():
            self.progress.start_activity(f"profiling {cell.name}")
            try:
                self.builder.profile_backend(cell.backend, cell.context)
            except CellError as error:  # the cell's results are valid without a profile
                self.progress.print_message(f"{cell.name} could not be profiled: {error}")
