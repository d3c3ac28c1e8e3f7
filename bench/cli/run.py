"""`bench run`."""

__lazy_modules__ = [
    "bench.analysis",
    "bench.environments",
    "bench.launchers",
    "bench.reporting",
    "bench.reporting.progress",
    "bench.runner",
]

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

import typer

from bench.analysis import overview, ranking, results
from bench.cli.options import (
    DEFAULT_RESULTS_DIRECTORY,
    CpuWheelsOption,
    PinsOption,
    PythonsOption,
    ResultsOption,
    TimeoutOption,
)
from bench.config import DEFAULT_BUDGET_S, DEFAULT_TIMEOUT_S
from bench.environments import spec
from bench.launchers import local, slurm, slurm_client
from bench.reporting import cell_text, formatting, tables, terminal
from bench.reporting.progress import TerminalProgress
from bench.runner import plan


def run_benchmarks(
    context: typer.Context,
    workloads: Annotated[
        list[str] | None, typer.Argument(help="Built-in workloads, or your FILE.py.")
    ] = None,
    all_workloads: Annotated[bool, typer.Option("--all", help="Every built-in workload.")] = False,
    backends: Annotated[
        list[str] | None,
        typer.Option("--backend", "-b", metavar="GLOB", help="Only these, and the baseline."),
    ] = None,
    devices: Annotated[
        list[str] | None,
        typer.Option("--device", metavar="cpu|cuda|tpu", help="Default: every device found."),
    ] = None,
    batch_sizes: Annotated[
        list[int] | None, typer.Option("--batch-size", metavar="N", help="Default: set by the workload.")
    ] = None,
    precisions: Annotated[
        list[str] | None, typer.Option("--precision", metavar="fp32|tf32|bf16", help="Default: fp32.")
    ] = None,
    modes: Annotated[
        list[str] | None, typer.Option("--mode", metavar="train|infer", help="Default: train.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="Override a constant of the file. Each value is a workload."
        ),
    ] = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help="Default: every physical core.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="For weights, data and the order of timing.")] = 0,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only the likely leaders, and no learning test.")
    ] = False,
    budget: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Extra time for each benchmark, to bring all intervals within ±3%. "
            f"Default: at most {DEFAULT_BUDGET_S}, to bring the winner's over stock PyTorch within ±5%.",
        ),
    ] = None,
    tune: Annotated[bool, typer.Option("--tune", help="Let each backend try its variants first.")] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue an earlier run: do only what is missing or failed.")
    ] = False,
    profile: Annotated[bool, typer.Option("--profile", help="Also profile each cell, untimed.")] = False,
    pythons: PythonsOption = None,
    pins: PinsOption = None,
    cpu_wheels: CpuWheelsOption = False,
    slurm_settings: Annotated[
        list[str] | None,
        typer.Option(
            "--slurm",
            metavar="KEY=VALUE",
            help="Submit each benchmark as a Slurm job, with this option of sbatch.",
        ),
    ] = None,
    results_directory: ResultsOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Verify and time workloads on each backend."""
    options = plan.PlanOptions(
        workloads=workloads or (),
        all_workloads=all_workloads,
        backends=backends or (),
        devices=devices or (),
        batch_sizes=batch_sizes or (),
        precisions=precisions or (),
        modes=modes or (),
        overrides=overrides or (),
        threads=threads,
        seed=seed,
        timeout=timeout,
        budget=budget,
        quick=quick,
        results_directory=results_directory,
        tune=tune,
        resume=resume,
        profile=profile,
        pythons=pythons or (),
        wheels=spec.parse_wheel_options(pins or (), cpu_wheels),
    )
    if slurm_settings:
        plan.validate_options(options, uses_slurm=True)  # before any value reaches sbatch
        options = dataclasses.replace(options, slurm=slurm_client.build_slurm_config(slurm_settings, threads))
    run_plan = plan.create_plan(options)

    with TerminalProgress(terminal.create_console()) as progress:
        if run_plan.slurm:
            run_directory, failed_job_count = slurm.run_on_slurm(run_plan, results_directory, progress)
        else:
            run_directory = local.run_plan(run_plan, results_directory, progress)
            failed_job_count = 0

    context.obj = run_directory  # for `bench.run`
    run = results.load_run(run_directory)
    cells = results.concat_frames(run)
    for run_overview in overview.build_overviews(run):
        if len(run_overview.results) > 1:
            progress.console.print(tables.render_overview(run_overview), soft_wrap=True)
    summary = f"{cell_text.format_status_counts(cells)}."
    if failed_job_count:
        benchmarks = formatting.format_count(failed_job_count, "benchmark")
        summary += f" {benchmarks} incomplete: repeat the command with --resume."
    progress.print_message(summary)
    progress.print_message(f"Results:   {run_directory}")
    progress.print_message(f"Dashboard: {_format_dashboard_command(results_directory)}")
    raise typer.Exit(0 if ranking.is_success(cells) and not failed_job_count else 1)


def _format_dashboard_command(results_directory: Path) -> str:
    command = f"{terminal.format_executable()} dashboard"
    if results_directory == DEFAULT_RESULTS_DIRECTORY:
        return command
    return f"{command} --results {shlex.quote(str(results_directory))}"
