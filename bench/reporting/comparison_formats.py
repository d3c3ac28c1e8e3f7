"""A comparison as JSON and as Markdown. docs/automation.md has the keys."""

import dataclasses
import json
import math

from bench.analysis.changes import Change, Comparison, StatusChange
from bench.reporting.comparison import CHANGE_HEADERS, format_change_row, format_remarks, format_verdict
from bench.reporting.formats import escape_markdown, format_markdown_list, format_markdown_table


def format_json(comparison: Comparison) -> str:
    document = {
        "verdict": comparison.verdict.name.lower(),
        "summary": format_verdict(comparison),
        "threshold_percent": _encode_number(comparison.threshold),
        "old_runs": comparison.old_run_ids,
        "new_runs": comparison.new_run_ids,
        "common_cell_count": comparison.outcome_counts.total(),
        "judged_time_count": comparison.judged_time_count,
        "unjudged_cell_count": comparison.unjudged_counts.total(),
        "changes": [_encode_change(change) for change in comparison.changes],
        "version_changes": [
            {"framework": framework, **dataclasses.asdict(change)}
            for framework, changes in comparison.version_changes.items()
            for change in changes
        ],
        "remarks": format_remarks(comparison),
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def _encode_change(change: Change) -> dict[str, object]:
    statuses = {"old_status": "verified", "new_status": "verified", "reason": ""}
    times: dict[str, float | None] = dict.fromkeys(["old_ms", "new_ms", "ratio"])
    if isinstance(change, StatusChange):
        statuses = {name: getattr(change, name) for name in statuses}
    else:
        times = {name: _encode_number(getattr(change, name)) for name in times}
    return {
        "kind": change.kind.value,
        "is_regression": change.kind.is_regression,
        **dataclasses.asdict(change.cell.benchmark),
        "backend": change.cell.backend,
        **statuses,
        **times,
    }


def _encode_number(value: float) -> float | None:
    return value if math.isfinite(value) else None


def format_markdown(comparison: Comparison) -> str:
    blocks = [f"**{escape_markdown(format_verdict(comparison))}**"]
    if comparison.changes:
        rows = map(format_change_row, comparison.changes)
        blocks.append(format_markdown_table(CHANGE_HEADERS, rows, label_count=len(CHANGE_HEADERS)))
    blocks.append(format_markdown_list(format_remarks(comparison)))
    return "\n\n".join(blocks) + "\n"


FORMATTERS = {"json": format_json, "markdown": format_markdown}
