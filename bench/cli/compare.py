"""`bench compare`."""

__lazy_modules__ = [
    "bench.analysis",
    "bench.analysis.results",
    "bench.cli.run_lookup",
    "bench.reporting.comparison",
    "bench.reporting.comparison_formats",
    "bench.reporting.terminal",
]

import sys
from pathlib import Path
from typing import Annotated

import typer

from bench.analysis import comparison
from bench.analysis.results import load_runs
from bench.cli.options import DEFAULT_RESULTS_DIRECTORY, ResultsOption
from bench.cli.run_lookup import find_selected_runs
from bench.config import DEFAULT_THRESHOLD_PERCENT
from bench.errors import UsageError, build_unknown_name_error
from bench.reporting.comparison import render_comparison
from bench.reporting.comparison_formats import FORMATTERS
from bench.reporting.terminal import create_console


def compare_runs(
    old: Annotated[str, typer.Argument(help="A run's id or directory, or a results directory.")],
    new: Annotated[str, typer.Argument(help="The run or results directory to compare with it.")],
    threshold: Annotated[
        float, typer.Option(metavar="PERCENT", help="A smaller change of step time does not count.")
    ] = DEFAULT_THRESHOLD_PERCENT,
    output_format: Annotated[str, typer.Option("--format", metavar="table|json|markdown")] = "table",
    results_directory: ResultsOption = DEFAULT_RESULTS_DIRECTORY,
) -> None:
    """Report what got slower, faster, wrong or broken, and which versions changed."""
    if not threshold >= 0:  # also rejects NaN
        raise UsageError(f"--threshold is a percentage of 0 or more, not {threshold:g}.")
    format_names = ["table", *FORMATTERS]
    if output_format not in format_names:
        raise build_unknown_name_error("format", output_format, format_names, md="markdown")
    old_runs = find_selected_runs(results_directory, old)
    new_runs = find_selected_runs(results_directory, new)
    if common_runs := set(map(Path.resolve, old_runs)) & set(map(Path.resolve, new_runs)):
        raise UsageError(f"OLD and NEW both have the run {min(common_runs)}. Pass different runs.")
    differences = comparison.compare_runs(load_runs(old_runs), load_runs(new_runs), threshold)
    if output_format == "table":
        create_console().print(render_comparison(differences))
    else:
        sys.stdout.write(FORMATTERS[output_format](differences))
    raise typer.Exit(differences.verdict.value)
