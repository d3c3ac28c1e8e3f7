"""The text that describes a cell, its benchmark and its machine, in the terminal and in the dashboard.

The dashboard's URLs hold `BenchmarkKey.title` and the result of `format_machine`: changing them breaks links.
"""

import hashlib
from dataclasses import dataclass

import pandas as pd

from adapters.errors import FaultSource
from bench.config import PROCESS_COUNT
from bench.reporting.formatting import (
    format_count,
    format_interval_bounds,
    format_mapping,
    format_ratio,
)
from bench.storage.keys import MachineKey
from bench.storage.records import CellRecord

UNKNOWN_HARDWARE = "unknown hardware"  # the cell's Slurm job stored nothing
NOISE_WARNING = (
    "Something else was using the machine, so its times cannot be trusted. "
    "Stop other programs, and repeat the command with --resume"
)
# What a status alone would attribute to the backend.
FAULT_LOCATIONS = {
    FaultSource.REFERENCE.value: "in the reference",
    FaultSource.STEPBENCH.value: "in stepbench",
    FaultSource.JOB.value: "in its job",
}


@dataclass(frozen=True)
class CellNote:
    kind: str  # a status, or a label such as "workaround"
    text: str

    def __str__(self) -> str:
        return f"[{self.kind}] {self.text}"


def list_cell_notes(cell: CellRecord) -> list[CellNote]:
    """Return why `cell` is not verified, then its warnings, what was not compiled, and its workarounds."""
    notes = []
    if cell.reason:
        # The reasons of the other sources name them.
        is_unattributed = cell.fault_source == FaultSource.REFERENCE.value and "reference" not in cell.reason
        notes.append(
            CellNote(cell.status, f"in the reference: {cell.reason}" if is_unattributed else cell.reason)
        )
    if cell.noisy:
        notes.append(CellNote("noisy", NOISE_WARNING))
    if cell.processes is not None and cell.processes < PROCESS_COUNT and not cell.stopped_early:
        text = f"timed in {cell.processes} of {PROCESS_COUNT} processes; --resume does it again"
        notes.append(CellNote("unfinished", text))
    if cell.graph_breaks:
        notes.append(CellNote("graph breaks", str(cell.graph_breaks)))
    if cell.recompiles:
        notes.append(CellNote("recompiles", f"{cell.recompiles} after warm-up"))
    if cell.fallbacks:
        notes.append(CellNote("not compiled", ", ".join(cell.fallbacks)))
    if cell.tuned is not None:
        notes.append(CellNote("tuned", cell.tuned))
    notes += [CellNote("note", line) for line in cell.note or ()]
    notes += [CellNote("workaround", line) for line in cell.workarounds]
    return notes


def get_workaround_subject(workaround: str) -> str:
    """A workaround is stored as "SUBJECT: explanation"."""
    return workaround.partition(":")[0]


def format_cell_status(cell: CellRecord) -> str:
    location = FAULT_LOCATIONS.get(cell.fault_source or "")
    return f"{cell.status} {location}" if location else cell.status


def describe_step(cell: CellRecord) -> list[str]:
    """Name what the workload adds to a plain step."""
    parts = []
    if (cell.accumulation_steps or 1) > 1:
        parts.append(f"{cell.accumulation_steps} micro-batches")
    if cell.max_grad_norm is not None:
        parts.append(f"gradients clipped to a norm of {cell.max_grad_norm:g}")
    if cell.schedule is not None:
        ranges = [f"{name} between {low:.3g} and {high:.3g}" for name, (low, high) in cell.schedule.items()]
        parts.append(f"a schedule of {', '.join(ranges)}" if ranges else "a scheduler")
    if (cell.shape_count or 1) > 1:
        parts.append(f"{cell.shape_count} shapes of batch")
    return parts


def format_speedup(cell: CellRecord) -> str:
    return "" if cell.speedup is None else format_ratio(cell.speedup, is_noisy=bool(cell.noisy))


def format_interval(cell: CellRecord) -> str:
    if cell.backend == cell.baseline and cell.speedup is not None:
        return "baseline"
    if cell.speedup_low is None:
        return ""
    return format_interval_bounds(cell.speedup_low, cell.speedup_high)


def format_flags(cell: CellRecord) -> str:
    return f"seed {cell.seed}, {format_mapping(cell.flags)}"


def format_status_counts(cells: pd.DataFrame) -> str:
    counts = ", ".join(f"{count} {status}" for status, count in cells.status.value_counts().items())
    return f"{format_count(len(cells), 'cell')}: {counts}"


def format_processor(name: str, cpu_id: str | None) -> str:
    """Return the processor's name and model, with a digest of its instruction sets (ISA)."""
    if cpu_id is None:
        return name
    model, _, instruction_sets = cpu_id.partition("; ")
    digest = hashlib.sha256(instruction_sets.encode()).hexdigest()[:6]
    return f"{name} [{model}, ISA {digest}]"


def format_hardware(machine: MachineKey) -> str:
    if machine.cpu is None:
        return UNKNOWN_HARDWARE
    accelerator = "" if machine.cpu == machine.device_name else f"{machine.device_name} on "
    processor = format_processor(machine.cpu, machine.cpu_id)
    return f"{accelerator}{processor}, {format_count(machine.threads or 0, 'thread')}"


def format_machine(machine: MachineKey) -> str:
    """Name every field of `machine`, so that different keys read differently."""
    if not machine.is_known:
        return UNKNOWN_HARDWARE
    scope = f" (unidentified processor of run {machine.run_id})" if machine.cpu_id is None else ""
    return f"{format_hardware(machine)}, {machine.memory_gb} GB{scope}"
