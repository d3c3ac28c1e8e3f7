"""A benchmark's ranking as text: its table, its leaders and its ties."""

from collections.abc import Sequence

import pandas as pd

from bench.analysis.ranking import summarize_ranking
from bench.config import LOSER_PROCESS_COUNT, SPEEDUP_MARGIN
from bench.reporting.cell_text import format_interval, format_speedup
from bench.reporting.formatting import (
    EMPTY_ENTRY,
    format_accuracy,
    format_count,
    format_loss,
    format_number,
    format_relative_error,
    format_seconds,
    join_words,
    shorten_list,
)
from bench.storage.records import CellRecord

MAX_NAMED_BACKENDS = 4  # in one sentence
LABEL_COLUMN_COUNT = 2  # backend and status; the other columns hold numbers


def build_ranking_table(cells: Sequence[CellRecord]) -> pd.DataFrame:
    """Return a row of text for each of `cells`."""
    has_accuracy = any(cell.accuracy is not None for cell in cells)
    has_test_loss = any(cell.test_loss is not None for cell in cells)
    rows = []
    for cell in cells:
        row = {
            "backend": cell.backend,
            "status": cell.status,
            "ms/step": format_number(cell.step_ms),
            "speedup": format_speedup(cell),
            "95% interval": format_interval(cell),
            "toolchain": format_seconds(cell.toolchain_s),
            "compile": format_seconds(cell.compile_s),
            "cold start": format_seconds(cell.cold_start_s),
            "error": format_relative_error(cell.update_error),
        }
        if has_test_loss:
            row["test loss"] = format_loss(cell.test_loss)
        if has_accuracy:
            row["acc."] = format_accuracy(cell.accuracy)
        rows.append({header: text or EMPTY_ENTRY for header, text in row.items()})
    return pd.DataFrame(rows)


def format_ranking_summary(cells: Sequence[CellRecord]) -> list[str]:
    """Return sentences on the fastest backend, the ties, and the intervals that are too wide."""
    summary = summarize_ranking(cells)
    if summary is None:
        return []
    if summary.is_noisy:
        return ["No winner: the machine was busy."]
    label = "Tied for fastest" if len(summary.leaders) > 1 else "Fastest"
    sentences = [f"{label}: {', '.join(summary.leaders)}."]
    sentences += format_uncertain_backends(summary.uncertain_backends)
    if summary.tied_with_baseline:
        sentences.append(f"Tied with {summary.baseline}: {', '.join(summary.tied_with_baseline)}.")
    if summary.stopped_count:
        losers = format_count(summary.stopped_count, "clearly slower backend")
        sentences.append(f"Timing stopped after {LOSER_PROCESS_COUNT} processes for {losers}.")
    if summary.wide_interval_count:
        is_plural = summary.wide_interval_count > 1
        subject = f"{summary.wide_interval_count} intervals are" if is_plural else "1 interval is"
        pronoun = "them" if is_plural else "it"
        sentences.append(f"{subject} wider than ±{SPEEDUP_MARGIN:.0%}. --budget SECONDS narrows {pronoun}.")
    return sentences


def format_uncertain_backends(backends: Sequence[str]) -> list[str]:
    """Return a sentence on the second list of `split_ties`, unless that is empty."""
    names = join_words(shorten_list(backends, MAX_NAMED_BACKENDS))
    return [f"Further behind, but too uncertain to rule out: {names}."] if backends else []
