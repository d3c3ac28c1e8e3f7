"""Finds and loads the runs that a command's argument names."""

from pathlib import Path

from bench.analysis.results import BenchmarkResult, load_run
from bench.errors import UsageError
from bench.reporting.terminal import create_console, render_text
from bench.storage.runs import CELLS_FILE, find_run, find_runs, list_runs


def load_selected_run(
    results_directory: Path,
    run: str | None,
    *,
    warns_on_stderr: bool = False,
    shows_local_paths: bool = False,
) -> list[BenchmarkResult]:
    """Load `run`, an id or a directory. If it is None, load the newest, and name each unreadable run."""
    console = create_console(stderr=warns_on_stderr)

    def report_skipped(message: str) -> None:
        console.print(render_text(message), soft_wrap=True)

    return load_run(find_run(results_directory, run, report_skipped), shows_local_paths)


def find_selected_runs(results_directory: Path, name: str) -> list[Path]:
    """Return the runs of `name`: a run's id or directory, or a results directory."""
    is_run_id = (results_directory / name / CELLS_FILE).exists()
    if name and not is_run_id and Path(name).is_dir():
        return find_runs(Path(name))
    if not name or not (is_run_id or list_runs(results_directory)):  # an unset shell variable is empty
        raise UsageError(f"'{name}' is neither a directory nor the id of a run in {results_directory}.")
    return [find_run(results_directory, name, report_skipped=print)]
