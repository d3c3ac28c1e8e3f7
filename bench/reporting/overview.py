"""A run's overview as text, which the terminal, the dashboard and the report share."""

import math

import pandas as pd

from bench.analysis.overview import BackendSummary, Overview
from bench.reporting.formatting import (
    EMPTY_ENTRY,
    format_count,
    format_integer,
    format_interval_bounds,
    format_ratio,
    format_seconds,
    join_words,
    shorten_list,
)
from bench.reporting.ranking import MAX_NAMED_BACKENDS, format_uncertain_backends
from bench.reporting.recommendations import TIE_MARK, format_obstacle


def format_overview_title(overview: Overview) -> str:
    key = overview.results[0].key
    activity = "inference" if key.mode == "infer" else "training"
    return f"Overview of {activity} on {key.device} in {key.precision}"


def format_overview_legend(overview: Overview) -> str:
    baseline = overview.results[0].baseline
    return (
        f"Of each backend's verified cells: the geometric mean and the worst of its speedups over "
        f"{baseline}, its median cold start and its peak memory. "
        "One that is verified on fewer benchmarks ranks lower."
    )


def format_overall_winner(overview: Overview) -> str:
    if overview.obstacle:
        return f"No overall winner: {format_obstacle(overview.obstacle)}."
    if not overview.leaders:
        return "No overall winner: no backend is verified and timed on every benchmark."
    scope = f"Over {format_count(overview.timed_count, 'benchmark')}"
    if any(result.omitted_backends for result in overview.results):
        scope += ", of the backends that --quick ran"
    fastest = overview.summaries[0]
    speedup = _format_speedup(fastest)
    if len(overview.leaders) > 1:
        leaders = join_words(shorten_list(overview.leaders, MAX_NAMED_BACKENDS))
        sentence = f"{scope}, {leaders} are tied for the fastest step, the first at {speedup}."
    else:
        sentence = f"{scope}, {fastest.backend} has the fastest step, at {speedup}."
    return " ".join([sentence, *format_uncertain_backends(overview.uncertain_backends)])


def build_overview_table(overview: Overview) -> pd.DataFrame:
    """Return a row of text for each backend."""
    has_device_memory = any(summary.peak_device_memory_mb for summary in overview.summaries)
    rows = []
    for summary in overview.summaries:
        row = {
            "backend": summary.backend + (TIE_MARK if summary.backend in overview.leaders[1:] else ""),
            "speedup": _format_speedup(summary),
            "95% interval": _format_interval(summary, overview),
            "worst": format_ratio(summary.worst_speedup) if summary.worst_speedup else "",
            "verified": f"{summary.verified_count} of {len(overview.results)}",
            "cold start": format_seconds(summary.cold_start_s),
            "memory MiB": format_integer(summary.peak_memory_mb),
            **({"device MiB": format_integer(summary.peak_device_memory_mb)} if has_device_memory else {}),
            "workarounds": str(len(summary.workarounds)) if summary.verified_count else "",
        }
        rows.append({header: text or EMPTY_ENTRY for header, text in row.items()})
    return pd.DataFrame(rows)


def build_overview_frame(overview: Overview) -> pd.DataFrame:
    """Return the table's values, for JSON and CSV."""
    key = overview.results[0].key
    return pd.DataFrame(
        {
            "backend": summary.backend,
            "speedup": summary.speedup and summary.speedup.estimate,
            "speedup_low": summary.speedup and summary.speedup.low,
            "speedup_high": summary.speedup and summary.speedup.high,
            "worst_speedup": summary.worst_speedup,
            "tied": summary.backend in overview.leaders[1:],
            "noisy": summary.is_noisy,
            "verified_count": summary.verified_count,
            "benchmark_count": len(overview.results),
            "cold_start_s": summary.cold_start_s,
            "peak_memory_mb": summary.peak_memory_mb,
            "peak_device_memory_mb": summary.peak_device_memory_mb,
            "workaround_count": len(summary.workarounds),
            "workarounds": "\n".join(summary.workarounds),
            "workloads": "\n".join(dict.fromkeys(result.key.workload for result in overview.results)),
            "device": key.device,
            "precision": key.precision,
            "mode": key.mode,
        }
        for summary in overview.summaries
    )


def _format_speedup(summary: BackendSummary) -> str:
    if summary.speedup is None:
        return ""
    return format_ratio(summary.speedup.estimate, is_noisy=summary.is_noisy)


def _format_interval(summary: BackendSummary, overview: Overview) -> str:
    if summary.speedup is None:
        return ""
    if summary.backend == overview.results[0].baseline:
        return "baseline"
    low, high = summary.speedup.low, summary.speedup.high
    return "" if math.isnan(low + high) else format_interval_bounds(low, high)
