"""Paths inside a run directory. A run can come from anyone, so its names and symlinks are untrusted."""

import os
from pathlib import Path

from adapters.errors import FaultSource
from bench.config import LOG_FILE, REFERENCE_DIRECTORY
from bench.errors import UsageError
from bench.storage.records import CellRecord


def resolve_run_path(run_directory: Path, relative_path: str) -> Path:
    """Return a path in the run, or raise `UsageError` if it leads outside. Use this for every file access."""
    path = run_directory / relative_path
    if "\0" in relative_path or not Path(os.path.realpath(path)).is_relative_to(run_directory.resolve()):
        raise UsageError(f"the run {run_directory.name} is damaged: {relative_path} lies outside it")
    return path


def get_cell_directory(run_directory: Path, cell: CellRecord) -> Path:
    return resolve_run_path(run_directory, cell.directory)


def list_cell_files(run_directory: Path, cell: CellRecord) -> dict[str, Path]:
    """Return the regular files of `cell` by relative name. stepbench writes no symlinks, and follows none."""
    cell_directory = get_cell_directory(run_directory, cell)
    entries = os.walk(cell_directory, onerror=_raise_permission_error)
    paths = sorted(Path(parent, name) for parent, _, names in entries for name in names)
    files = {str(path.relative_to(cell_directory)): path for path in paths}
    if cell.fault_source == FaultSource.REFERENCE.value and cell_directory.name != REFERENCE_DIRECTORY:
        log_name = f"{REFERENCE_DIRECTORY}/{LOG_FILE}"
        files[log_name] = resolve_run_path(run_directory, str(Path(cell.directory).parent / log_name))
    return {name: path for name, path in files.items() if path.is_file() and not path.is_symlink()}


def _raise_permission_error(error: OSError) -> None:
    """A run that was shared has no cell directories, which is no error."""
    if isinstance(error, PermissionError):
        raise error
