"""The Speed page: speedups, step times, startup times, memory and shapes."""

from collections.abc import Iterator

import pandas as pd

from bench.analysis.chart_data import compute_distributions
from bench.analysis.ranking import select_timed, summarize_ranking
from bench.analysis.results import BenchmarkResult
from bench.reporting.formatting import EMPTY_ENTRY, format_seconds
from bench.reporting.ranking import LABEL_COLUMN_COUNT, build_ranking_table, format_ranking_summary
from bench.reporting.recommendations import TIE_MARK
from dashboard.blocks import Block, Chart, Heading, Row, Table, Text, link_benchmark
from dashboard.charts import speed as charts
from dashboard.downloads import Download

CSV_COLUMNS = [
    *("backend", "status", "step_ms", "speedup", "speedup_low", "speedup_high", "baseline", "noisy"),
    *("compile_s", "toolchain_s", "warm_start_s", "peak_memory_mb", "peak_device_memory_mb", "processes"),
    *("update_error", "test_loss", "accuracy"),
]
MEMORY_LOCATIONS = {"peak_device_memory_mb": "on the device", "peak_memory_mb": "on the host"}


def build_charts(result: BenchmarkResult) -> Iterator[Block]:
    cells = select_timed(result.frame)
    if cells.empty:
        yield Text(f"No backend of {result.key.title} is verified and timed against the baseline.")
        return
    speedup_heading = Heading("Speedup", "Verified backends only. The line on each bar is its 95% interval.")
    yield Row([[speedup_heading, Chart(charts.plot_speedups(cells))], _build_step_times(result)])
    if sentences := format_ranking_summary(result.cells):
        yield Text(" ".join(sentences))
    startup_heading = Heading("Cold start against step time", "Lower left is better.")
    startup_chart = charts.plot_startup_against_step(_add_cold_starts(cells, result))
    yield Row([[startup_heading, Chart(startup_chart)], _build_memory(cells)])


def _build_step_times(result: BenchmarkResult) -> list[Block]:
    heading = Heading("Step times", "The estimate, over the timed blocks: their middle half, and 5% to 95%.")
    distributions = compute_distributions(result)
    if distributions.empty:
        return [heading, Text("This run stored no samples.")]
    return [heading, Chart(charts.plot_distributions(distributions))]


def _build_memory(cells: pd.DataFrame) -> list[Block]:
    blocks: list[Block] = [Heading("Memory", "Up to the end of warm-up, with the framework itself.")]
    for column, location in MEMORY_LOCATIONS.items():
        if cells[column].notna().any():
            blocks.append(Chart(charts.plot_memory(cells, column, location)))
    return blocks


def build_shapes(result: BenchmarkResult) -> Iterator[Block]:
    cell = result.first_cell
    if not cell.shapes:
        return
    scope = (
        f" These are the most frequent of {cell.shape_count}." if cell.shape_count != len(cell.shapes) else ""
    )
    yield Heading("Shapes", f"Of a batch's tensors. A step's time is the mean over this mix.{scope}")
    data = pd.DataFrame(cell.shapes.items(), columns=["shape", "share"])
    entries = data.assign(share=data.share.map("{:.1%}".format))[["share", "shape"]]
    yield Table(entries, Download("shapes", data, result))


def build_table(result: BenchmarkResult) -> Iterator[Block]:
    entries = build_ranking_table(result.cells)
    data = build_speed_frame(result)
    links = [
        link_benchmark(backend + (TIE_MARK if is_tied else ""), "inspect", result, backend=backend)
        for backend, is_tied in zip(data.backend, data.tied, strict=True)
    ]
    entries["backend"] = pd.Series(links, dtype=object)
    warm_starts = [format_seconds(cell.warm_start_s) or EMPTY_ENTRY for cell in result.cells]
    entries.insert(list(entries.columns).index("cold start") + 1, "warm start", warm_starts)
    yield Heading(
        "Figures",
        "≈ is tied with the fastest. Error: the largest that counted in verification, as a fraction of the "
        "update. A backend's link leads to its profile and its graphs.",
    )
    yield Table(entries, Download("speed", data, result), list(entries.columns[LABEL_COLUMN_COUNT:]))


def build_speed_frame(result: BenchmarkResult) -> pd.DataFrame:
    summary = summarize_ranking(result.cells)
    frame = result.ranked_frame
    is_tied = frame.backend.isin(summary.leaders[1:] if summary else [])
    return _add_cold_starts(frame[CSV_COLUMNS], result).assign(tied=is_tied)


def _add_cold_starts(frame: pd.DataFrame, result: BenchmarkResult) -> pd.DataFrame:
    cold_starts_s = {cell.backend: cell.cold_start_s for cell in result.cells}
    return frame.assign(cold_start_s=frame.backend.map(cold_starts_s).astype(float))
