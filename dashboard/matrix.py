"""Tables with a row for each backend and a column for each benchmark or machine, and the cells' notes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from bench.analysis.ranking import FAULT_STATUSES
from bench.analysis.results import BenchmarkResult
from bench.reporting.cell_text import CellNote, format_cell_status, format_speedup, list_cell_notes
from bench.reporting.formatting import format_number
from bench.storage.keys import BenchmarkKey
from bench.storage.records import CellRecord
from dashboard.blocks import DetailedEntry, Entry, Highlight, Highlights, Table, link_benchmark
from dashboard.downloads import Download

STATUS_SYMBOLS = {"verified": "✓", "unsupported": "–", "unavailable": "–"}
FAULT_SYMBOL = "✗"
MAX_COLUMNS = 5  # beside the backends, in a narrow window
ALL_BENCHMARKS = "every benchmark"
NOTE_PRIORITIES = {
    kind: index for index, kind in enumerate([*FAULT_STATUSES, "unsupported", "noisy", "workaround"])
}
LEGEND = (
    "Speedup of a step over the baseline, status, and time per step. Verified: the timed code matched "
    "a float64 reference. Green: the whole 95% interval is above 1×. ?: the machine was busy."
)


@dataclass(frozen=True)
class Column:
    header: str
    cells: list[CellRecord]
    result: BenchmarkResult | None = None  # if it is that of `cells`, each entry links to its cell


def format_status(cell: CellRecord) -> str:
    return f"{STATUS_SYMBOLS.get(cell.status, FAULT_SYMBOL)}\N{NO-BREAK SPACE}{format_cell_status(cell)}"


def build_matrix(backends: Iterable[str], columns: list[Column], download: Download) -> Table:
    cells_by_column = [{cell.backend: cell for cell in column.cells} for column in columns]
    rows = []
    highlights: Highlights = {}
    for row_index, backend in enumerate(backends):
        row: list[Entry] = [backend]
        for column, cells in zip(columns, cells_by_column, strict=True):
            cell = cells.get(backend)
            if cell and (highlight := _get_highlight(cell)):
                highlights[row_index, len(row)] = highlight
            row.append(_build_entry(cell, column.result) if cell else "")
        rows.append(row)
    entries = pd.DataFrame(rows, columns=["backend", *(column.header for column in columns)])
    return Table(entries, download, highlights=highlights, max_columns=MAX_COLUMNS)


def _build_entry(cell: CellRecord, result: BenchmarkResult | None) -> DetailedEntry:
    speedup = format_speedup(cell) if cell.is_verified else ""
    step_time = "" if cell.step_ms is None else f", {format_number(cell.step_ms)}\N{NO-BREAK SPACE}ms"
    detail = format_status(cell) + step_time
    return DetailedEntry(
        speedup, link_benchmark(detail, "inspect", result, backend=cell.backend) if result else detail
    )


def _get_highlight(cell: CellRecord) -> Highlight | None:
    if cell.status in FAULT_STATUSES:
        return "bad"
    is_faster = cell.speedup_low is not None and cell.speedup_low > 1
    return "good" if cell.is_verified and is_faster and not cell.noisy else None


def group_notes(results: list[BenchmarkResult]) -> pd.DataFrame:
    """Return each note once, with the backends and benchmarks that have it. Faults come first."""
    benchmarks_by_note: dict[tuple[CellNote, str], list[BenchmarkKey]] = defaultdict(list)
    for result in results:
        for cell in result.cells:
            for note in list_cell_notes(cell):
                benchmarks_by_note[note, cell.backend].append(result.key)
    backends_by_note: dict[tuple[CellNote, tuple[BenchmarkKey, ...]], list[str]] = defaultdict(list)
    for (note, backend), keys in benchmarks_by_note.items():
        backends_by_note[note, tuple(dict.fromkeys(keys))].append(backend)
    rows = []
    for (note, benchmarks), backends in backends_by_note.items():
        is_everywhere = len(benchmarks) == len(results) > 1
        scope = ALL_BENCHMARKS if is_everywhere else "; ".join(benchmark.title for benchmark in benchmarks)
        rows.append((note.kind, note.text, ", ".join(backends), scope))
    rows.sort(key=lambda row: (NOTE_PRIORITIES.get(row[0], len(NOTE_PRIORITIES)), row))
    return pd.DataFrame(rows, columns=["kind", "what", "backends", "where"])
