"""Distinguishes the user's source files from those of libraries and of stepbench."""

import functools
import os
import sysconfig
import tempfile
import traceback
from pathlib import Path

from .errors import CellError, FaultSource, summarize_error
from .worker.project import PACKAGE_DIRECTORIES, find_project
from .workspace import Workspace

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
ADAPTERS_DIRECTORY = Path(__file__).parent
# A framework's native code has no frame, so its errors seem to be raised by the adapter that called it.
NATIVE_ERRORS = (RuntimeError, OSError, MemoryError, ImportError)


def is_library_file(workspace: Workspace, filename: str) -> bool:
    """`sys.prefix` cannot decide this: it can be `/usr`, with the user's project in `/usr/src/app`."""
    if filename == str(workspace.workload_file):
        return False
    path = Path(filename)
    project = find_project(workspace.workload_file)
    if project and project.package_directory and path.is_relative_to(project.package_directory):
        path = path.relative_to(project.package_directory)  # the workload's package may be an installed one
    libraries = filter(None, (STANDARD_LIBRARY, ADAPTERS_DIRECTORY, workspace.packages_directory))
    if not PACKAGE_DIRECTORIES.isdisjoint(path.parts) or any(map(path.is_relative_to, libraries)):
        return True
    # The project's directories are not listed, since `FileTracker` would take that for a read of their files.
    if not path.is_absolute() or any(
        map(path.is_relative_to, list_source_directories(workspace.workload_file))
    ):
        return False
    parents = set(path.parents) - set(workspace.workload_file.parents)
    return any(map(_has_distributions, parents))


@functools.cache
def _has_distributions(directory: Path) -> bool:
    """Return whether packages are installed there, as by `pip install --target`."""
    return any(directory.glob("*.dist-info"))


@functools.cache
def list_neighbour_directories(workload_file: Path) -> list[Path]:
    """Return the directory of `workload_file`, and that of its target if it is a symbolic link."""
    if workload_file.is_symlink():
        return [workload_file.parent, workload_file.resolve().parent]
    return [workload_file.parent]


@functools.cache
def list_source_directories(workload_file: Path) -> list[Path]:
    """Return the directory of the workload's project, if it has one, and then those of its neighbours."""
    directories = list_neighbour_directories(workload_file)
    project = find_project(workload_file)
    if project is None:
        return directories
    shared_directories = (Path(os.environ.get("HOME", "/")), Path(tempfile.gettempdir()))
    if any(path.is_relative_to(project.directory) for path in shared_directories):
        # For a package directly in `~`, `/tmp` or `/`, the other directories there are unrelated.
        return [*project.imported_paths, *directories]
    return [project.directory, *directories]


def get_relative_path(workload_file: Path, path: Path) -> Path:
    """Return `path`, which is under one of `list_source_directories`, as it is in a copy of the project."""
    project = find_project(workload_file)
    if project and path.is_relative_to(project.directory):
        return path.relative_to(project.directory)
    directory = next(filter(path.is_relative_to, list_neighbour_directories(workload_file)))
    return Path(get_workload_path(workload_file)).parent / path.relative_to(directory)


def get_workload_path(workload_file: Path) -> str:
    """Return the path of `workload_file` in a copy of its project."""
    project = find_project(workload_file)
    return str(project.workload_file.relative_to(project.directory)) if project else workload_file.name


def is_user_file(workspace: Workspace, filename: str) -> bool:
    """Return whether `filename` is under `list_source_directories`, and not in an environment there."""
    if _is_pseudo_file(filename):
        return _is_pseudo_file(workspace.workload_file.name)
    directories = list_source_directories(workspace.workload_file)
    return any(map(Path(filename).is_relative_to, directories)) and not is_library_file(workspace, filename)


def format_location(workspace: Workspace, filename: str, line_number: int | None) -> str:
    is_file = not _is_pseudo_file(filename)
    path = get_relative_path(workspace.workload_file, Path(filename)) if is_file else filename
    return f"{path}, line {line_number}"


def _is_pseudo_file(filename: str) -> bool:
    """Return whether it names interactive input, such as `<stdin>` or a notebook's cell."""
    return filename.startswith("<") and not filename.startswith(("<frozen", "<eval_with_key"))


def find_error_location(workspace: Workspace, error: BaseException) -> str | None:
    """Return the location of the innermost frame of `error` that is in the user's code."""
    frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno))
    for filename, line_number in reversed(frames):
        if is_user_file(workspace, filename):
            return format_location(workspace, filename, line_number)
    return None


def convert_exception(workspace: Workspace, error: Exception) -> CellError:
    """Return the failure that an unexpected `error` causes, with the user's line and what is at fault."""
    cell_error = CellError(summarize_error(error))
    if internal_location := _find_internal_location(error):
        cell_error = CellError(
            f"stepbench crashed in {internal_location}: {cell_error}", FaultSource.STEPBENCH
        )
    location = find_error_location(workspace, error)
    return cell_error.with_prefix(location) if location else cell_error


def _find_internal_location(error: BaseException) -> str | None:
    """Return the location in adapters/ that raised `error`, or the error that a compiler wrapped in it."""
    frames = traceback.extract_tb(error.__traceback__)
    is_python_error = type(error).__module__ == "builtins" and not isinstance(error, NATIVE_ERRORS)
    if is_python_error and frames and (file := Path(frames[-1].filename)).is_relative_to(ADAPTERS_DIRECTORY):
        return f"{file.relative_to(ADAPTERS_DIRECTORY.parent)}:{frames[-1].lineno}"
    inner_error = error.__context__
    if inner_error is not None and type(inner_error).__name__ in str(error):
        return _find_internal_location(inner_error)
    return None
