"""How a run is named and described, and what to do when it has no recommendation."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from bench.analysis.archive import RunSummary
from bench.analysis.recommendations import NoRecommendation
from bench.analysis.results import BenchmarkResult, concat_frames
from bench.reporting.cell_text import UNKNOWN_HARDWARE, format_status_counts
from bench.reporting.commands import format_resume_command
from bench.reporting.formatting import format_count
from bench.reporting.recommendations import REMEDIES, format_obstacle
from bench.storage.keys import MachineKey
from bench.storage.records import CellRecord
from bench.storage.run_state import RunState
from bench.storage.runs import parse_run_time
from bench.system.hardware import describe_hardware
from dashboard.blocks import Block, Code, Heading, Link, Text, link_benchmark

MAX_NAMED_WORKLOADS = 4
STATE_NOTICES = {
    RunState.IN_PROGRESS: "This run is in progress, and the page follows it.",
    RunState.INTERRUPTED: "This run was interrupted. Its command with --resume completes it.",
}


@functools.lru_cache(maxsize=16384)
def format_run_label(name: str, summary: RunSummary | None, state: RunState | None = None) -> str:
    """`summary` is None for a run that has not been read. `name` makes the label unique."""
    time = summary.time if summary else parse_run_time(name)
    parts = [f"{time:%Y-%m-%d %H:%M} UTC"] if time else []
    if state in STATE_NOTICES:
        parts.append(str(state).upper())
    if summary:
        omitted_count = len(summary.workloads) - MAX_NAMED_WORKLOADS
        suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
        parts.append(", ".join(summary.workloads[:MAX_NAMED_WORKLOADS]) + suffix)
        parts.append("; ".join(dict.fromkeys(map(_format_short_machine, summary.machines))))
    return " · ".join([*parts, name])


def _format_short_machine(machine: MachineKey) -> str:
    if not machine.is_known:
        return UNKNOWN_HARDWARE
    model = re.search(r" family \d+ model \d+", machine.cpu_id or "")
    suffix = model[0] if model and machine.device_name == machine.cpu else ""
    return f"{machine.device_name}{suffix}, {format_count(machine.threads or 0, 'thread')}"


def build_run_notices(
    run: list[BenchmarkResult], state: RunState, newest_link: Link | None
) -> Iterator[Block]:
    """`newest_link` leads to the newest run, unless that is `run`."""
    if state in STATE_NOTICES:
        yield Text(STATE_NOTICES[state])
    caption = f"{format_status_counts(concat_frames(run))}."
    if any(result.machine.is_known and not _is_from_this_machine(result.first_cell) for result in run):
        caption += " The run is not known to be from this machine."
    if newest_link:
        yield Text(f"{caption} The newest run is", "caption", [newest_link])
    else:
        yield Text(caption, "caption")


def _is_from_this_machine(cell: CellRecord) -> bool:
    if cell.cpu_id is None:
        return False
    host = describe_hardware("cpu")
    return (cell.cpu, cell.cpu_id, cell.memory_gb) == (host.cpu, host.cpu_id, host.memory_gb)


def build_remedy(obstacles: Mapping[BenchmarkResult, NoRecommendation], state: RunState) -> Iterator[Block]:
    """`obstacles` are those of one run's benchmarks."""
    yield Heading("To get a recommendation")
    if state == RunState.IN_PROGRESS:
        yield Text("Wait for the run: a recommendation needs every backend to be timed in several processes.")
        return
    titles_by_obstacle = defaultdict(list)
    for result, obstacle in obstacles.items():
        titles_by_obstacle[obstacle].append(result.key.title)
    for obstacle, titles in titles_by_obstacle.items():
        yield Text(
            f"For {'; '.join(titles)}, {format_obstacle(obstacle)}. {REMEDIES[obstacle.cause]} this command:"
        )
    yield Code(format_resume_command(list(obstacles)))


def build_answered_runs(runs: list[list[BenchmarkResult]]) -> Iterator[Block]:
    """Link to `runs`, each of which holds the benchmarks of one run that have a recommendation."""
    if runs:
        yield Heading("Runs that have a recommendation", "The newest first.")
    for results in runs:
        first = results[0]
        summary = RunSummary.of_cells([result.first_cell for result in results])
        label = format_run_label(first.run_directory.name, summary)
        yield Text("", links=[link_benchmark(label, "", first)])
