"""The Inspect page: the faults, operators and properties of one cell, or of two side by side."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bench.analysis.chart_data import compute_check_errors
from bench.analysis.profiles import read_operator_shares
from bench.analysis.results import BenchmarkResult
from bench.reporting.cell_text import (
    describe_step,
    format_flags,
    format_interval,
    format_machine,
    format_speedup,
    list_cell_notes,
)
from bench.reporting.formatting import (
    EMPTY_ENTRY,
    format_accuracy,
    format_integer,
    format_interval_bounds,
    format_loss,
    format_mapping,
    format_number,
    format_relative_error,
    format_seconds,
    join_words,
)
from bench.storage.records import CellRecord
from bench.storage.run_files import list_cell_files
from dashboard.blocks import Block, Heading, Highlights, Table, Text
from dashboard.downloads import Download
from dashboard.matrix import format_status
from dashboard.views.faults import build_explanation

MAX_OPERATORS = 12


@dataclass(frozen=True)
class InspectedCell:
    result: BenchmarkResult
    cell: CellRecord

    def list_files(self) -> dict[str, Path]:
        return list_cell_files(self.result.run_directory, self.cell)


def build_summary(inspected_cells: list[InspectedCell]) -> Iterator[Block]:
    first, last = inspected_cells[0], inspected_cells[-1]
    yield Text(f"{first.cell.backend} for {first.result.key.title}", "lead")
    if first != last:
        yield from _build_comparison(first, last)
    for inspected in inspected_cells:
        result, cell = inspected.result, inspected.cell
        if not cell.is_verified:
            errors = compute_check_errors(result) if cell.status == "mismatch" else None
            yield from build_explanation(result, cell, errors)


def build_operator_table(
    inspected_cells: list[InspectedCell], files: list[dict[str, Path]]
) -> Iterator[Block]:
    """Rank each cell's operators separately, since frameworks name and fuse them differently."""
    if all(inspected.cell.step_ms is None for inspected in inspected_cells):
        return
    yield Heading(
        "Where a step's time goes", "From a separate, profiled run. A profiler adds time between operators."
    )
    columns: dict[str, pd.Series] = {}
    frames = []
    for header, inspected, cell_files in zip(
        _list_headers(inspected_cells), inspected_cells, files, strict=True
    ):
        shares = read_operator_shares(cell_files)
        if shares is None:
            yield Text(f"{header} has no table of operators here. bench run --profile adds one.")
            continue
        top_shares = shares.head(MAX_OPERATORS)
        if len(shares) > MAX_OPERATORS:
            others = {
                "operator": [f"({len(shares) - MAX_OPERATORS} others)"],
                "share": [1 - top_shares.share.sum()],
            }
            top_shares = pd.concat([top_shares, pd.DataFrame(others)], ignore_index=True)
        columns |= {header: top_shares.operator, f"share of {header}": top_shares.share.map("{:.1%}".format)}
        key = dataclasses.asdict(inspected.result.key)
        frames.append(
            shares.assign(backend=inspected.cell.backend, run=inspected.result.run_directory.name, **key)
        )
    if frames:
        download = Download("operators", pd.concat(frames), inspected_cells[0].result)
        entries = pd.DataFrame(columns).fillna("")
        entries.insert(0, "", entries.index + 1)
        yield Table(entries, download, numeric_columns=list(columns)[1::2])


def _list_headers(inspected_cells: list[InspectedCell]) -> list[str]:
    headers = [inspected.cell.backend for inspected in inspected_cells]
    if len(set(headers)) < len(headers):
        headers[-1] += " (second)"
    return headers


def build_properties(inspected_cells: list[InspectedCell]) -> Iterator[Block]:
    """Build a column for each of one or two `inspected_cells`, and mark the rows in which they differ."""
    columns = [_format_properties(inspected) for inspected in inspected_cells]
    names = [name for name in columns[0] if any(column[name] for column in columns)]
    rows = []
    highlights: Highlights = {}
    for row_index, name in enumerate(names):
        values = [column[name] or EMPTY_ENTRY for column in columns]
        rows.append([name, *values])
        if values[0] != values[-1]:
            highlights[row_index, 1] = highlights[row_index, 2] = "marked"
    entries = pd.DataFrame(rows, columns=["", *_list_headers(inspected_cells)])
    csv_data = entries.replace({"": {"benchmark": "race"}})  # the row's public key
    yield Heading("Properties")
    yield Table(entries, Download("cell", csv_data, inspected_cells[0].result), highlights=highlights)


def _build_comparison(first: InspectedCell, second: InspectedCell) -> Iterator[Block]:
    is_same_run = first.result.run_directory == second.result.run_directory
    is_same_benchmark = is_same_run and first.result.key == second.result.key
    if is_same_benchmark and all(each.cell.is_verified and each.cell.speedup for each in (first, second)):
        backend, other = first.cell.backend, second.cell.backend
        speedup = first.result.get_speedup(backend, other)
        sentence = f"{backend} steps {format_number(speedup.estimate)} times as fast as {other}"
        if not math.isnan(speedup.low):
            sentence += f" (95% interval {format_interval_bounds(speedup.low, speedup.high)})"
        if first.cell.noisy or second.cell.noisy:
            sentence += ", but the machine was busy"
        yield Text(f"{sentence}.")
    elif first.result.machine != second.result.machine:
        yield Text("These are not known to have run on the same hardware, so their times are not comparable.")


def _format_properties(inspected: InspectedCell) -> dict[str, str]:
    cell = inspected.cell
    speedup = format_speedup(cell)
    if interval := format_interval(cell):
        speedup += f" ({interval})"
    program = "" if cell.program is None else f"{cell.program}, {format_integer(cell.program_bytes)} bytes"
    return {
        "run": inspected.result.run_directory.name,
        "benchmark": inspected.result.key.title,
        "hardware": format_machine(cell.machine),
        "processor": cell.cpu_id or "",
        "status": format_status(cell),
        "notes": " ".join(map(str, list_cell_notes(cell))),
        "ms per step": format_number(cell.step_ms),
        "speedup": speedup,
        "toolchain": format_seconds(cell.toolchain_s),
        "compile": format_seconds(cell.compile_s),
        "cold start, their sum": format_seconds(cell.cold_start_s),
        "warm start": format_seconds(cell.warm_start_s),
        "peak memory, MiB": format_integer(cell.peak_memory_mb),
        "on the device, MiB": format_integer(cell.peak_device_memory_mb),
        "largest error": format_relative_error(cell.update_error),
        "test loss": format_loss(cell.test_loss),
        "accuracy": format_accuracy(cell.accuracy),
        "a step has": join_words(describe_step(cell)),
        "variant": cell.tuned or "",
        "enabled passes": ", ".join(cell.passes or ()),
        "graphs": format_integer(cell.graphs),
        "steps per call": format_integer(cell.steps_per_call),
        "processes": format_integer(cell.processes),
        "saved program": program,
        "versions": format_mapping(cell.versions),
        "flags": format_flags(cell),
        "system": cell.os or "",
        "workload hash": cell.workload_hash or "",
    }
