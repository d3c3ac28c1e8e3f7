"""Compares two runs, cell by cell. docs/recommendations.md has the rules."""

import itertools
from collections.abc import Iterable

from bench.analysis.changes import (
    ChangeKind,
    Comparison,
    DifferentMachines,
    IncomparableCause,
    IncomparableTimes,
    NoChange,
    NoisyRun,
    SameStatus,
    Side,
    StatusChange,
    TimeChange,
    TooFewProcesses,
    Unjudged,
    UnmatchedBackends,
    UnmatchedBenchmark,
    WorkloadChanged,
)
from bench.analysis.results import BenchmarkResult
from bench.analysis.versions import diff_versions
from bench.errors import UsageError
from bench.registry import BACKENDS
from bench.storage.keys import CellKey
from bench.storage.records import CellRecord, none_to_nan
from bench.timing import statistics, summary

# Above this ratio of step times, a slowdown that is not significant is inconclusive instead of drift.
MAX_DRIFT_RATIO = 1.5


def compare_runs(old: list[BenchmarkResult], new: list[BenchmarkResult], threshold: float) -> Comparison:
    """Find the changes of status, and the significant changes of step time above `threshold` percent.

    `old` and `new` may each hold the benchmarks of several runs.
    """
    _reject_repeated_benchmarks(old)
    _reject_repeated_benchmarks(new)
    comparison = Comparison(threshold, old_run_ids=_list_run_ids(old), new_run_ids=_list_run_ids(new))
    new_by_key = {result.key: result for result in new}
    matched_keys = set()
    for old_result in old:
        # A workload that could not be read has no batch size. Its cells match those of any batch size.
        new_result = new_by_key.get(old_result.key) or new_by_key.get(old_result.key.without_batch_size())
        if new_result is None:
            comparison.remarks.append(UnmatchedBenchmark(Side.OLD, old_result.key))
            _count_missing_cells(old_result.cells, comparison)
        else:
            matched_keys.add(new_result.key)
            _compare_benchmarks(old_result, new_result, comparison)
    if not comparison.outcome_counts:
        raise UsageError(
            "the runs are not comparable: no workload and backend is in both with the same device, "
            "batch size, precision and mode."
        )
    comparison.remarks += [UnmatchedBenchmark(Side.NEW, key) for key in new_by_key if key not in matched_keys]
    comparison.version_changes = dict(sorted(comparison.version_changes.items()))
    comparison.changes.sort(key=lambda change: list(ChangeKind).index(change.kind))
    return comparison


def _reject_repeated_benchmarks(results: list[BenchmarkResult]) -> None:
    """Selecting one of the runs, such as the newest, could omit the cell that regressed."""
    for first, second in itertools.permutations(results, 2):
        if first.run_directory != second.run_directory and first.key.includes(second.key):
            raise UsageError(
                f"{first.key.title} is in both {first.run_directory} and {second.run_directory}. "
                "Pass one run, or a results directory that has each benchmark once."
            )


def _list_run_ids(results: list[BenchmarkResult]) -> list[str]:
    return list(dict.fromkeys(result.run_directory.resolve().name for result in results))


def _compare_benchmarks(old: BenchmarkResult, new: BenchmarkResult, comparison: Comparison) -> None:
    _record_unmatched_backends(old, new, comparison)
    if old.workload_key != new.workload_key:
        comparison.remarks.append(WorkloadChanged(old.key, old.workload_key.hash, new.workload_key.hash))
    verified_backends = []
    for backend, old_cell in old.cells_by_backend.items():
        new_cell = new.cells_by_backend.get(backend)
        if new_cell is None:
            continue
        _compare_versions(old_cell, new_cell, comparison)
        if old_cell.is_verified and new_cell.is_verified:
            verified_backends.append(backend)
        else:
            _compare_statuses(old_cell, new_cell, comparison)
    if comparable_backends := _select_comparable_backends(old, new, verified_backends, comparison):
        _compare_times(old, new, comparable_backends, comparison)


def _record_unmatched_backends(old: BenchmarkResult, new: BenchmarkResult, comparison: Comparison) -> None:
    removed_cells = [cell for cell in old.cells if cell.backend not in new.cells_by_backend]
    added_cells = [cell for cell in new.cells if cell.backend not in old.cells_by_backend]
    for side, key, cells in ((Side.OLD, old.key, removed_cells), (Side.NEW, new.key, added_cells)):
        if cells:
            comparison.remarks.append(UnmatchedBackends(side, key, tuple(cell.backend for cell in cells)))
    _count_missing_cells(removed_cells, comparison)


def _count_missing_cells(old_cells: Iterable[CellRecord], comparison: Comparison) -> None:
    for cell in old_cells:
        if cell.is_verified:  # any other cell cannot regress, so the new run may omit it
            comparison.unjudged_counts[Unjudged.MISSING_FROM_NEW_RUN] += 1


def _compare_versions(old: CellRecord, new: CellRecord, comparison: Comparison) -> None:
    if not (old.versions and new.versions):  # a cell that never started has none
        return
    # Backends with the same `framework` column may run in separate environments, with different versions.
    framework = BACKENDS[old.backend].framework.name if old.backend in BACKENDS else str(old.framework)
    for change in diff_versions(old.versions, new.versions):
        changes = comparison.version_changes.setdefault(framework, [])
        if change not in changes:
            changes.append(change)


def _compare_statuses(old: CellRecord, new: CellRecord, comparison: Comparison) -> None:
    if old.status == new.status:
        comparison.outcome_counts[SameStatus(old.status)] += 1
        return
    if old.is_verified:
        kind = ChangeKind.WRONG if new.status == "mismatch" else ChangeKind.BROKEN
    else:
        kind = ChangeKind.FIXED if new.is_verified else ChangeKind.CHANGED
    comparison.outcome_counts[kind] += 1
    comparison.changes.append(StatusChange(kind, old.key, old.status, new.status, new.reason))


def _select_comparable_backends(
    old: BenchmarkResult, new: BenchmarkResult, backends: list[str], comparison: Comparison
) -> list[str]:
    """Return the `backends` whose times are comparable. Record the others in `comparison`, with the cause."""
    backends_by_cause: dict[IncomparableCause | None, list[str]] = {}
    for backend in backends:
        backends_by_cause.setdefault(_find_incomparable_cause(old, new, backend), []).append(backend)
    for cause, affected in backends_by_cause.items():
        if cause is None:
            continue
        comparison.remarks.append(
            IncomparableTimes(old.key, tuple(affected), covers_all_backends=affected == backends, cause=cause)
        )
        comparison.outcome_counts[NoChange.NOT_COMPARABLE] += len(affected)
        comparison.unjudged_counts[cause] += len(affected)
    return backends_by_cause.get(None, [])


def _find_incomparable_cause(
    old: BenchmarkResult, new: BenchmarkResult, backend: str
) -> IncomparableCause | None:
    if old.machine != new.machine:
        return DifferentMachines(old.machine, new.machine)
    for side, result in ((Side.OLD, old), (Side.NEW, new)):
        cell = result.cells_by_backend[backend]
        if cell.noisy:
            return NoisyRun(side)
        is_timed = backend in result.samples and none_to_nan(cell.step_ms) > 0
        if not is_timed or (cell.processes or 0) < 2:
            return TooFewProcesses(side)
    return None


def _compare_times(
    old: BenchmarkResult, new: BenchmarkResult, backends: list[str], comparison: Comparison
) -> None:
    old_ms = summary.estimate_step_times(old.samples, old.baseline or "")
    new_ms = summary.estimate_step_times(new.samples, new.baseline or "")
    for backend in backends:
        ratio = new_ms[backend] / old_ms[backend]
        outcome = _classify_time_ratio(old, new, backend, ratio, comparison.threshold)
        comparison.outcome_counts[outcome] += 1
        if outcome is ChangeKind.INCONCLUSIVE:
            comparison.unjudged_counts[Unjudged.SLOWDOWN_NOT_SIGNIFICANT] += 1
        else:
            comparison.judged_time_count += 1
        if isinstance(outcome, ChangeKind):
            change = TimeChange(
                kind=outcome,
                cell=CellKey(old.key, backend),
                old_ms=old_ms[backend],
                new_ms=new_ms[backend],
                is_workload_edited=old.workload_key != new.workload_key,
            )
            comparison.changes.append(change)


def _classify_time_ratio(
    old: BenchmarkResult, new: BenchmarkResult, backend: str, ratio: float, threshold: float
) -> ChangeKind | NoChange:
    if abs(ratio - 1) <= threshold / 100:
        return NoChange.WITHIN_THRESHOLD
    if _is_significant(old, new, backend, direction=1 if ratio > 1 else -1):
        return ChangeKind.SLOWER if ratio > 1 else ChangeKind.FASTER
    return ChangeKind.INCONCLUSIVE if ratio > MAX_DRIFT_RATIO else NoChange.NOT_SIGNIFICANT


def _is_significant(old: BenchmarkResult, new: BenchmarkResult, backend: str, direction: int) -> bool:
    """Return whether the step time changed significantly in `direction`: 1 is slower, and -1 faster."""
    if statistics.detect_change(old.samples[backend], new.samples[backend]) != direction:
        return False
    baseline = old.baseline
    if baseline not in old.samples or baseline not in new.samples:
        return True
    # A machine's speed drifts between runs. So either the baseline or the ratio to it must have changed too.
    if statistics.detect_change(old.samples[baseline], new.samples[baseline]) == direction:
        return True
    old_ratios = statistics.normalize_samples(old.samples[backend], old.samples[baseline])
    new_ratios = statistics.normalize_samples(new.samples[backend], new.samples[baseline])
    return statistics.detect_change(old_ratios, new_ratios) == direction
