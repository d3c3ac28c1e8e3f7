"""Verifies cells in forked workers without timing them, which is the fastest test of a real framework."""

import contextlib
import dataclasses
import shutil
import tempfile
from pathlib import Path

from bench.config import MODES
from bench.runner import run_context
from bench.runner.benchmark_runner import BenchmarkRunner
from bench.runner.cell import CellState
from bench.runner.plan import PlanOptions, create_plan
from bench.runner.result_rows import create_cell_record
from bench.runner.startup_verification import verify_startup
from bench.workers.cleanup import create_scratch_directory
from support.commands import create_silent_progress

TIMEOUT_S = 1800


@contextlib.contextmanager
def open_builder():
    plan = create_plan(PlanOptions(workloads=["xor"], devices=["cpu"], modes=MODES))
    plan = dataclasses.replace(plan, processes=1, timeout=TIMEOUT_S)
    with (
        create_scratch_directory() as directory,
        run_context.open_builder(plan, directory, create_silent_progress()) as builder,
    ):
        yield builder


@contextlib.contextmanager
def open_runner(builder, file, run_directory, backends=(), mode="train"):
    """Yield a runner that has prepared the workload `file`. Raise `UsageError` if that is invalid."""
    plan = create_plan(PlanOptions(workloads=[str(file)], backends=backends, devices=["cpu"], modes=[mode]))
    prepared_directory = Path(tempfile.mkdtemp(dir=builder.toolchains.directory))
    progress = create_silent_progress()
    runner = BenchmarkRunner(plan, plan.benchmarks[0], builder, run_directory, prepared_directory, progress)
    with contextlib.closing(runner.reference):
        runner.prepare()
        runner.provide_dependencies()
        yield runner
    shutil.rmtree(prepared_directory)


def verify_cell(runner, backend_name, **backend_changes):
    """Return the cell's record. With `backend_changes`, verify a copy and leave `runner` unchanged."""
    cell = runner.get_cell(backend_name)
    assert cell.is_running, cell.error
    with contextlib.ExitStack() as stack:
        if backend_changes:
            backend = dataclasses.replace(cell.backend, **backend_changes)
            startup = verify_startup(
                runner.builder, runner.reference, backend, cell.context, 0, stack, runner.cells[0].curve
            )
            cell = CellState(backend, cell.context).with_startup(startup)
        else:
            runner.start_worker(backend_name, 0, stack)
            cell = runner.get_cell(backend_name)
    return create_cell_record(runner, cell)
