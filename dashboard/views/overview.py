"""The Overview page: the ranking across benchmarks, each benchmark's recommendation, and every cell."""

from collections.abc import Iterator

import pandas as pd

from bench.analysis.overview import Overview
from bench.analysis.recommendations import Start, recommend_backend
from bench.analysis.results import concat_frames
from bench.reporting import overview as overview_text
from bench.reporting.cell_text import format_machine
from bench.reporting.recommendations import DATA_LOADING_NOTE, format_recommendation
from dashboard import matrix
from dashboard.blocks import Block, Heading, Highlights, Row, Table, Text, link_benchmark
from dashboard.downloads import Download
from dashboard.views.faults import build_fault_table


def build_winner(overview: Overview) -> Iterator[Block]:
    yield Text(overview_text.format_overall_winner(overview), "lead")
    title = overview_text.format_overview_title(overview)
    yield Text(f"{title}. Measured on {format_machine(overview.machine)}. {DATA_LOADING_NOTE}", "caption")


def build_tables(overview: Overview, steps: int, start: Start) -> Iterator[Block]:
    results = overview.results
    yield Row(
        [
            _build_ranking(overview),
            [*_build_recommendations(overview, steps, start), *build_fault_table(results)],
        ]
    )
    yield Heading("Workload × backend", matrix.LEGEND)
    columns = [matrix.Column(result.key.title, result.cells, result) for result in results]
    backends = [summary.backend for summary in overview.summaries]
    yield matrix.build_matrix(
        backends, columns, Download("cells", concat_frames(results), results[0], is_of_run=True)
    )


def _build_ranking(overview: Overview) -> list[Block]:
    entries = overview_text.build_overview_table(overview)
    highlights: Highlights = {
        (row_index, column_index): "good"
        for row_index in range(len(overview.leaders))
        for column_index in range(len(entries.columns))
    }
    frame = overview_text.build_overview_frame(overview)
    download = Download("overview", frame, overview.results[0], is_of_run=True)
    return [
        Heading("Backends", overview_text.format_overview_legend(overview)),
        Table(entries, download, numeric_columns=list(entries.columns[1:]), highlights=highlights),
    ]


def _build_recommendations(overview: Overview, steps: int, start: Start) -> Iterator[Block]:
    yield Heading("What to adopt for each benchmark", "Unlike the ranking, this counts the start too.")
    rows = [
        (
            link_benchmark(result.key.title, "decide", result),
            format_recommendation(recommend_backend(result, steps, start)),
        )
        for result in overview.results
    ]
    yield Table(pd.DataFrame(rows, columns=["benchmark", "recommendation"]))
