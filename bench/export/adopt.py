"""Builds and verifies one cell, writes it as a directory, and tests that directory."""

import shlex
import tempfile
from pathlib import Path

from adapters.errors import CellError
from adapters.standalone.settings import SETTINGS_FILE
from bench.config import CRASH_STATUSES
from bench.export.adoption import Adoption, AdoptionResult
from bench.export.inference import adopt_inference
from bench.export.output_directory import get_import_name, validate_import_name, validate_output_directory
from bench.export.settings import AdoptSettings
from bench.export.training import adopt_training
from bench.registry import PREPARER
from bench.reporting.formatting import strip_control_characters
from bench.reporting.progress import TerminalProgress
from bench.reporting.terminal import render_text
from bench.runner.benchmark_runner import BenchmarkRunner
from bench.runner.builder import Builder
from bench.runner.run_context import open_builder
from bench.system import locks
from bench.workers.cleanup import create_scratch_directory


def adopt_backend(settings: AdoptSettings, output_directory: Path, progress: TerminalProgress) -> bool:
    """Return whether `output_directory` works. Write nothing for a backend that is not verified."""
    (benchmark,) = settings.plan.benchmarks
    validate_output_directory(output_directory)
    validate_import_name(output_directory, benchmark.backends[0], benchmark.workload.dependencies)
    with (
        locks.lock_machine(progress.print_message),
        create_scratch_directory() as scratch_directory,
        open_builder(settings.plan, scratch_directory, progress) as builder,
    ):
        runner = _run_benchmark(settings, builder, scratch_directory, progress)
        (cell,) = runner.cells
        if cell.error:
            progress.print_message(render_text(f"{cell.name} is not adopted. [{cell.status}] {cell.error}"))
            if cell.status in CRASH_STATUSES:
                progress.print_message("`bench run` with the same workload and backend saves the log.")
            return False

        assert PREPARER.preparer
        with builder.open_worker(PREPARER, runner.context, PREPARER.preparer) as preparer:
            adoption = Adoption(
                settings, cell, builder.interpreters, preparer, output_directory, scratch_directory, progress
            )
            try:
                result = (adopt_training if benchmark.mode == "train" else adopt_inference)(adoption)
            except CellError as error:
                is_written = (output_directory / SETTINGS_FILE).exists()
                outcome = "was written, but does not work yet" if is_written else "was not written"
                progress.print_message(render_text(f"{output_directory} {outcome}: {error}"))
                return False
    progress.print_message(_format_success_message(output_directory, cell.name, result))
    return True


def _run_benchmark(
    settings: AdoptSettings, builder: Builder, scratch_directory: Path, progress: TerminalProgress
) -> BenchmarkRunner:
    plan = settings.plan
    progress.start_estimate(benchmark_count=1, process_count=1, cell_count=1)
    runner = BenchmarkRunner(
        plan,
        plan.benchmarks[0],
        builder,
        run_directory=scratch_directory,
        prepared_directory=Path(tempfile.mkdtemp(dir=scratch_directory)),
        progress=progress,
        variant=settings.variant,
    )
    runner.run()
    return runner


def _format_success_message(directory: Path, backend_name: str, result: AdoptionResult) -> str:
    lines = [
        f"Wrote {directory}: {backend_name} is verified, {result.outcome}.",
        *map(strip_control_characters, result.notes),
        "Next:",
        f"  cd {shlex.quote(str(directory))}",
        *(f"  {command}" for command in result.commands),
        "Then, in your code:",
        f"  from {get_import_name(directory)} import {result.function_name}",
    ]
    return "\n".join(lines)
