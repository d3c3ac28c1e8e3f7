"""Finds the run that `--resume` continues, and decides which of its cells are reused."""

import itertools
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from bench.config import LOG_FILE
from bench.errors import UsageError
from bench.runner import fingerprints
from bench.runner.benchmark_runner import BenchmarkRunner
from bench.runner.result_rows import TIMED_STATUSES, list_missing_cells
from bench.storage import parquet
from bench.storage.keys import CellKey
from bench.storage.records import BenchmarkRecords, CellRecord
from bench.storage.run_files import get_cell_directory, resolve_run_path
from bench.storage.runs import list_runs

FINAL_STATUSES = (*TIMED_STATUSES, "unsupported")  # any other status may differ in the next attempt


@dataclass(frozen=True)
class ResumePoint:
    run_directory: Path
    reused_rows: list[BenchmarkRecords]  # one per runner


def resume_run(
    new_directory: Path, runners: Sequence[BenchmarkRunner], report: Callable[[str], None]
) -> ResumePoint:
    """Continue the newest run that has a cell with a current fingerprint. `runners` must be prepared.

    If that would replace a result, the run is left unchanged, and `new_directory` gets copies of the
    reused cells. Otherwise `new_directory` is removed.
    """
    matching_run = _find_matching_run(new_directory.parent, runners, report)
    if matching_run is None:
        report("No earlier run has these workloads, versions, settings and hardware, so nothing is reused.")
        return ResumePoint(new_directory, [BenchmarkRecords() for _ in runners])
    old_directory, stored_rows = matching_run

    reused_rows = []
    replaced_count = _count_displaced_cells(old_directory, runners)
    for runner, stored in zip(runners, stored_rows, strict=True):
        reused = select_reused_rows(runner, stored, old_directory)
        reused_rows.append(reused)
        discarded_cells = [record for record in stored.cells if record not in reused.cells]
        replaced_count += sum(is_protected(runner, record, old_directory) for record in discarded_cells)
    reused_cells = [record for reused in reused_rows for record in reused.cells]

    if not replaced_count:
        report(f"Resuming {old_directory}: {len(reused_cells)} of its cells are done.")
        _append_logs(new_directory, old_directory)
        shutil.rmtree(new_directory)
        return ResumePoint(old_directory, reused_rows)
    report(
        f"{old_directory} stays as it is, since {replaced_count} of its results would be replaced. "
        f"{len(reused_cells)} are reused."
    )
    for record in reused_cells:
        source = get_cell_directory(old_directory, record)
        if source.is_dir():
            target = get_cell_directory(new_directory, record)
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
    for runner, reused in zip(runners, reused_rows, strict=True):
        parquet.write_benchmark(new_directory, runner.key, reused)
    return ResumePoint(new_directory, reused_rows)


def select_reused_rows(
    runner: BenchmarkRunner, stored: BenchmarkRecords, run_directory: Path
) -> BenchmarkRecords:
    """Return the rows in `stored` of the cells that are current and complete."""
    complete_cells = [
        record
        for record in stored.cells
        if _is_current(runner, record) and _is_complete(runner, record, run_directory)
    ]
    backend_names = {record.backend for record in complete_cells}
    if runner.plan.slurm:  # the next job may get another node, so all cells are reused or none
        has_all_results = all(cell.name in backend_names for cell in runner.cells if cell.is_running)
        return stored if has_all_results and not list_missing_cells(runner, stored) else BenchmarkRecords()

    keys = {CellKey(runner.key, name) for name in backend_names}
    sample_keys = set(keys)
    if any(record.status in TIMED_STATUSES for record in complete_cells):
        sample_keys.add(CellKey(runner.key, runner.benchmark.baseline.name))  # for their speedups
    return BenchmarkRecords(
        cells=[record for record in stored.cells if record.key in keys],
        samples=[record for record in stored.samples if record.key in sample_keys],
        checks=[record for record in stored.checks if record.key in keys],
        curves=[record for record in stored.curves if record.key in keys],
        pairs=[record for record in stored.pairs if record.key in keys],
    )


def is_protected(runner: BenchmarkRunner, record: CellRecord, run_directory: Path) -> bool:
    """Return whether `record`, which is not reused, is a result that a resume must not overwrite."""
    if not _is_planned(runner, record):
        return True  # no cell would replace it
    if not _is_current(runner, record):
        return record.status in FINAL_STATUSES
    return record.status in TIMED_STATUSES and _is_complete(runner, record, run_directory)


def _is_planned(runner: BenchmarkRunner, record: CellRecord) -> bool:
    return any(backend.name == record.backend for backend in runner.benchmark.backends)


def _is_current(runner: BenchmarkRunner, record: CellRecord) -> bool:
    """Compare fingerprints. For a backend that is not planned, only the benchmark's digest is compared."""
    if not runner.digest:
        return False
    if _is_planned(runner, record):
        return record.fingerprint == runner.compute_fingerprint(runner.get_cell(record.backend))
    return fingerprints.get_benchmark_digest(record.fingerprint) == runner.digest


def _is_complete(runner: BenchmarkRunner, record: CellRecord, run_directory: Path) -> bool:
    if not _is_planned(runner, record):
        return True
    if record.status not in TIMED_STATUSES:
        return record.status in FINAL_STATUSES
    if runner.plan.profile and not (get_cell_directory(run_directory, record) / "profile").is_dir():
        return False
    if record.flags.get("quick") and not runner.plan.is_quick:
        return False
    may_stop_early = not runner.plan.is_thorough and record.backend not in runner.plan.named_backends
    is_stopped = may_stop_early and bool(record.stopped_early)
    has_all_processes = is_stopped or (record.processes or 0) >= runner.plan.processes
    return record.speedup is not None and has_all_processes and not record.noisy


def _find_matching_run(
    results_directory: Path, runners: Sequence[BenchmarkRunner], report: Callable[[str], None]
) -> tuple[Path, list[BenchmarkRecords]] | None:
    """Return the newest run that has a current cell, with its rows for each of `runners`."""
    for run_directory in list_runs(results_directory):
        try:
            candidates = itertools.product(runners, parquet.read_cells(run_directory))
            if any(
                runner.key.includes(record.benchmark) and _is_current(runner, record)
                for runner, record in candidates
            ):
                return run_directory, [
                    parquet.read_benchmark(run_directory, runner.key) for runner in runners
                ]
        except UsageError as error:
            report(f"Skipped: {error}")
    return None


def _count_displaced_cells(run_directory: Path, runners: Sequence[BenchmarkRunner]) -> int:
    """Count the cells of other benchmarks in a runner's directory, whose name omits a default batch size."""
    return sum(
        not runner.key.includes(record.benchmark)
        and PurePath(record.directory).is_relative_to(runner.benchmark.directory)
        for runner, record in itertools.product(runners, parquet.read_cells(run_directory))
    )


def _append_logs(source_run: Path, target_run: Path) -> None:
    """Append the logs of preparing the workloads, since a log in `target_run` may belong to a stored row."""
    for source in source_run.rglob(LOG_FILE):
        target = resolve_run_path(target_run, str(source.relative_to(source_run)))
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("ab") as log:
            log.write(source.read_bytes())
