"""Selects the backends that `--quick` runs, from the manifests and from earlier runs of the same file."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from bench.errors import UsageError
from bench.registry import Backend
from bench.storage import parquet
from bench.storage.keys import BenchmarkKey
from bench.storage.records import CellRecord
from bench.storage.runs import list_runs

MAX_HISTORY_RUNS = 100
MEASURED_LEADER_COUNT = 2  # the most backends that are selected for their earlier speedup


def read_history(results_directory: Path) -> list[CellRecord]:
    """Return the cells of the newest readable runs, the newest first."""
    cells = []
    for run_directory in list_runs(results_directory)[:MAX_HISTORY_RUNS]:
        with contextlib.suppress(UsageError):
            cells += parquet.read_cells(run_directory)
    return cells


def select_likely_leaders(
    candidates: Sequence[Backend], key: BenchmarkKey, history: Sequence[CellRecord]
) -> set[str]:
    """Return the names of the candidates that were fastest in `history`, and of untried likely leaders.

    A backend that its manifest does not name as a likely leader must have beaten the baseline.
    """
    speedups = _find_latest_speedups(key, history)
    favoured_names = {backend.name for backend in candidates if key.device in backend.likely_leader}
    measured_names = [
        backend.name
        for backend in candidates
        if backend.name in speedups and (backend.name in favoured_names or speedups[backend.name] > 1)
    ]
    measured_names.sort(key=speedups.__getitem__, reverse=True)
    return {*measured_names[:MEASURED_LEADER_COUNT], *favoured_names.difference(speedups)}


def _find_latest_speedups(key: BenchmarkKey, history: Sequence[CellRecord]) -> dict[str, float]:
    """Return 0 for a backend that was not verified. Cells with `key`'s `--set` and batch size come first."""
    cells = [
        cell
        for cell in history
        if _identify_file(cell.benchmark) == _identify_file(key)
        and not cell.noisy
        and cell.status != "unavailable"
    ]
    cells.sort(
        key=lambda cell: (
            cell.benchmark.workload != key.workload,
            key.batch_size not in (None, cell.benchmark.batch_size),
        )
    )
    speedups: dict[str, float] = {}
    for cell in cells:
        speedups.setdefault(cell.backend, (cell.speedup or 0) if cell.is_verified else 0)
    return speedups


def _identify_file(key: BenchmarkKey) -> tuple[str, ...]:
    """Ignore the batch size, and the values of `--set` that follow a workload's name in brackets."""
    return key.workload.partition("[")[0], key.device, key.precision, key.mode
