"""Creates, lists and finds the run directories of a results directory: `RESULTS/RUN_ID/`."""

import functools
import os
import re
import secrets
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from pathlib import Path

from bench.errors import UsageError, build_unknown_name_error
from bench.storage import parquet, schema

CELLS_FILE = parquet.get_file_name("cells")
RUN_ID_TIME_FORMAT = "%Y%m%d-%H%M%S"  # the start of a run's id
RUN_ID_PATTERN = re.compile(r"\d{8}-\d{6}")
MAX_SUGGESTED_RUNS = 10

# Changes whenever a file does. A copy can preserve a modification time, but not a status change time.
type Signature = tuple[int, ...]


def create_run_directory(results_directory: Path) -> Path:
    run_id = f"{datetime.now(UTC):{RUN_ID_TIME_FORMAT}}-{secrets.token_hex(2)}"
    run_directory = results_directory / run_id
    try:
        run_directory.mkdir(parents=True)
    except OSError as error:
        raise UsageError(
            f"cannot write to the results directory {results_directory}: {error.strerror}. "
            "Pass --results DIR."
        ) from error
    return run_directory


def list_runs(results_directory: Path) -> list[Path]:
    """Return the run directories that have results, newest first."""
    return [results_directory / run_id for run_id in read_signatures(results_directory)]


def find_runs(directory: Path) -> list[Path]:
    """Return `directory` if it is a run, and otherwise the runs in it, oldest first."""
    run_directories = [directory] if (directory / CELLS_FILE).exists() else list_runs(directory)[::-1]
    if not run_directories:
        cause = (
            f"neither it nor a subdirectory has {CELLS_FILE}" if directory.is_dir() else "no such directory"
        )
        raise UsageError(f"there are no runs in the directory {directory}: {cause}.")
    return run_directories


def read_signatures(results_directory: Path) -> dict[str, Signature]:
    """Return the signature of each run's cells by the name of its directory, newest run first."""
    try:
        names = [path.name for path in results_directory.iterdir()]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UsageError(
            f"cannot read the results directory {results_directory}: {error.strerror}."
        ) from error
    signatures = {name: _read_signature(f"{results_directory}/{name}/{CELLS_FILE}") for name in names}
    runs = [(name, signature) for name, signature in signatures.items() if signature is not None]
    return dict(sorted(runs, key=lambda run: _get_sort_key(results_directory, *run), reverse=True))


def read_run_signature(run_directory: Path) -> tuple[Signature | None, ...]:
    """Cover every table of a run, and the entries of its directory."""
    files = [run_directory / parquet.get_file_name(name) for name in schema.TABLES]
    return tuple(map(_read_signature, [run_directory, *files]))


def _read_signature(path: str | Path) -> Signature | None:
    """Return None if there is no such file. One that cannot be read has a signature, and so gets reported."""
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return (error.errno or 0,)
    return status.st_ino, status.st_size, status.st_ctime_ns


def _get_sort_key(results_directory: Path, name: str, signature: Signature) -> tuple[str, str]:
    if RUN_ID_PATTERN.match(name):
        return name, name
    return _read_recorded_id(results_directory / name, signature), name


@functools.lru_cache(maxsize=4096)
def _read_recorded_id(run_directory: Path, _signature: Signature) -> str:
    """Return the id that a renamed run stored. An unreadable run may be the newest, and so sorts as that."""
    try:
        run_id = str(parquet.read_table(run_directory, "cells", ["run_id"])["run_id"][0])
    except UsageError:
        return "~"
    return run_id if RUN_ID_PATTERN.match(run_id) else ""


def parse_run_time(run_id: str | None) -> datetime | None:
    """Return the time at which a run started, or None if `run_id` does not start with one."""
    try:
        return datetime.strptime((run_id or "")[: len("YYYYmmdd-HHMMSS")], RUN_ID_TIME_FORMAT).replace(
            tzinfo=UTC
        )
    except ValueError:
        return None


def find_newest_run(run_directories: Iterable[Path], report_skipped: Callable[[str], object]) -> Path | None:
    """Return the first readable run. Call `report_skipped` with the error of each one before it."""
    for run_directory in run_directories:
        try:
            parquet.read_table(run_directory, "cells")
        except UsageError as error:
            report_skipped(f"Skipped: {error}")
        else:
            return run_directory
    return None


def find_run(results_directory: Path, run: str | None, report_skipped: Callable[[str], object]) -> Path:
    """Return the run whose id or directory is `run`, or the newest readable run if `run` is None."""
    if run and Path(run, CELLS_FILE).is_file():
        return Path(run)
    directories = {directory.name: directory for directory in list_runs(results_directory)}
    if run and directories and run not in directories:
        raise build_unknown_name_error("run", run, list(directories)[:MAX_SUGGESTED_RUNS])
    run_directory = directories.get(run) if run else find_newest_run(directories.values(), report_skipped)
    if run_directory is None:
        subject = "readable runs" if directories else "runs"
        raise UsageError(
            f"there are no {subject} in {results_directory}. "
            "Start one with `bench run --all`, or pass --results DIR."
        )
    return run_directory
