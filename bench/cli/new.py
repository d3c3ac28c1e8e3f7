"""`bench new`."""

__lazy_modules__ = ["bench.reporting"]

import shlex
from pathlib import Path
from typing import Annotated

import typer

from bench.errors import UsageError
from bench.reporting import terminal

TEMPLATE_FILE = Path(__file__).parents[1] / "workloads" / "template.py"


def create_workload_file(file: Annotated[Path, typer.Argument(metavar="FILE.py")]) -> None:
    """Write a commented workload file that runs as it is."""
    if file.suffix != ".py":
        raise UsageError(f"a workload file's name ends in .py, and {file} does not.")
    try:
        with file.open("xb") as stream:
            stream.write(TEMPLATE_FILE.read_bytes())
    except FileExistsError as error:
        raise UsageError(f"{file} exists, and was left as it is. Choose another name.") from error
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}.") from error
    command = f"{terminal.format_executable()} run {shlex.quote(str(file))}"
    terminal.create_console().print(f"Wrote {file}. Run it with: {command}", soft_wrap=True)
