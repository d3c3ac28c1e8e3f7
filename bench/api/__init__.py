"""The Python API, which `bench` exports. docs/automation.md describes it."""

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

import pandas as pd

from bench.analysis.results import concat_frames, load_runs
from bench.api.arguments import encode_arguments, replace_flags
from bench.api.child_process import run_in_child_process
from bench.cli.options import DEFAULT_RESULTS_DIRECTORY
from bench.errors import UsageError
from bench.storage.runs import find_runs

__all__ = ["UsageError", "load_results", "run"]

type StrPath = str | PathLike[str]
type Repeated[Value] = Value | Iterable[Value] | None
type Settings = Mapping[str, object] | Repeated[str]  # as a string, a setting is KEY=VALUE


def run(
    workloads: Repeated[StrPath] = None,
    *,
    all: bool = False,
    backend: Repeated[str] = None,
    device: Repeated[str] = None,
    batch_size: Repeated[int] = None,
    precision: Repeated[str] = None,
    mode: Repeated[str] = None,
    set: Settings = None,
    threads: int | None = None,
    seed: int | None = None,
    timeout: float | None = None,
    quick: bool = False,
    budget: float | None = None,
    tune: bool = False,
    resume: bool = False,
    profile: bool = False,
    python: Settings = None,
    pin: Settings = None,
    cpu_wheels: bool = False,
    slurm: Settings = None,
    results: StrPath | None = None,
) -> pd.DataFrame:
    """Verify and time `workloads` as `bench run` does, print its output, and return a row for each cell.

    Each keyword is the option of that name, and None selects the option's default:

        bench.run("gpt.py", backend=["jax-jit", "torch-*"], batch_size=64, set={"DEPTH": [4, 8]})

    Raise `UsageError` for invalid input. A backend's failure is no exception: see the `status` column.
    """
    arguments = encode_arguments(locals())
    try:
        run_directory = run_in_child_process(arguments)
    except UsageError as error:
        raise UsageError(replace_flags(str(error))) from None
    return load_results(run_directory)


def load_results(directory: StrPath = DEFAULT_RESULTS_DIRECTORY) -> pd.DataFrame:
    """Return a row for each cell in `directory`: one run, or all runs of a results directory, oldest first.

    Raise `UsageError` if there is no run, or if one cannot be read.
    """
    if not isinstance(directory, str | PathLike):
        raise UsageError(f"`directory` must be a path, not {type(directory).__name__}.")
    run_directories = find_runs(Path(directory).expanduser())
    return concat_frames(load_runs(run_directories)).reset_index(drop=True)
