"""The Correctness page: verification errors, loss curves, held-out metrics, faults and workarounds."""

from collections.abc import Iterable, Iterator

import pandas as pd

from bench.analysis.chart_data import select_worst_errors, split_random_checks
from bench.analysis.mismatches import diagnose_mismatch
from bench.analysis.ranking import FAULT_STATUSES
from bench.analysis.results import BenchmarkResult
from bench.reporting.cell_text import format_status_counts
from bench.reporting.formatting import format_accuracy, format_loss, format_relative_error
from bench.storage.records import CellRecord
from dashboard.blocks import Block, Chart, Heading, Highlights, Row, Table, Text
from dashboard.charts.correctness import plot_loss_curves, plot_tensor_errors, plot_worst_errors
from dashboard.downloads import Download
from dashboard.matrix import ALL_BENCHMARKS, format_status, group_notes
from dashboard.views.faults import build_explanation

MAX_TENSORS = 24


def build_summary(result: BenchmarkResult, errors: pd.DataFrame) -> Iterator[Block]:
    yield Text(f"{result.key.title}. {format_status_counts(result.frame)}.", "lead")
    for cell in result.cells:
        if cell.status in FAULT_STATUSES:
            yield from build_explanation(result, cell, errors)


def build_overview(result: BenchmarkResult, errors: pd.DataFrame) -> Iterator[Block]:
    """Show each backend's worst row of `errors`, which `compute_check_errors` returns."""
    cells = result.ranked_frame[["backend", "framework", "status", "update_error", "accuracy", "test_loss"]]
    reference_errors, _ = split_random_checks(errors)
    worst_errors = cells.merge(select_worst_errors(reference_errors, ["backend"]), on="backend")
    if worst_errors.empty:
        yield Text("No backend reached verification.")
        return
    chart_heading = Heading(
        "Error against the tolerance",
        "Each backend's worst tensor and step. Beyond the dashed line it fails, "
        "unless it is waived for a flipped ReLU or max-pool.",
    )
    table_heading = Heading(
        "Errors and held-out metrics",
        "Errors are fractions of the true update. Test loss and accuracy are measured after training.",
    )
    yield Row(
        [
            [chart_heading, Chart(plot_worst_errors(worst_errors))],
            [table_heading, _build_error_table(result, worst_errors)],
        ]
    )


def _build_error_table(result: BenchmarkResult, errors: pd.DataFrame) -> Table:
    entries = pd.DataFrame(
        {
            "backend": errors.backend,
            "status": [format_status(result.cells_by_backend[backend]) for backend in errors.backend],
            "worst error": [format_relative_error(error) or "not finite" for error in errors.relative_error],
            "its tolerance": errors.tolerance.map(format_relative_error),
        }
    )
    if errors.test_loss.notna().any():
        entries["test loss"] = errors.test_loss.map(format_loss)
    if errors.accuracy.notna().any():
        entries["accuracy"] = errors.accuracy.map(format_accuracy)
    highlights = _highlight_faults(errors.status, column_index=1)
    return Table(entries, Download("errors", errors, result), list(entries.columns[2:]), highlights)


def _highlight_faults(statuses: Iterable[str], column_index: int) -> Highlights:
    return {(index, column_index): "bad" for index, status in enumerate(statuses) if status in FAULT_STATUSES}


def build_cell_details(result: BenchmarkResult, cell: CellRecord, errors: pd.DataFrame) -> Iterator[Block]:
    reference_errors, random_checks = split_random_checks(errors[errors.backend == cell.backend])
    yield Row([_build_tensor_errors(result, cell.backend, reference_errors), _build_loss_curve(result, cell)])
    if not random_checks.empty:
        yield Heading(
            f"{cell.backend}: random layers",
            "With its random layers on, a step must vary as eager PyTorch's does. These are distances "
            "between two samples, from 0 to 1, and not errors: chance alone makes them positive.",
        )
        yield _build_random_table(result, select_worst_errors(random_checks, ["tensor"]))


def _build_random_table(result: BenchmarkResult, checks: pd.DataFrame) -> Table:
    entries = pd.DataFrame(
        {
            "statistic": checks.tensor,
            "verdict": checks.verdict,
            "distance": checks.relative_error.map("{:.2f}".format),
            "limit": checks.tolerance.map("{:.2f}".format),
        }
    )
    highlights = _highlight_faults(checks.verdict, column_index=1)
    return Table(entries, Download("random-layers", checks, result), ["distance", "limit"], highlights)


def _build_tensor_errors(result: BenchmarkResult, backend: str, errors: pd.DataFrame) -> list[Block]:
    title = f"{backend}: error by tensor and step"
    if errors.empty:
        return [Heading(title), Text("It did not reach verification.")]
    worst_errors = select_worst_errors(errors, ["tensor", "step"])
    diagnosis = diagnose_mismatch(errors)
    first_wrong = [diagnosis.tensor] if diagnosis else []
    tensors = list(dict.fromkeys([*first_wrong, *worst_errors.tensor]))
    is_truncated = len(tensors) > MAX_TENSORS
    scope = f"The worst {MAX_TENSORS} of {len(tensors)} tensors" if is_truncated else "The worst first"
    caption = f"{scope}, over all processes. ✗ failed, ~ waived."
    if diagnosis:
        caption += " The first that was wrong is at the top, and outlined."
    chart = plot_tensor_errors(worst_errors, tensors[:MAX_TENSORS], diagnosis)
    return [Heading(title, caption), Chart(chart, Download("checks", errors, result))]


def _build_loss_curve(result: BenchmarkResult, cell: CellRecord) -> list[Block]:
    title = f"{cell.backend}: loss over the reference"
    curves = result.read_frame("curves")
    curve = curves[curves.backend == cell.backend]
    if curve.empty:
        return [
            Heading(title),
            Text("It has no curve. A workload that has test_data() gets one in training."),
        ]
    if curve.reference_loss.notna().any():
        reference_name = "float64 reference"
        reference_losses = curve.reference_loss
        caption = (
            "Correct curves diverge slowly as rounding errors add up, so only single steps are verified."
        )
    else:
        reference_name = str(result.baseline)
        baseline_curve = curves[curves.backend == result.baseline]
        reference_losses = curve.step.map(baseline_curve.groupby("step").loss.first())
        caption = f"This benchmark has no float64 curve, so {result.baseline}'s is the reference."
    chart = plot_loss_curves(curve.assign(reference_loss=reference_losses), cell, reference_name)
    return [Heading(title, caption), Chart(chart, Download("curve", curve, result))]


def build_notes(results: list[BenchmarkResult]) -> Iterator[Block]:
    yield Heading("Mismatches, unsupported operators and workarounds", "Of the whole run.")
    notes = group_notes(results)
    if notes.empty:
        yield Text("There are none.")
    else:
        csv_data = notes.replace({"where": {ALL_BENCHMARKS: "every race"}})  # scripts match this value
        yield Table(
            notes,
            Download("notes", csv_data, results[0], is_of_run=True),
            highlights=_highlight_faults(notes.kind, column_index=0),
        )
