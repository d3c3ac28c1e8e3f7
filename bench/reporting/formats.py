"""Results as JSON, CSV and Markdown. A run's text never becomes a formula or markup."""

import dataclasses
import json
import re
from collections.abc import Iterable, Sequence

import pandas as pd

from bench.analysis.overview import Overview, build_overviews
from bench.analysis.recommendations import Option, Recommendation, Start, recommend_backend
from bench.analysis.results import BenchmarkResult
from bench.reporting.cell_text import format_hardware, list_cell_notes
from bench.reporting.formatting import strip_control_characters
from bench.reporting.overview import (
    build_overview_frame,
    build_overview_table,
    format_overall_winner,
    format_overview_legend,
    format_overview_title,
)
from bench.reporting.ranking import LABEL_COLUMN_COUNT, build_ranking_table
from bench.reporting.recommendations import format_recommendation, format_summary

FORMULA_START = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")
MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#@!]|:(?=//)|(?<=www)\.")
CSV_OPTION_FIELDS = ("total_s", "saved_s", "overtakes_after")


def encode_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV in which a spreadsheet evaluates no field."""
    text_columns = table.columns.difference(table.select_dtypes("number").columns)
    escaped = table.assign(**{name: table[name].map(_escape_formula) for name in text_columns})
    # With this line terminator, a field that contains either of its characters is quoted.
    return escaped.rename(columns=_escape_formula).to_csv(index=False, lineterminator="\r\n")


def _escape_formula(value: object) -> object:
    return FORMULA_START.sub("'", value) if isinstance(value, str) else value


def format_csv(results: list[BenchmarkResult], steps: int) -> str:
    return encode_csv(pd.concat(_build_csv_rows(result, steps) for result in results))


def _build_csv_rows(result: BenchmarkResult, steps: int) -> pd.DataFrame:
    rows = result.ranked_frame.assign(steps=steps)
    for start in Start:
        recommendation = recommend_backend(result, steps, start)
        options = recommendation.options if isinstance(recommendation, Recommendation) else []
        for field in CSV_OPTION_FIELDS:
            by_backend = {option.backend: getattr(option, field) for option in options}
            values = [by_backend.get(backend) for backend in rows.backend]
            rows[f"{start}_{field}"] = pd.Series(values, index=rows.index, dtype=object)
    return rows


def format_json(results: list[BenchmarkResult], steps: int) -> str:
    document = {
        "run": results[0].run_directory.name,
        "steps": steps,
        "races": [_encode_benchmark(result, steps) for result in results],
        "overview": [_encode_overview(overview) for overview in build_overviews(results)],
    }
    return json.dumps(document, indent=2) + "\n"


def _encode_overview(overview: Overview) -> dict[str, object]:
    return {
        "sentence": format_overall_winner(overview),
        "backends": _encode_rows(build_overview_frame(overview)),
    }


def _encode_rows(frame: pd.DataFrame) -> object:
    return json.loads(frame.to_json(orient="records", double_precision=15))


def _encode_benchmark(result: BenchmarkResult, steps: int) -> dict[str, object]:
    return {
        **dataclasses.asdict(result.key),
        "advice": {start.value: _encode_recommendation(result, steps, start) for start in Start},
        "cells": _encode_rows(result.ranked_frame),
    }


def _encode_recommendation(result: BenchmarkResult, steps: int, start: Start) -> dict[str, object]:
    recommendation = recommend_backend(result, steps, start)
    options = recommendation.options if isinstance(recommendation, Recommendation) else []
    tied_options: list[Option] = []
    uncertain_options: Sequence[Option] = []
    if isinstance(recommendation, Recommendation):
        tied_options, uncertain_options = recommendation.tied_options, recommendation.uncertain_options
    return {
        "sentence": format_recommendation(recommendation),
        "quickest": options[0].backend if options else None,
        "too_close_to_call": [option.backend for option in tied_options],
        "uncertain": [option.backend for option in uncertain_options],
        "options": [dataclasses.asdict(option) for option in options],
    }


def format_markdown(results: list[BenchmarkResult], steps: int) -> str:
    blocks = [block for result in results for block in _list_markdown_blocks(result, steps)]
    blocks += [block for overview in build_overviews(results) for block in _list_overview_blocks(overview)]
    return "\n\n".join(blocks) + "\n"


def _list_overview_blocks(overview: Overview) -> list[str]:
    table = build_overview_table(overview)
    title = f"{format_overview_title(overview)} ({format_hardware(overview.machine)})"
    return [
        f"## {escape_markdown(title)}",
        escape_markdown(format_overall_winner(overview)),
        format_markdown_table(list(table.columns), table.to_numpy(), label_count=1),
        escape_markdown(format_overview_legend(overview)),
    ]


def _list_markdown_blocks(result: BenchmarkResult, steps: int) -> list[str]:
    title = escape_markdown(result.key.title)
    hardware = escape_markdown(format_hardware(result.machine))
    blocks = [f"## {title} ({hardware})"]
    blocks += [escape_markdown(line) for line in format_summary(result, steps)]
    table = build_ranking_table(result.cells)
    blocks.append(format_markdown_table(list(table.columns), table.to_numpy(), LABEL_COLUMN_COUNT))
    notes = [f"{cell.backend} {note}" for cell in result.cells for note in list_cell_notes(cell)]
    if notes:
        blocks.append(format_markdown_list(notes))
    return blocks


def format_markdown_list(items: Iterable[str]) -> str:
    return "\n".join(f"- {escape_markdown(item)}" for item in items)


def format_markdown_table(headers: Sequence[str], rows: Iterable[Iterable[str]], label_count: int) -> str:
    """Right-align the columns after the first `label_count`."""
    alignments = ["---" if index < label_count else "--:" for index in range(len(headers))]
    lines = [_format_markdown_row(headers), f"|{'|'.join(alignments)}|"]
    lines += [_format_markdown_row(row) for row in rows]
    return "\n".join(lines)


def _format_markdown_row(entries: Iterable[str]) -> str:
    return f"| {' | '.join(map(escape_markdown, entries))} |"


def escape_markdown(text: str) -> str:
    return MARKDOWN_SYNTAX.sub(r"\\\g<0>", strip_control_characters(text))


FORMATTERS = {"json": format_json, "csv": format_csv, "markdown": format_markdown}
