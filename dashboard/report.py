"""`bench report`: a run as one HTML file, with charts as SVG. It has no script, and fetches nothing."""

import string
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path

import pandas as pd
import vl_convert

from bench.analysis import chart_data
from bench.analysis.overview import build_overviews
from bench.analysis.recommendations import Start, recommend_backend
from bench.analysis.results import BenchmarkResult, concat_frames
from bench.analysis.sweeps import find_sweeps
from bench.errors import UsageError
from bench.reporting.cell_text import format_flags, format_machine, format_status_counts
from bench.reporting.formatting import format_mapping
from bench.reporting.recommendations import format_recommendation
from dashboard.blocks import STYLESHEET, Block, Chart, Heading, Row, Table, Text
from dashboard.charts.styles import TEXT_COLOR
from dashboard.views import correctness, decide, faults, overview, speed, sweeps

TEMPLATE_FILE = Path(__file__).with_name("report.html")
SIGNATURE = b'<meta name="generator" content="stepbench">'
MAX_SIGNATURE_BYTES = 500  # the signature is within this prefix of a report
TEXT_CONFIG = {
    "labelColor": TEXT_COLOR,
    "titleColor": TEXT_COLOR,
    "labelFontSize": 11,
    "titleFontSize": 12,
    "titleFontWeight": "normal",
}
CHART_PROPERTIES = {
    "width": 540,
    "autosize": {"type": "fit", "contains": "padding"},
    "config": {
        "background": None,
        "view": {"stroke": None},
        "axis": TEXT_CONFIG | {"gridColor": "#88888830", "domain": False, "tickColor": "#88888830"},
        "legend": TEXT_CONFIG,
    },
}


def write_report(run: list[BenchmarkResult], steps: int, output_file: Path) -> None:
    """Raise `UsageError` if `output_file` cannot be written, or has content other than an earlier report."""
    try:
        if _has_other_content(output_file):
            raise UsageError(
                f"{output_file} is not a stepbench report, and was left as it is. Choose another name."
            )
        output_file.write_text(_render_document(run, steps), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {output_file}: {error.strerror}.") from error


def _has_other_content(file: Path) -> bool:
    if not file.is_file() or file.stat().st_size == 0:
        return False
    with file.open("rb") as stream:
        return SIGNATURE not in stream.read(MAX_SIGNATURE_BYTES)


def _render_document(run: list[BenchmarkResult], steps: int) -> str:
    sections = {"Overview": _build_summary(run, steps)}
    sections |= {result.key.title: _build_benchmark(result, run, steps) for result in run}
    sections["Notes and hardware"] = _build_appendix(run)
    return string.Template(TEMPLATE_FILE.read_text(encoding="utf-8")).substitute(
        run=escape(run[0].run_directory.name),
        status_counts=escape(format_status_counts(concat_frames(run))),
        style=STYLESHEET,
        sections="\n".join(
            f"<h2>{escape(title)}</h2>\n{_render_blocks(blocks)}" for title, blocks in sections.items()
        ),
    )


def _build_summary(run: list[BenchmarkResult], steps: int) -> Iterator[Block]:
    for run_overview in build_overviews(run):
        yield from overview.build_winner(run_overview)
        yield from overview.build_tables(run_overview, steps, Start.COLD)


def _build_benchmark(result: BenchmarkResult, run: list[BenchmarkResult], steps: int) -> Iterator[Block]:
    recommendation = recommend_backend(result, steps, Start.COLD)
    yield from decide.build_recommendation(result, recommendation)
    yield Text(format_recommendation(recommend_backend(result, steps, Start.WARM)))
    yield from decide.build_costs(result, recommendation)
    yield from speed.build_charts(result)
    yield from speed.build_shapes(result)
    errors = chart_data.compute_check_errors(result)
    yield from correctness.build_overview(result, errors)
    for cell in result.cells:
        if cell.status == "mismatch":
            yield from faults.build_explanation(result, cell, errors)
    for sweep in find_sweeps(result, run):
        if result is list(sweep.results.values())[-1]:
            yield from sweeps.build_sweeps(result, [sweep])


def _build_appendix(run: list[BenchmarkResult]) -> Iterator[Block]:
    yield from correctness.build_notes(run)
    cells = [cell for result in run for cell in result.cells]
    machines = [
        (format_machine(cell.machine), cell.os, format_flags(cell)) for cell in cells if cell.machine.is_known
    ]
    yield Heading("Hardware")
    yield Table(pd.DataFrame(machines, columns=["machine", "system", "settings"]).drop_duplicates())
    versions = {(cell.framework, format_mapping(cell.versions)) for cell in cells if cell.versions}
    yield Heading("Versions")
    yield Table(pd.DataFrame(sorted(versions), columns=["framework", "versions"]))


def _render_blocks(blocks: Iterable[Block]) -> str:
    return "\n".join(map(_render_block, blocks))


def _render_block(block: Block) -> str:
    match block:
        case Row(columns):
            content = "".join(f"<div>{_render_blocks(column)}</div>" for column in columns)
            return f'<div class="row">{content}</div>'
        case Chart(chart):
            spec = chart.to_dict(validate=False) | CHART_PROPERTIES
            return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
        case _:
            return block.to_html(None)
