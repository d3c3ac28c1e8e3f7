"""Converts a benchmark's cell states to stored records, and merges them with those that a resume reuses."""

import itertools
from dataclasses import replace

import pandas as pd

from adapters.errors import CellError, FaultSource
from adapters.worker.redaction import redact_text
from bench.environments.overrides import format_settings
from bench.runner.benchmark_runner import BenchmarkRunner
from bench.runner.cell import CellState
from bench.runner.step_columns import add_step_columns
from bench.runner.worker_groups import list_stopped_cells
from bench.storage import run_paths
from bench.storage.encoding import encode_records
from bench.storage.keys import CellKey
from bench.storage.records import (
    BenchmarkRecords,
    CellRecord,
    CheckRecord,
    CurveRecord,
    PairRecord,
    SampleRecord,
)
from bench.system.hardware import describe_hardware
from bench.timing.summary import BackendTiming, summarize_timings
from bench.verification import randomness
from bench.verification.result import compute_update_error

TIMED_STATUSES = ("verified", "mismatch")
QUICK_NOTE = "--quick left out the learning test"
CHECK_COLUMNS = ["process", "step", "tensor", "kind", "relative_error", "tolerance", "passed", "waived"]


def create_benchmark_records(runner: BenchmarkRunner, reused: BenchmarkRecords) -> BenchmarkRecords:
    """Return the rows of all tables. The new process indices follow those in `reused`."""
    process_offset = 1 + max((sample.process for sample in reused.samples), default=-1)
    cells = {record.backend: record for record in reused.cells}
    samples = list(reused.samples)
    checks = list(reused.checks)
    curves = list(reused.curves)
    stopped_names = list_stopped_cells(runner.plan, runner.cells)
    for cell in runner.cells:
        if not cell.has_result:
            continue
        key = CellKey(runner.key, cell.name)
        checks += _create_check_records(key, cell, process_offset)
        if cell.is_running:
            samples += _create_sample_records(key, cell, process_offset)
        if cell.name in cells and cell.error is None:
            continue  # a reused baseline, which ran again only for the other cells' speedups
        record = _add_local_hardware(create_cell_record(runner, cell), runner)
        cells[cell.name] = replace(record, stopped_early=cell.name in stopped_names)
        curves = [point for point in curves if point.backend != cell.name]
        curves += _create_curve_records(key, cell, runner.reference_curve)

    sample_groups = encode_records(SampleRecord, samples).to_pandas().groupby("backend")
    summary = summarize_timings(
        {str(backend_name): frame for backend_name, frame in sample_groups}, runner.benchmark.baseline.name
    )
    pairs = [
        PairRecord(
            CellKey(runner.key, pair.backend),
            other=pair.other,
            speedup=pair.speedup.estimate,
            speedup_low=pair.speedup.low,
            speedup_high=pair.speedup.high,
        )
        for pair in summary.pairs
    ]
    positions = {backend.name: index for index, backend in enumerate(runner.benchmark.backends)}
    sorted_names = sorted(cells, key=lambda name: positions.get(name, len(positions)))
    return BenchmarkRecords(
        cells=[_add_timing(cells[name], summary.backends.get(name)) for name in sorted_names],
        samples=samples,
        checks=checks,
        curves=curves,
        pairs=pairs,
    )


def list_missing_cells(runner: BenchmarkRunner, stored: BenchmarkRecords) -> list[CellState]:
    stored_backends = {record.backend for record in stored.cells}
    return [cell for cell in runner.cells if cell.name not in stored_backends]


def create_failed_records(runner: BenchmarkRunner, stored: BenchmarkRecords, reason: str) -> list[CellRecord]:
    """Return a `failed` record for each cell that a Slurm job did not store.

    Only the job's records in `stored` identify the hardware of its node.
    """
    error = CellError(reason, FaultSource.JOB)
    failed_cells = [cell.with_error(error) for cell in list_missing_cells(runner, stored)]
    records = [create_cell_record(runner, cell) for cell in failed_cells]
    return [record.with_hardware_of(stored.cells[-1]) for record in records] if stored.cells else records


def create_cell_record(runner: BenchmarkRunner, cell: CellState) -> CellRecord:
    """Fill in all columns except the hardware and those that are computed from the benchmark's samples."""
    metrics = cell.metrics
    workload = runner.benchmark.workload
    record = CellRecord(
        CellKey(runner.key, cell.name),
        framework=cell.backend.framework.family,
        baseline=runner.benchmark.baseline.name,
        status=cell.status,
        reason=redact_text(cell.reason, cell.context.workspace),
        fault_source=cell.fault_source,
        note=_list_notes(cell, runner.plan.is_quick),
        workarounds=tuple(sorted(metrics.workarounds)),
        fallbacks=tuple(sorted(metrics.fallbacks)),
        passes=tuple(sorted(metrics.passes)),
        versions=dict(metrics.versions),
        steps_per_call=metrics.steps_per_call,
        graphs=metrics.graphs,
        graph_breaks=metrics.graph_breaks,
        program=metrics.program.name if metrics.program else None,
        program_bytes=sum(file.stat().st_size for file in metrics.programs) or None,
        update_error=compute_update_error(pd.concat(cell.checks)) if cell.checks else None,
        accuracy=cell.accuracy,
        test_loss=cell.test_loss,
        tuned=cell.tuned,
        directory=str(cell.directory.relative_to(runner.run_directory)),
        fingerprint=runner.compute_fingerprint(cell),
        seed=runner.plan.seed,
        flags=_collect_flags(runner),
        workload_hash=runner.workload_hash,
        workload_file=None if workload.is_built_in else run_paths.format_relative(workload.file),
    )
    if runner.digest:  # so the workload was prepared
        record = add_step_columns(record, runner.context.spec)
    if not (cell.is_running and cell.samples):
        return record
    return replace(
        record,
        compile_s=metrics.compile_s,
        toolchain_s=metrics.toolchain_s,
        warm_start_s=cell.warm_start_s,
        peak_memory_mb=metrics.peak_memory_mb,
        peak_device_memory_mb=metrics.peak_device_memory_mb or None,
        recompiles=cell.recompiles,
    )


def _list_notes(cell: CellState, is_quick: bool) -> tuple[str, ...]:
    notes = [randomness.NOTE] if cell.random_checks else []
    if cell.checks:  # so the workload was prepared
        constants = cell.context.spec.options.unapplied_constants
        notes += [f"{name} was not applied, since your code reads it during a step" for name in constants]
        if is_quick and cell.context.spec.learning_batch_count:
            notes.append(QUICK_NOTE)
    split = cell.backend.framework.split_from
    versions = cell.metrics.versions
    if split and split.framework in versions:
        notes.append(
            f"Ran on {split.framework} {versions[split.framework]}, "
            f"since {split.version} and later lack this backend's API"
        )
    return tuple(notes)


def _collect_flags(runner: BenchmarkRunner) -> dict[str, object]:
    plan = runner.plan
    settings = format_settings(runner.benchmark.workload.overrides)
    omitted_names = " ".join(runner.benchmark.omitted_backends)
    return {
        "timeout": plan.timeout,
        "processes": plan.processes,
        "budget": plan.budget,
        "tune": plan.tune,
        "python": sorted(plan.pythons),
        **plan.wheels.flags,
        **({"backends": " ".join(plan.backend_patterns)} if plan.backend_patterns else {}),
        **({"thorough": True} if plan.is_thorough else {}),
        **({"set": settings} if settings else {}),
        **({"quick": True, "omitted": omitted_names} if plan.is_quick else {}),
    }


def _add_local_hardware(record: CellRecord, runner: BenchmarkRunner) -> CellRecord:
    hardware = describe_hardware(runner.benchmark.device)
    return replace(
        record,
        device_name=hardware.device_name,
        cpu=hardware.cpu,
        cpu_id=hardware.cpu_id,
        memory_gb=hardware.memory_gb,
        os=hardware.os,
        threads=runner.plan.threads,
    )


def _add_timing(record: CellRecord, timing: BackendTiming | None) -> CellRecord:
    if timing is None or record.status not in TIMED_STATUSES:
        return record
    if speedup := timing.speedup:
        record = replace(record, speedup=speedup.estimate, speedup_low=speedup.low, speedup_high=speedup.high)
    return replace(
        record,
        step_ms=timing.step_ms,
        processes=timing.process_count,
        noisy=timing.is_noisy,
        tied_with=timing.tied_with,
    )


def _create_sample_records(key: CellKey, cell: CellState, process_offset: int) -> list[SampleRecord]:
    return [
        SampleRecord(
            key,
            process=process_offset + sample.process,
            round=sample.round,
            steps=sample.steps,
            step_ms=sample.step_ms,
            disturbed=sample.disturbed,
        )
        for sample in cell.samples
    ]


def _create_check_records(key: CellKey, cell: CellState, process_offset: int) -> list[CheckRecord]:
    return [
        CheckRecord(
            key,
            process=process_offset + row["process"],
            step=row["step"],
            tensor=row["tensor"],
            kind=row["kind"],
            relative_error=row["relative_error"],
            tolerance=row["tolerance"],
            passed=row["passed"],
            waived=row["waived"],
        )
        for checks in cell.checks + cell.random_checks
        for row in checks[CHECK_COLUMNS].to_dict("records")
    ]


def _create_curve_records(key: CellKey, cell: CellState, reference_curve: list[float]) -> list[CurveRecord]:
    if not cell.curve:
        return []
    losses = itertools.zip_longest(cell.curve, reference_curve)
    return [
        CurveRecord(key, step=step, loss=loss, reference_loss=reference_loss)
        for step, (loss, reference_loss) in enumerate(losses, start=1)
    ]
