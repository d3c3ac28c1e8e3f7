"""Why a cell is not verified, and where to look next."""

from collections import defaultdict
from collections.abc import Iterator

import pandas as pd

from adapters.errors import FaultSource
from bench.analysis.mismatches import MAX_MARGINAL_SHARE, Diagnosis, MismatchCause, diagnose_mismatch
from bench.analysis.ranking import FAULT_STATUSES
from bench.analysis.results import BenchmarkResult
from bench.config import LOG_FILE
from bench.reporting.user_lines import read_user_lines
from bench.storage.records import CellRecord
from bench.storage.run_files import list_cell_files
from dashboard.blocks import Block, Code, Heading, Highlights, Link, Table, Text, link_benchmark
from dashboard.matrix import format_status

MAX_NAMED_TENSORS = 6
MAX_LINKED_GRAPHS = 5
MAX_LISTED_REASONS = 12
CAUSE_TEXTS = {
    MismatchCause.RANDOM_LAYERS: "how the masks of the random layers are sampled or scaled, "
    "since the step is right with those layers made deterministic",
    MismatchCause.NOT_FINITE: "an overflow, a division by zero or uninitialized memory, "
    "in an operator that leads to this tensor",
    MismatchCause.MARGINAL: f"rounding, since no error exceeds {MAX_MARGINAL_SHARE} times its tolerance. "
    "Repeat the run with another --seed: a bug recurs, and rounding mostly does not",
    MismatchCause.FORWARD_PASS: "the forward pass or its inputs, since its result is already wrong",
    MismatchCause.BUFFERS: "how buffers such as running statistics are updated, since all else is right",
    MismatchCause.OPTIMIZER: "the optimizer's rule or its hyperparameters, "
    "since a wrong gradient would affect both the parameters and the optimizer's state",
    MismatchCause.SOME_GRADIENTS: "the backward pass, at or just after the last layer that is wrong, "
    "since the loss and the other parameters are right",
    MismatchCause.ALL_UPDATES: "the loss's gradient, clipping or the optimizer, "
    "since the loss is right and every parameter is wrong",
}
FAULT_SOURCE_TEXTS = {
    FaultSource.STEPBENCH.value: "This is a bug in stepbench, and says nothing about the backend. "
    "Please report it with the log.",
    FaultSource.REFERENCE.value: "The reference, which runs the workload in eager PyTorch, ended this cell. "
    "That says nothing about the backend.",
    FaultSource.JOB.value: "Its job ended before it stored this cell. That says nothing about the backend.",
}


def build_fault_table(results: list[BenchmarkResult]) -> Iterator[Block]:
    """List each reason once, with a link to each cell that has it. Faults come first."""
    cells = [(result, cell) for result in results for cell in result.cells if not cell.is_verified]
    if not cells:
        return
    links_by_reason: dict[tuple[str, str, bool], list[Link]] = defaultdict(list)
    for result, cell in sorted(
        cells, key=lambda pair: (pair[1].status not in FAULT_STATUSES, pair[1].status == "unavailable")
    ):
        text = f"{cell.backend} ({result.key.title})" if len(results) > 1 else cell.backend
        reason = (format_status(cell), cell.reason, cell.status in FAULT_STATUSES)
        links_by_reason[reason].append(link_benchmark(text, "inspect", result, backend=cell.backend))
    reasons = list(links_by_reason.items())
    rows = [(status, links, reason) for (status, reason, _), links in reasons[:MAX_LISTED_REASONS]]
    highlights: Highlights = {
        (index, 0): "bad" for index, ((_, _, is_fault), _) in enumerate(reasons) if is_fault
    }
    omitted_count = len(reasons) - len(rows)
    yield Heading("Not verified", f"Correctness lists {omitted_count} more." if omitted_count else "")
    yield Table(pd.DataFrame(rows, columns=["status", "cells", "reason"]), highlights=highlights)


def build_explanation(
    result: BenchmarkResult, cell: CellRecord, errors: pd.DataFrame | None
) -> Iterator[Block]:
    """Explain `cell`, which is not verified. A mismatch needs the `errors` of `compute_check_errors`."""
    yield Heading(f"{cell.backend}: {format_status(cell)}")
    yield Text(f"Reason: {cell.reason}")
    if cell.fault_source in FAULT_SOURCE_TEXTS:
        yield Text(FAULT_SOURCE_TEXTS[cell.fault_source])
    if lines := read_user_lines(result, cell):
        yield Code("\n".join(f"{number:>4}  {line}" for number, line in lines.items()), "python")
    links = _link_files(result, cell)
    if cell.status == "mismatch" and errors is not None:
        if diagnosis := diagnose_mismatch(errors[errors.backend == cell.backend]):
            yield from map(Text, _format_diagnosis(diagnosis))
        links.append(link_benchmark("errors by tensor and step", "correctness", result, backend=cell.backend))
    if links:
        yield Text("Next:", links=links)


def _format_diagnosis(diagnosis: Diagnosis) -> list[str]:
    cause = f"Likely cause: {CAUSE_TEXTS[diagnosis.cause]}."
    if diagnosis.cause == MismatchCause.RANDOM_LAYERS:
        return [cause]
    failed = diagnosis.failed_tensors
    names = ", ".join(failed[:MAX_NAMED_TENSORS]) + (", …" if len(failed) > MAX_NAMED_TENSORS else "")
    location = (
        f"First wrong: step {diagnosis.step}, {diagnosis.tensor}. "
        f"That step has {len(failed)} of {diagnosis.tensor_count} tensors wrong: {names}."
    )
    if diagnosis.cause in (MismatchCause.MARGINAL, MismatchCause.NOT_FINITE):
        return [location, cause]
    if diagnosis.is_in_later_process:
        cause += " An earlier process was right, so the program is not deterministic, or is reloaded wrongly."
    elif diagnosis.step > 1:
        cause += " Earlier steps were right, so suspect a batch, a schedule or a counter that is stale."
    return [location, cause]


def _link_files(result: BenchmarkResult, cell: CellRecord) -> list[Link]:
    names = list_cell_files(result.run_directory, cell)
    logs = [name for name in names if name.endswith(LOG_FILE)]
    graphs = [name for name in names if name.startswith("graphs/")]
    return [
        link_benchmark(name, "inspect", result, backend=cell.backend, file=name)
        for name in [*logs, *graphs[:MAX_LINKED_GRAPHS]]
    ]
