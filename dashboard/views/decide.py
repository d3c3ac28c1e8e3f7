"""The Decide page: the recommendation, what adopting it takes, and each backend's cost."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from bench.analysis.recommendations import NoRecommendation, Option, Recommendation, Start
from bench.analysis.results import BenchmarkResult
from bench.reporting.cell_text import describe_step
from bench.reporting.formatting import EMPTY_ENTRY, format_duration, format_loss, join_words
from bench.reporting.ranking import MAX_NAMED_BACKENDS
from bench.reporting.recommendations import (
    TIE_MARK,
    format_conditions,
    format_overtaking,
    format_recommendation,
    format_recommended_command,
)
from bench.storage.records import CellRecord, none_to_nan
from dashboard.blocks import Block, Chart, Code, Heading, Highlights, Row, Table, Text
from dashboard.charts.totals import plot_total_times
from dashboard.downloads import Download

CLOSE_CALL_HINT = (
    "For narrower intervals, run again with -b for each of these backends, and with --budget SECONDS."
)
MIN_UNAFFECTED_STEP_MS = 1  # a call of `compile_step` adds a noticeable part of a shorter step
PREDICTION_LINES = [
    "from adopted import load_predictor",
    "",
    "predict = load_predictor()",
    "outputs = predict(inputs)",
]


def build_recommendation(
    result: BenchmarkResult, recommendation: Recommendation | NoRecommendation
) -> Iterator[Block]:
    yield Text(format_recommendation(recommendation), "lead")
    step_parts = describe_step(result.first_cell)
    step = f" A step has {join_words(step_parts)}." if step_parts else ""
    yield Text(f"{result.key.title}.{step} {format_conditions(result, recommendation)}", "caption")
    if isinstance(recommendation, NoRecommendation):
        return
    if recommendation.tied_options or recommendation.uncertain_options:
        yield Text(CLOSE_CALL_HINT)
    if command := format_recommended_command(result, recommendation):
        yield _build_adoption(result.cells_by_backend[recommendation.best.backend], command)
    backends_by_workaround = defaultdict(list)
    for option in [recommendation.best, *recommendation.tied_options][:MAX_NAMED_BACKENDS]:
        for workaround in option.workarounds:
            backends_by_workaround[workaround].append(option.backend)
    for workaround, backends in backends_by_workaround.items():
        yield Text(f"Workaround in {join_words(backends)}. {workaround}.", "caption")


def _build_adoption(cell: CellRecord, command: str) -> Row:
    variant = f" It builds the variant that --tune chose: {cell.tuned}." if cell.tuned else ""
    command_heading = Heading(
        f"1. Adopt {cell.backend}", f"This writes a package that needs no stepbench.{variant}"
    )
    if cell.benchmark.mode == "infer":
        loop_heading = Heading("2. Predict with it", "Add --weights FILE to the command for trained weights.")
        lines = PREDICTION_LINES
    else:
        caption = "A call replaces zero_grad, forward, backward and the optimizer's step."
        if none_to_nan(cell.step_ms) < MIN_UNAFFECTED_STEP_MS:
            caption += " Its overhead is a large part of so short a step, so expect a smaller gain."
        loop_heading = Heading("2. Call it in your loop", caption)
        lines = list_training_lines(cell)
    return Row([[command_heading, Code(command)], [loop_heading, Code("\n".join(lines), "python")]])


def list_training_lines(cell: CellRecord) -> list[str]:
    """Return a loop that takes the step that was measured."""
    clipping = "" if cell.max_grad_norm is None else f", max_grad_norm={cell.max_grad_norm!r}"
    lines = [
        "from adopted import compile_step",
        "",
        f"step = compile_step(model, optimizer, compute_loss{clipping})",
    ]
    if (cell.accumulation_steps or 1) > 1:
        lines += [
            f"for batches in zip(*[iter(loader)] * {cell.accumulation_steps}):",
            "    loss = step(*batches)",
        ]
    else:
        lines += ["for batch in loader:", "    loss = step(batch)"]
    return lines if cell.schedule is None else [*lines, "    scheduler.step()"]


def build_costs(
    result: BenchmarkResult, recommendation: Recommendation | NoRecommendation
) -> Iterator[Block]:
    if isinstance(recommendation, NoRecommendation):
        return
    chart_heading = Heading(
        "Total time against steps",
        f"The quickest backends for this job, with a {recommendation.start} start. "
        f"A ring marks where one overtakes {recommendation.baseline.backend}, the thick line.",
    )
    caption = "Verified backends, the quickest first. ≈ is too close to the first to call."
    if recommendation.start == Start.COLD:
        caption += (
            " A cold start is the sum of the toolchain (imports and the compiler's start) and the compile."
        )
    yield Row(
        [
            [chart_heading, Chart(plot_total_times(recommendation))],
            [Heading("What each would cost", caption), _build_cost_table(result, recommendation)],
        ],
        weights=(2, 3),
    )


def _build_cost_table(result: BenchmarkResult, recommendation: Recommendation) -> Table:
    cells = [result.cells_by_backend[option.backend] for option in recommendation.options]
    entries = pd.DataFrame(
        _format_costs(option, cell, recommendation)
        for option, cell in zip(recommendation.options, cells, strict=True)
    )
    if all(cell.test_loss is None for cell in cells):
        entries = entries.drop(columns="test loss")
    highlights: Highlights = {
        (row_index, column_index): "good"
        for row_index in range(1 + len(recommendation.tied_options))
        for column_index in range(len(entries.columns))
    }
    options = pd.DataFrame(map(dataclasses.asdict, recommendation.options))
    data = options.assign(
        workarounds=options.workarounds.map("\n".join),
        steps=recommendation.steps,
        start=recommendation.start.value,
        tied=[option in recommendation.tied_options for option in recommendation.options],
        toolchain_s=[none_to_nan(cell.toolchain_s) for cell in cells],
        compile_s=[none_to_nan(cell.compile_s) for cell in cells],
        test_loss=[none_to_nan(cell.test_loss) for cell in cells],
    )
    return Table(entries, Download("advice", data, result), list(entries.columns[1:]), highlights)


def _format_costs(option: Option, cell: CellRecord, recommendation: Recommendation) -> dict[str, str]:
    start_parts_s = (
        {"toolchain": cell.toolchain_s, "compile": cell.compile_s}
        if recommendation.start == Start.COLD
        else {}
    )
    return {
        "backend": option.backend + (TIE_MARK if option in recommendation.tied_options else ""),
        **{name: format_duration(none_to_nan(seconds)) for name, seconds in start_parts_s.items()},
        f"{recommendation.start} start": format_duration(option.start_s),
        "total": format_duration(option.total_s),
        "saves": format_duration(option.saved_s) if option.saved_s > 0 else EMPTY_ENTRY,
        "overtakes after": format_overtaking(option),
        "test loss": format_loss(cell.test_loss) or EMPTY_ENTRY,
    }
