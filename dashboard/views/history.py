"""The History page: two runs compared, one cell over time and versions, and machines side by side.

Each `cells` parameter has the columns that `add_time_and_machine` adds.
"""

import math
from collections.abc import Iterator

import pandas as pd

from bench.analysis.changes import ChangeKind, Comparison, TimeChange
from bench.analysis.history import list_changes, select_latest
from bench.analysis.results import BenchmarkResult
from bench.registry import BACKENDS
from bench.reporting.cell_text import format_machine, format_speedup
from bench.reporting.comparison import CHANGE_HEADERS, format_change_row, format_remarks, format_verdict
from bench.reporting.formatting import format_count, format_number
from bench.reporting.history import format_history_change
from bench.storage.encoding import decode_cell_frame
from bench.storage.keys import MachineKey
from dashboard.blocks import Block, Chart, Heading, Highlight, Row, Table, Text, link_benchmark
from dashboard.charts.history import plot_history
from dashboard.downloads import Download
from dashboard.matrix import Column, build_matrix, format_status

MAX_CHANGES = 20


def build_comparison(comparison: Comparison, new_run: list[BenchmarkResult]) -> Iterator[Block]:
    """Show what `bench compare` prints."""
    yield Text(format_verdict(comparison), "lead")
    if comparison.changes:
        entries = pd.DataFrame(map(format_change_row, comparison.changes), columns=CHANGE_HEADERS)
        highlights = {
            (index, 0): _get_highlight(change.kind) for index, change in enumerate(comparison.changes)
        }
        times = [change if isinstance(change, TimeChange) else None for change in comparison.changes]
        data = entries.assign(
            workload=[change.cell.benchmark.workload for change in comparison.changes],
            old_ms=[change.old_ms if change else math.nan for change in times],
            new_ms=[change.new_ms if change else math.nan for change in times],
            old_run=comparison.old_run_ids[0],
        )
        yield Table(entries, Download("comparison", data, new_run[0], is_of_run=True), highlights=highlights)
    yield from (Text(remark, "caption") for remark in format_remarks(comparison))


def _get_highlight(kind: ChangeKind) -> Highlight:
    if kind.is_regression:
        return "bad"
    return "good" if kind.is_improvement else "marked"


def build_timeline(result: BenchmarkResult, cells: pd.DataFrame, machine: MachineKey) -> Iterator[Block]:
    """Show `cells`, which are those of one backend on `machine`."""
    machine_name = format_machine(machine)
    changes = [format_history_change(change) for change in list_changes(cells)]
    cells = cells.assign(machine=machine_name, changed=changes, previous_run=cells.run.shift())
    caption = f"{format_count(len(cells), 'run')} on {machine_name}. A dashed line marks a change."
    yield Heading(f"{cells.backend.iloc[0]} for {result.key.title}", caption)
    timed_cells = cells[cells.time.notna() & cells.step_ms.notna()]
    if timed_cells.empty:
        yield Text("It was timed in no run that has a date in its id.")
    else:
        step_chart = plot_history(timed_cells, "step_ms", "time per step, ms")
        speedup_chart = plot_history(
            timed_cells, "speedup", f"speedup over {timed_cells.baseline.iloc[-1]}, ×"
        )
        yield Row([[Chart(step_chart, Download("history", cells, result))], [Chart(speedup_chart)]])
    yield Heading("What changed", "The newest first. A run's link compares it with the run before it.")
    yield _build_change_table(result, cells[cells.changed != ""][::-1])


def _build_change_table(result: BenchmarkResult, cells: pd.DataFrame) -> Block:
    if cells.empty:
        return Text("No version, workload file or status has changed.")
    newest = cells.head(MAX_CHANGES)
    entries = pd.DataFrame(
        {
            "run": link_benchmark(
                run, "history", result, run=run, old_run=previous_run, backend=cell.backend
            ),
            "changed": change,
            "status": format_status(cell),
            "ms/step": format_number(cell.step_ms),
            "speedup": format_speedup(cell),
        }
        for run, previous_run, change, cell in zip(
            newest.run, newest.previous_run, newest.changed, decode_cell_frame(newest), strict=True
        )
    )
    return Table(entries, Download("changes", cells, result), numeric_columns=("ms/step", "speedup"))


def build_machine_matrix(result: BenchmarkResult, cells: pd.DataFrame) -> Iterator[Block]:
    """Show each machine's newest of `cells`, which are those of one benchmark."""
    backend_order = {name: index for index, name in enumerate(BACKENDS)}
    latest = select_latest(cells).sort_values("backend", key=lambda names: names.map(backend_order))
    has_several_workload_files = latest.workload_hash.nunique() > 1
    columns = []
    for machine in sorted(latest.machine.unique(), key=format_machine):
        machine_cells = decode_cell_frame(latest[latest.machine == machine])
        header = format_machine(machine)
        if has_several_workload_files:
            header += f", workload file {machine_cells[0].workload_hash}"
        columns.append(Column(header, machine_cells))
    caption = "Each machine's newest result, against its baseline. Columns are not ranked against each other."
    if len(columns) == 1:
        caption += " To add a machine, copy its run directories into the results directory."
    yield Heading("Machines side by side", caption)
    download = Download("machines", latest.assign(machine=latest.machine.map(format_machine)), result)
    yield build_matrix(latest.backend.unique(), columns, download)
