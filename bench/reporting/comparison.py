"""The output of `bench compare`."""

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table

from bench.analysis.changes import (
    Change,
    ChangeKind,
    Comparison,
    DifferentMachines,
    IncomparableTimes,
    NoChange,
    NoisyRun,
    Outcome,
    Remark,
    SameStatus,
    StatusChange,
    TooFewProcesses,
    Unjudged,
    UnjudgedCause,
    UnmatchedBackends,
    UnmatchedBenchmark,
    Verdict,
    WorkloadChanged,
)
from bench.analysis.versions import VersionChange
from bench.reporting.cell_text import format_machine
from bench.reporting.formatting import format_count, format_number
from bench.reporting.terminal import render_text

CHANGE_HEADERS = ("change", "benchmark", "backend", "detail")
VERDICT_LABELS = {
    Verdict.NO_REGRESSION: "No regression found",
    Verdict.REGRESSION: "Regression",
    Verdict.INCONCLUSIVE: "Inconclusive",
}


def render_comparison(comparison: Comparison) -> RenderableType:
    parts: list[RenderableType] = []
    if comparison.changes:
        parts += [_render_changes(comparison.changes), ""]
    parts += [render_text(remark) for remark in format_remarks(comparison)]
    parts.append(render_text(format_verdict(comparison), "bold"))
    return Group(*parts)


def _render_changes(changes: list[Change]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in CHANGE_HEADERS:
        table.add_column(header, overflow="fold")
    for change in changes:
        kind, *entries = format_change_row(change)
        table.add_row(render_text(kind, _get_style(change.kind)), *map(render_text, entries))
    return table


def _get_style(kind: ChangeKind) -> str:
    if kind.is_regression:
        return "bold red"
    return "green" if kind.is_improvement else "yellow"


def format_change_row(change: Change) -> list[str]:
    return [change.kind.value, change.cell.benchmark.title, change.cell.backend, format_change_detail(change)]


def format_change_detail(change: Change) -> str:
    if isinstance(change, StatusChange):
        reason = f": {change.reason}" if change.reason else ""
        return f"{change.old_status} → {change.new_status}{reason}"
    times = f"{format_number(change.old_ms)} → {format_number(change.new_ms)} ms"
    edit = ", with the workload edited" if change.is_workload_edited else ""
    return f"{times} ({change.ratio - 1:+.0%}){edit}"


def format_version_change(change: VersionChange) -> str:
    old = "none" if change.old is None else change.old
    new = "none" if change.new is None else change.new
    return f"{change.package} {old} → {new}"


def format_remarks(comparison: Comparison) -> list[str]:
    """Return a sentence for each remark, and then those on the package versions."""
    sentences = [_format_remark(remark) for remark in comparison.remarks]
    for framework, changes in comparison.version_changes.items():
        sentences.append(
            f"Versions changed for {framework}: {', '.join(map(format_version_change, changes))}."
        )
    if not comparison.version_changes:
        sentences.append("No version changed.")
    return sentences


def _format_remark(remark: Remark) -> str:
    title = remark.benchmark.title
    match remark:
        case UnmatchedBenchmark():
            return f"Only in the {remark.side} run: {title}."
        case UnmatchedBackends():
            return f"Only in the {remark.side} run: {', '.join(remark.backends)} for {title}."
        case WorkloadChanged():
            return (
                f"For {title}, the workload file changed, or code that it imports: "
                f"workload_hash {remark.old_hash} → {remark.new_hash}."
            )
        case IncomparableTimes():
            subject = title if remark.covers_all_backends else f"{', '.join(remark.backends)} for {title}"
            return f"The times of {subject} are not comparable: {_format_cause(remark.cause)}."


def format_verdict(comparison: Comparison) -> str:
    sentences = [VERDICT_LABELS[comparison.verdict]]
    for cause, count in comparison.unjudged_counts.items():
        sentences.append(f"Could not judge {format_count(count, 'cell')}: {_format_cause(cause)}")
    if comparison.is_inconclusive and not comparison.unjudged_counts:
        sentences.append("No cell is verified in both runs, so no step time was compared")
    outcomes = ", ".join(
        f"{count} {_format_outcome(outcome, comparison.threshold)}"
        for outcome, count in comparison.outcome_counts.most_common()
    )
    sentences.append(f"{format_count(comparison.outcome_counts.total(), 'cell')} in both runs: {outcomes}")
    return " ".join(f"{sentence}." for sentence in sentences)


def _format_cause(cause: UnjudgedCause) -> str:
    match cause:
        case Unjudged.MISSING_FROM_NEW_RUN:
            return "missing from the new run"
        case Unjudged.SLOWDOWN_NOT_SIGNIFICANT:
            return "a large slowdown is not significant, since the processes disagree"
        case DifferentMachines():
            return f"the old ran on {format_machine(cause.old)}, and the new on {format_machine(cause.new)}"
        case NoisyRun():
            return f"the machine was busy in the {cause.side} run"
        case TooFewProcesses():
            return f"the {cause.side} run has samples from fewer than 2 processes"


def _format_outcome(outcome: Outcome, threshold: float) -> str:
    match outcome:
        case NoChange.WITHIN_THRESHOLD:
            return f"within {threshold:g}%"
        case NoChange.NOT_SIGNIFICANT:
            return f"beyond {threshold:g}% but not significant"
        case NoChange.NOT_COMPARABLE:
            return "not comparable"
        case SameStatus():
            return f"{outcome.status} in both"
        case ChangeKind():
            return outcome.value
