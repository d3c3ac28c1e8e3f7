"""What changed between two consecutive runs of a cell, as text."""

from bench.analysis.history import HistoryChange
from bench.reporting.comparison import format_version_change


def format_history_change(change: HistoryChange) -> str:
    """Return an empty string if nothing changed."""
    parts = [format_version_change(version) for version in change.versions]
    if change.is_workload_edited:
        parts.append("the workload file")
    if change.statuses:
        old_status, new_status = change.statuses
        parts.append(f"{old_status} → {new_status}")
    return ", ".join(parts)
