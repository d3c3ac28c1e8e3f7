"""Runs a script of an adopted directory as its user will: without stepbench, and from another directory."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from adapters.errors import CellError
from adapters.standalone.settings import WORKLOAD_DIRECTORY
from bench.environments.runtime import Runtime
from bench.export.output_directory import remove_entries

FILE_ERROR = re.compile(r"no such file|not found|not exist|open", re.IGNORECASE)  # in any library's words


def run_trial(
    directory: Path,
    runtime: Runtime,
    script: Path,
    arguments: Sequence[str],
    *,
    working_directory: Path,
    timeout: float,
) -> str:
    """Return the output of `script`, or raise `CellError`. Remove what it adds to `directory`."""
    written_paths = set(directory.iterdir())
    try:
        result = subprocess.run(
            [*runtime.command, script.absolute(), *arguments],
            cwd=working_directory,
            env=runtime.environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired as error:
        raise CellError(f"{script.name} did not end within {timeout:g} s") from error
    finally:
        remove_entries(directory, retained_paths=written_paths)
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise CellError(f"{script.name} ended with {cause.removesuffix('.')}.{_format_hint(cause)}")
    return result.stdout


def _format_hint(cause: str) -> str:
    copy_hint = f" Copy what it lacks into the directory {WORKLOAD_DIRECTORY}/"
    if "No module named" in cause:
        return f"{copy_hint}, or list the package in the workload file's `# /// script` block."
    return f"{copy_hint}." if FILE_ERROR.search(cause) else ""
