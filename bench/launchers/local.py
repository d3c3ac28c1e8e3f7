"""Runs a plan on this machine, and stores and prints each benchmark as it finishes."""

import shutil
from pathlib import Path

from bench.analysis.results import load_benchmark
from bench.config import DEFAULT_STEPS
from bench.reporting.progress import TerminalProgress
from bench.reporting.tables import render_benchmark
from bench.runner.attempt import Attempt
from bench.runner.benchmark_runner import BenchmarkRunner
from bench.runner.plan import Plan
from bench.runner.run_context import ActiveRun, open_runners
from bench.storage import parquet
from bench.storage.keys import BenchmarkKey
from bench.storage.records import BenchmarkRecords


def run_plan(plan: Plan, results_directory: Path, progress: TerminalProgress) -> Path:
    """Return the run directory."""
    with (
        ActiveRun(results_directory, progress) as run,
        open_runners(plan, run.directory, progress) as runners,
    ):
        for index, runner in enumerate(runners):
            # Invalid input must end the run before any backend has started.
            if plan.resume or (index > 0 and runner.benchmark.has_unvalidated_input):
                runner.prepare_ahead()
        for reused_rows in run.select_directory(plan, runners):
            runner = runners.pop(0)  # so that a finished benchmark's checks and samples are freed
            _run_benchmark(runner, run.directory, reused_rows)
            print_benchmark(progress, run.directory, runner.key)
    return run.directory


def print_benchmark(progress: TerminalProgress, run_directory: Path, key: BenchmarkKey) -> None:
    table = render_benchmark(load_benchmark(run_directory, key), DEFAULT_STEPS)
    # A line break inside the `bench adopt` command would split it when it is pasted.
    progress.console.print(table, soft_wrap=True)


def _run_benchmark(runner: BenchmarkRunner, run_directory: Path, reused_rows: BenchmarkRecords) -> None:
    if runner.plan.resume:
        runner.resume(run_directory, {record.backend for record in reused_rows.cells})
    # `runner.key` is read on each call, since preparing the workload sets its batch size.
    Attempt(
        runner,
        reused_rows,
        read_rows=lambda: parquet.read_benchmark(run_directory, runner.key),
        write_rows=lambda rows: parquet.write_benchmark(run_directory, runner.key, rows),
    ).run()
    shutil.rmtree(runner.context.workspace.prepared_directory)
