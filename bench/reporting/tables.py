"""A benchmark's results and a run's overview, as the terminal shows them."""

import shutil
import sys
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from bench.analysis.overview import Overview
from bench.analysis.results import BenchmarkResult
from bench.config import CRASH_STATUSES, LOG_FILE
from bench.reporting.cell_text import format_hardware, list_cell_notes
from bench.reporting.overview import (
    build_overview_table,
    format_overall_winner,
    format_overview_legend,
    format_overview_title,
)
from bench.reporting.ranking import LABEL_COLUMN_COUNT, build_ranking_table, format_ranking_summary
from bench.reporting.recommendations import format_summary
from bench.reporting.terminal import UNWRAPPED_WIDTH, render_text
from bench.storage.records import CellRecord

STATUS_STYLES = {"verified": "green", "unsupported": "yellow", "unavailable": "yellow"}
FAULT_STYLE = "bold red"
# What a narrow terminal omits. The cold start is the sum of its parts, and the status summarizes the error.
START_PARTS = ["toolchain", "compile"]
RANKING_OMISSIONS = [START_PARTS, [*START_PARTS, "error"], [*START_PARTS, "test loss"]]
OVERVIEW_OMISSIONS = [["95% interval"]]


def render_benchmark(result: BenchmarkResult, steps: int) -> RenderableType:
    """Render the ranking, each cell's notes, and the recommendation for a job of `steps` steps."""
    title = render_text(result.key.title, "bold")
    hardware = render_text(f" ({format_hardware(result.machine)})", "not bold")
    recommendation, *details = format_summary(result, steps)
    return Group(
        "",
        title + hardware,
        _render_ranking(result.cells),
        *map(render_text, format_ranking_summary(result.cells)),
        *_render_footnotes(result),
        "",
        render_text(recommendation, "bold"),
        *map(render_text, details),
        "",
    )


def _render_ranking(cells: list[CellRecord]) -> Table:
    ranking = build_ranking_table(cells)
    ranking["backend"] = [cell.backend + ("*" if list_cell_notes(cell) else "") for cell in cells]
    return _render_table(ranking, LABEL_COLUMN_COUNT, RANKING_OMISSIONS)


def render_overview(overview: Overview) -> RenderableType:
    title = render_text(format_overview_title(overview), "bold")
    hardware = render_text(f" ({format_hardware(overview.machine)})", "not bold")
    return Group(
        title + hardware,
        _render_table(build_overview_table(overview), 1, OVERVIEW_OMISSIONS),
        render_text(format_overview_legend(overview), "dim"),
        render_text(format_overall_winner(overview), "bold"),
        "",
    )


def _render_table(entries: pd.DataFrame, label_count: int, omissions: Sequence[list[str]]) -> Table:
    max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else UNWRAPPED_WIDTH
    entries = _fit_columns(entries, omissions, max_width)
    right_padding = 1 if _measure_width(entries, gap=2) <= max_width else 0
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, right_padding, 0, 0), pad_edge=False)
    for index, header in enumerate(entries.columns):
        table.add_column(header, justify="left" if index < label_count else "right", overflow="fold")
    for row in entries.to_dict("records"):
        styles = {"status": STATUS_STYLES.get(row.get("status", ""), FAULT_STYLE)}
        table.add_row(*(render_text(text, styles.get(str(header), "")) for header, text in row.items()))
    return table


def _fit_columns(entries: pd.DataFrame, omissions: Sequence[list[str]], max_width: int) -> pd.DataFrame:
    """Wrap the headers, and then try each of `omissions`, until the table fits."""
    for omitted_columns in [[], *omissions]:
        remaining = entries.drop(columns=omitted_columns, errors="ignore")
        wrapped = remaining.rename(columns=lambda header: header.replace(" ", "\n"))
        for candidate in (remaining, wrapped):
            if _measure_width(candidate, gap=1) <= max_width:
                return candidate
    return wrapped


def _measure_width(ranking: pd.DataFrame, gap: int) -> int:
    widths = [max(map(len, [*header.splitlines(), *ranking[header]])) for header in ranking.columns]
    return sum(widths) + gap * (len(widths) - 1)


def _render_footnotes(result: BenchmarkResult) -> list[Text]:
    """Render each distinct note once, after the backends that have it."""
    backends_by_note = defaultdict(list)
    for cell in result.cells:
        notes = [str(note) for note in list_cell_notes(cell)]
        log_file = result.run_directory / cell.directory / LOG_FILE
        if cell.status in CRASH_STATUSES and notes and log_file.exists():
            notes[0] += f" (log: {log_file})"
        for note in notes:
            backends_by_note[note].append(cell.backend)
    return [
        render_text(f"* {', '.join(backends)} ", "dim") + render_text(note, "not dim")
        for note, backends in backends_by_note.items()
    ]
