"""`bench show`."""

__lazy_modules__ = [
    "bench.analysis.overview",
    "bench.analysis.results",
    "bench.cli.run_lookup",
    "bench.reporting",
    "bench.runner.plan",
]

import sys
from typing import Annotated

import typer

from bench.analysis.overview import build_overviews
from bench.analysis.results import concat_frames
from bench.cli.options import DEFAULT_RESULTS_DIRECTORY, ResultsOption, RunArgument, StepsOption
from bench.cli.run_lookup import load_selected_run
from bench.config import DEFAULT_STEPS
from bench.errors import build_unknown_name_error
from bench.reporting import cell_text, formats, tables, terminal
from bench.runner.plan import validate_steps


def show_run(
    run: RunArgument = None,
    steps: StepsOption = DEFAULT_STEPS,
    output_format: Annotated[str, typer.Option("--format", metavar="table|json|csv|markdown")] = "table",
    results_directory: ResultsOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Print a run's tables and recommendations again."""
    format_names = ["table", *formats.FORMATTERS]
    if output_format not in format_names:
        raise build_unknown_name_error("format", output_format, format_names, md="markdown")
    validate_steps(steps)
    if output_format != "table":
        results = load_selected_run(results_directory, run, warns_on_stderr=True)
        sys.stdout.write(formats.FORMATTERS[output_format](results, steps))
        return
    results = load_selected_run(results_directory, run, shows_local_paths=True)
    console = terminal.create_console()
    for result in results:
        # soft_wrap keeps the `bench adopt` command on one line.
        console.print(tables.render_benchmark(result, steps), soft_wrap=True)
    for overview in build_overviews(results):
        console.print(tables.render_overview(overview), soft_wrap=True)
    console.print(f"{cell_text.format_status_counts(concat_frames(results))}.")
    console.print(terminal.render_text(f"Results: {results[0].run_directory}"), soft_wrap=True)
