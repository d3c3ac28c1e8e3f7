"""Ranks backends across the benchmarks of a run. docs/recommendations.md has the rules."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from bench.analysis.ranking import split_ties
from bench.analysis.recommendations import NoRecommendation, NoRecommendationCause, find_obstacle
from bench.analysis.results import BenchmarkResult, to_speedup
from bench.storage.keys import MachineKey
from bench.storage.records import CellRecord
from bench.timing.intervals import Speedup, compute_geometric_mean

# With any other cause a benchmark has no speedups, and is left out of the means.
UNRELIABLE_CAUSES = (NoRecommendationCause.NOISY, NoRecommendationCause.TOO_FEW_PROCESSES)


@dataclass(frozen=True)
class BackendSummary:
    """One backend's verified cells."""

    backend: str
    verified_count: int
    timed_count: int  # of those with a speedup
    speedup: Speedup | None  # the geometric mean
    worst_speedup: float | None
    is_noisy: bool
    cold_start_s: float | None  # the median
    peak_memory_mb: float | None  # the maximum, as is the next
    peak_device_memory_mb: float | None
    workarounds: tuple[str, ...]


@dataclass(frozen=True)
class Overview:
    """Benchmarks that have the same machine, device, precision and mode."""

    results: list[BenchmarkResult]
    timed_count: int  # of the `results` that have speedups
    summaries: list[BackendSummary]  # by descending `timed_count`, and then by descending speedup
    leaders: list[str]  # the fastest of those that are timed on all, and its ties
    uncertain_backends: list[str]  # see `split_ties`
    obstacle: NoRecommendation | None  # if there is one, there are no leaders

    @property
    def machine(self) -> MachineKey:
        return self.results[0].machine


def build_overviews(run: Iterable[BenchmarkResult]) -> list[Overview]:
    groups: dict[object, list[BenchmarkResult]] = defaultdict(list)
    for result in run:
        groups[result.machine, result.key.device, result.key.precision, result.key.mode].append(result)
    return [_build_overview(results) for results in groups.values()]


def _build_overview(results: list[BenchmarkResult]) -> Overview:
    cells_by_backend: dict[str, list[CellRecord]] = defaultdict(list)
    for result in results:
        for cell in result.cells:
            cells_by_backend[cell.backend].append(cell)
    summaries = sorted(map(_summarize_cells, cells_by_backend.values()), key=_get_rank_key)
    timed_results = [result for result in results if any(map(_is_timed, result.cells))]
    obstacles = filter(None, map(find_obstacle, results))
    obstacle = next(
        (each for each in obstacles if each.cause in UNRELIABLE_CAUSES or not timed_results), None
    )
    candidates = [summary.backend for summary in summaries if summary.timed_count == len(timed_results)]
    if obstacle or not timed_results or not candidates:
        return Overview(results, len(timed_results), summaries, [], [], obstacle)
    fastest, *others = candidates

    def is_tied(other: str) -> bool:
        return compute_geometric_mean([result.get_speedup(fastest, other) for result in timed_results]).is_tie

    tied, uncertain = split_ties(others, is_tied)
    return Overview(results, len(timed_results), summaries, [fastest, *tied], uncertain, None)


def _is_timed(cell: CellRecord) -> bool:
    return cell.is_verified and not math.isnan(to_speedup(cell).estimate)


def _summarize_cells(cells: list[CellRecord]) -> BackendSummary:
    verified = [cell for cell in cells if cell.is_verified]
    speedups = [to_speedup(cell) for cell in verified if _is_timed(cell)]
    cold_starts_s = [cell.cold_start_s for cell in verified if cell.cold_start_s is not None]
    return BackendSummary(
        backend=cells[0].backend,
        verified_count=len(verified),
        timed_count=len(speedups),
        speedup=compute_geometric_mean(speedups) if speedups else None,
        worst_speedup=min((speedup.estimate for speedup in speedups), default=None),
        is_noisy=any(cell.noisy for cell in verified),
        cold_start_s=statistics.median(cold_starts_s) if cold_starts_s else None,
        peak_memory_mb=max(filter(None, (cell.peak_memory_mb for cell in verified)), default=None),
        peak_device_memory_mb=max(
            filter(None, (cell.peak_device_memory_mb for cell in verified)), default=None
        ),
        workarounds=tuple(sorted({workaround for cell in verified for workaround in cell.workarounds})),
    )


def _get_rank_key(summary: BackendSummary) -> tuple[float, ...]:
    """A mean over fewer benchmarks could omit exactly those on which the backend is slow."""
    return -summary.timed_count, -summary.speedup.estimate if summary.speedup else 0, -summary.verified_count
