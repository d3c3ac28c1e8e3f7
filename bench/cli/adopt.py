"""`bench adopt`."""

__lazy_modules__ = [
    "bench.environments.spec",
    "bench.export",
    "bench.reporting.progress",
    "bench.reporting.terminal",
]

from pathlib import Path
from typing import Annotated

import typer

from bench.cli.options import (
    DEFAULT_RESULTS_DIRECTORY,
    CpuWheelsOption,
    PinsOption,
    PythonsOption,
    ResultsOption,
    TimeoutOption,
)
from bench.config import DEFAULT_TIMEOUT_S
from bench.environments.spec import parse_wheel_options
from bench.export import adopt, settings
from bench.reporting.progress import TerminalProgress
from bench.reporting.terminal import create_console

AS_MEASURED = "Default: as in the newest run of this workload and backend."


def adopt_backend(
    workload: Annotated[str, typer.Argument(help="A built-in workload, or your FILE.py.")],
    backend: str,
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="A new or empty directory.")
    ],
    mode: Annotated[str, typer.Option(metavar="train|infer", help="infer writes a predictor.")] = "train",
    weights_file: Annotated[
        Path | None,
        typer.Option("--weights", metavar="FILE", help="The predictor's weights. Default: those of model()."),
    ] = None,
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a constant of the file.")
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="cpu|cuda|tpu", help=AS_MEASURED)] = None,
    batch_size: Annotated[int | None, typer.Option(metavar="N", help=AS_MEASURED)] = None,
    precision: Annotated[str | None, typer.Option(metavar="fp32|tf32|bf16", help=AS_MEASURED)] = None,
    threads: Annotated[int | None, typer.Option(metavar="N", help=AS_MEASURED)] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help=AS_MEASURED)] = None,
    variant: Annotated[str | None, typer.Option(metavar="NAME", help=AS_MEASURED)] = None,
    run_id: Annotated[
        str | None,
        typer.Option("--run", metavar="RUN_ID", help="Take the defaults from this run, and not the newest."),
    ] = None,
    timeout: TimeoutOption = DEFAULT_TIMEOUT_S,
    pythons: PythonsOption = None,
    pins: PinsOption = None,
    cpu_wheels: CpuWheelsOption = False,
    results_directory: ResultsOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Write a package that trains or predicts on a backend, without stepbench."""
    options = settings.AdoptOptions(
        device=device, batch_size=batch_size, precision=precision, threads=threads, seed=seed, variant=variant
    )
    wheels = parse_wheel_options(pins or (), cpu_wheels)
    with TerminalProgress(create_console()) as progress:
        resolved_settings = settings.resolve_settings(
            workload,
            backend,
            options,
            mode=mode,
            weights_file=weights_file,
            overrides=overrides or (),
            timeout=timeout,
            pythons=pythons or (),
            wheels=wheels,
            results_directory=results_directory,
            run_id=run_id,
            progress=progress,
        )
        is_adopted = adopt.adopt_backend(resolved_settings, output_directory, progress)
    raise typer.Exit(0 if is_adopted else 1)
