"""`bench report`."""

__lazy_modules__ = ["bench.cli.run_lookup", "bench.reporting.terminal", "bench.runner.plan"]

from pathlib import Path
from typing import Annotated

import typer

from bench.cli.options import DEFAULT_RESULTS_DIRECTORY, ResultsOption, RunArgument, StepsOption
from bench.cli.run_lookup import load_selected_run
from bench.config import DEFAULT_STEPS
from bench.reporting.terminal import create_console
from bench.runner.plan import validate_steps


def write_report(
    output_file: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.html")] = Path("report.html"),
    run: RunArgument = None,
    steps: StepsOption = DEFAULT_STEPS,
    results_directory: ResultsOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Write a run's recommendations, charts, method and hardware as one file that opens offline."""
    validate_steps(steps)
    results = load_selected_run(results_directory, run)
    from dashboard import report  # an offline server has no Altair

    report.write_report(results, steps, output_file)
    create_console().print(f"Wrote {output_file}", soft_wrap=True)
