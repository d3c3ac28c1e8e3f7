"""Formats the commands that act on stored results: `bench adopt`, and `bench run --resume`."""

import dataclasses
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.analysis.results import BenchmarkResult
from bench.config import DEFAULT_TIMEOUT_S, DEFAULT_VARIANT
from bench.environments.workload_file import read_workload
from bench.registry import WORKLOADS
from bench.reporting import terminal
from bench.storage.records import CellRecord
from bench.storage.run_paths import RunPaths, format_relative, load_paths


def format_adopt_command(result: BenchmarkResult, backend: str) -> str:
    """Unless `result.shows_local_paths`, omit paths outside the working directory: `--run` supplies them."""
    cell = result.cells_by_backend[backend]
    run_directory = result.run_directory.resolve()
    paths = load_paths(run_directory.name)
    options = {
        "mode": None if result.key.mode == "train" else result.key.mode,
        "device": result.key.device,
        "batch-size": result.key.batch_size,
        "precision": None if result.key.precision == "fp32" else result.key.precision,
        **_get_settings(cell),
        "variant": None if cell.tuned == DEFAULT_VARIANT else cell.tuned,
        "results": _format_path(result, run_directory.parent),
        "run": run_directory.name,
    }
    arguments = ["adopt", _format_workload(result, paths) or result.key.workload, backend]
    arguments += [f"--set={setting}" for setting in _list_overrides(result, paths)]
    arguments += _format_options(options)
    arguments += _list_environment_options(result, cell, paths)
    arguments += ["-o", "adopted"]
    return f"{_format_executable(result)} {shlex.join(arguments)}"


def format_resume_command(results: Sequence[BenchmarkResult]) -> str:
    """Return the command that completes one run's `results`. A hidden path gets a placeholder."""
    first, cell = results[0], results[0].first_cell
    run_directory = first.run_directory.resolve()
    paths = load_paths(run_directory.name)
    workloads = [
        _format_workload(result, paths) or f"PATH/{result.first_cell.workload_stem}.py" for result in results
    ]
    arguments = ["run", *workloads]
    arguments += [f"--backend={pattern}" for pattern in str(cell.flags.get("backends", "")).split()]
    has_one_kind = all((result.key.precision, result.key.mode) == ("fp32", "train") for result in results)
    for result in results:
        key = result.key
        arguments += [f"--set={setting}" for setting in _list_overrides(result, paths)]
        # A benchmark's directory names its batch size only if --batch-size gave it.
        has_batch_size = f"-{key.device}-{key.batch_size}" in result.first_cell.directory
        arguments += _format_options(
            {"device": key.device, "batch-size": key.batch_size if has_batch_size else None}
        )
        arguments += [] if has_one_kind else _format_options({"precision": key.precision, "mode": key.mode})
    results_directory = _format_path(first, run_directory.parent) or "PATH/results"
    arguments += _format_options(
        {
            **_get_settings(cell),
            "budget": cell.flags.get("budget") if cell.flags.get("thorough") else None,
            "results": None if results_directory == "./results" else results_directory,
        }
    )
    arguments += [f"--{name}" for name in ("tune", "quick") if cell.flags.get(name)]
    arguments += _list_environment_options(first, cell, paths)
    return f"{_format_executable(first)} {shlex.join(dict.fromkeys(arguments))} --resume"


def _get_settings(cell: CellRecord) -> dict[str, object]:
    timeout = cell.flags.get("timeout")
    return {
        "threads": cell.threads,
        "seed": cell.seed,
        "timeout": None if timeout == DEFAULT_TIMEOUT_S else timeout,
    }


def _format_options(options: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in options.items() if value is not None]


def _list_overrides(result: BenchmarkResult, paths: RunPaths) -> list[str]:
    overrides = paths.overrides.get(result.key.workload) if result.shows_local_paths else None
    return [f"{name}={literal}" for name, literal in (overrides or result.first_cell.overrides).items()]


def _list_environment_options(result: BenchmarkResult, cell: CellRecord, paths: RunPaths) -> list[str]:
    options = [f"--pin={pin}" for pin in str(cell.flags.get("pin", "")).split()]
    if "cpu_wheels" in cell.flags:
        options.append("--cpu-wheels")
    frameworks = cell.flags.get("python")
    if not isinstance(frameworks, list):
        return options
    for framework in map(str, frameworks):
        if framework not in paths.pythons:
            options.append(f"--python={framework}=PATH")
        elif python := _format_path(result, Path(paths.pythons[framework])):
            options.append(f"--python={framework}={python}")
    return options


def _format_path(result: BenchmarkResult, path: Path) -> str | None:
    is_shown = result.shows_local_paths and str(path).isprintable()
    return str(path) if is_shown else format_relative(path)


def _format_workload(result: BenchmarkResult, paths: RunPaths) -> str | None:
    """Return None if the file's path is hidden."""
    cell = result.first_cell
    local_file = paths.workloads.get(result.key.workload)
    if local_file and Path(local_file).is_file():
        return _format_path(result, Path(local_file))
    if cell.workload_file and cell.workload_file.startswith("./"):
        return cell.workload_file
    stem = cell.workload_stem
    # A user's file may have the same name as a built-in workload.
    if stem in WORKLOADS:
        built_in = dataclasses.replace(read_workload(stem), overrides=cell.overrides)
        if built_in.hash_with_imports({}) == cell.workload_hash:
            return stem
    return f"./{stem}.py"


def _format_executable(result: BenchmarkResult) -> str:
    if result.shows_local_paths:
        return terminal.format_executable()
    script = Path(sys.executable).with_name("bench")  # Streamlit replaces `sys.argv`
    if shutil.which("bench") or not script.exists():
        return "bench"
    return shlex.quote(format_relative(script) or "bench")
