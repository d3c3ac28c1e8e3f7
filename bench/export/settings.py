"""Turns the options of `bench adopt` into a plan of one cell, configured as it was last measured."""

import contextlib
import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.config import DEFAULT_VARIANT
from bench.environments.availability import find_unavailable_reason
from bench.environments.spec import WheelSelection
from bench.environments.workload_file import Workload, read_workloads
from bench.errors import UsageError, build_unknown_name_error
from bench.progress import Progress
from bench.registry import BACKENDS, BASELINES, Backend
from bench.reporting.formatting import join_words
from bench.runner.plan import Plan, PlanOptions, create_plan, parse_pythons
from bench.runner.run_context import open_runners
from bench.storage import parquet, run_paths, runs
from bench.storage.encoding import decode_records
from bench.storage.keys import BENCHMARK_COLUMNS
from bench.storage.migrations import migrate_variant
from bench.storage.records import CellRecord
from bench.system import hardware

MEASUREMENT_COLUMNS = [*BENCHMARK_COLUMNS, "backend", "status", "workload_hash", "step_ms", "noisy"]
MEASUREMENT_COLUMNS += ["threads", "seed", "tuned", "flags", "device_name", "cpu", "cpu_id"]


@dataclass(frozen=True)
class AdoptOptions:
    """The options that select a stored measurement. None matches any value."""

    device: str | None = None
    batch_size: int | None = None
    precision: str | None = None
    threads: int | None = None
    seed: int | None = None
    variant: str | None = None

    def is_subset_of(self, other: "AdoptOptions") -> bool:
        pairs = zip(dataclasses.astuple(self), dataclasses.astuple(other), strict=True)
        return all(value is None or value == other_value for value, other_value in pairs)


@dataclass(frozen=True)
class AdoptSettings:
    plan: Plan
    variant: str  # empty for the default
    step_ms: float | None  # of the stored measurement, unless there is none or it was noisy


def resolve_settings(
    workload: str,
    backend: str,
    options: AdoptOptions,
    *,
    mode: str = "train",
    weights_file: Path | None = None,
    overrides: Sequence[str] = (),
    timeout: float,
    pythons: Sequence[str],
    wheels: WheelSelection,
    results_directory: Path,
    run_id: str | None = None,
    progress: Progress,
) -> AdoptSettings:
    """Complete `options` from a stored measurement. `run_id` supplies the paths that a command omits."""
    if backend not in BACKENDS:
        raise build_unknown_name_error("backend", backend, BACKENDS)
    _validate_weights_file(weights_file, mode)
    if options.variant:
        options = dataclasses.replace(options, variant=migrate_variant(options.variant))
    if run_id:
        paths = run_paths.load_paths(run_id)
        workload = paths.workloads.get(workload, workload)
        overridden = parse_pythons(pythons).keys() | wheels.versions.keys()
        saved_pythons = [f"{name}={path}" for name, path in paths.pythons.items() if name not in overridden]
        pythons = [*pythons, *saved_pythons]
        if paths.results and not (results_directory / run_id).is_dir():
            results_directory = Path(paths.results)
        run_directories = [results_directory / run_id]
    else:
        run_directories = runs.list_runs(results_directory)

    selected_workload, *other_workloads = read_workloads([workload], overrides)
    if other_workloads:
        raise UsageError("bench adopt builds one workload, so --set takes one value for each constant.")
    base_options = PlanOptions(
        workloads=[workload],
        backends=[backend],
        modes=[mode],
        overrides=overrides,
        timeout=timeout,
        pythons=pythons,
        wheels=wheels,
        budget=0,
    )
    create_cell_plan = functools.partial(_create_cell_plan, base_options, BACKENDS[backend])
    candidates = _iterate_candidates(run_directories, selected_workload, backend, mode, options, wheels)
    measurement = _select_measurement(candidates, create_cell_plan, progress)
    selected_options = _get_options(measurement) if measurement else options
    plan = create_cell_plan(selected_options, weights_file and weights_file.absolute())

    variants = BACKENDS[backend].variants.get(plan.benchmarks[0].device, [])
    if options.variant is not None and options.variant not in (DEFAULT_VARIANT, *variants):
        raise build_unknown_name_error("variant", options.variant, [DEFAULT_VARIANT, *variants])
    if run_id and not measurement:
        progress.print_message(
            f"Found no run {run_id} that verified {backend} with this code, these options and this hardware. "
            "It is built from the options alone, and its step time may differ."
        )
    variant = selected_options.variant or ""
    return AdoptSettings(
        plan,
        variant=variant if variant in variants else "",
        step_ms=measurement.step_ms if measurement and not measurement.noisy else None,
    )


def _validate_weights_file(file: Path | None, mode: str) -> None:
    if file and mode == "train":
        raise UsageError(
            "--weights goes with --mode infer. To continue training, load the weights in model()."
        )
    if file and not file.is_file():
        raise UsageError(f"--weights {file} is not a file.")


def _get_options(cell: CellRecord) -> AdoptOptions:
    return AdoptOptions(
        device=cell.benchmark.device,
        batch_size=cell.benchmark.batch_size,
        precision=cell.benchmark.precision,
        threads=cell.threads,
        seed=cell.seed,
        variant=cell.tuned or DEFAULT_VARIANT,
    )


def _create_cell_plan(
    base_options: PlanOptions, backend: Backend, options: AdoptOptions, weights_file: Path | None = None
) -> Plan:
    devices = ["cpu"] if base_options.wheels.is_for_cpu else hardware.detect_devices()
    supported_devices = [device for device in devices if not find_unavailable_reason(backend, device)]
    default_device = supported_devices[-1] if supported_devices else "cpu"
    plan_options = dataclasses.replace(
        base_options,
        devices=[default_device if options.device is None else options.device],
        batch_sizes=[] if options.batch_size is None else [options.batch_size],
        precisions=["fp32" if options.precision is None else options.precision],
        threads=options.threads,
        seed=options.seed or 0,
    )
    plan = create_plan(plan_options)
    benchmark = dataclasses.replace(plan.benchmarks[0], backends=[backend], weights_file=weights_file)
    if reason := find_unavailable_reason(backend, benchmark.device):
        raise UsageError(f"{backend.name} cannot run on {benchmark.device}: {reason}.")
    return dataclasses.replace(plan, benchmarks=[benchmark], processes=1, records_curves=False)


def _iterate_candidates(
    run_directories: list[Path],
    workload: Workload,
    backend: str,
    mode: str,
    options: AdoptOptions,
    wheels: WheelSelection,
) -> Iterator[tuple[str, list[CellRecord]]]:
    """Yield each run's id, with its verified cells of this file, hardware and framework version."""
    cpu_id = hardware.describe_hardware("cpu").cpu_id

    def is_candidate(cell: CellRecord) -> bool:
        return (
            cell.is_verified
            and cell.backend == backend
            and cell.benchmark.mode == mode
            and cell.workload_key.has_file(workload.name, workload.hash)
            and options.is_subset_of(_get_options(cell))
            and cell.flags.get("pin") == wheels.flags.get("pin")
            and cell.machine.is_reproducible_on(
                device_name=hardware.detect_devices().get(cell.benchmark.device),
                cpu_id=cpu_id,
                core_count=len(hardware.list_cpus()),
            )
        )

    for run_directory in run_directories:
        try:
            cells = decode_records(
                CellRecord, parquet.read_table(run_directory, "cells", MEASUREMENT_COLUMNS)
            )
        except UsageError:
            continue
        if candidates := list(filter(is_candidate, cells)):
            yield run_directory.name, candidates


def _select_measurement(
    candidates: Iterator[tuple[str, list[CellRecord]]],
    create_cell_plan: Callable[[AdoptOptions], Plan],
    progress: Progress,
) -> CellRecord | None:
    """Return the newest candidate whose imported code is unchanged too."""
    workload_hash = None
    for run_id, cells in candidates:
        if workload_hash is None:
            workload_hash = _compute_workload_hash(create_cell_plan(_get_options(cells[0])), progress)
        matches = [cell for cell in cells if cell.workload_hash == workload_hash]
        if len(matches) > 1:
            flags = join_words(_list_distinguishing_flags(matches))
            raise UsageError(
                f"the run {run_id} measured that in {len(matches)} ways. Choose one with {flags}."
            )
        if matches:
            return matches[0]
    return None


def _list_distinguishing_flags(cells: list[CellRecord]) -> list[str]:
    values_by_flag = {
        "--device": [cell.benchmark.device for cell in cells],
        "--batch-size": [str(cell.benchmark.batch_size) for cell in cells],
        "--precision": [cell.benchmark.precision for cell in cells],
    }
    return [flag for flag, values in values_by_flag.items() if len(set(values)) > 1]


def _compute_workload_hash(plan: Plan, progress: Progress) -> str:
    """Run the workload file, since only that shows what it imports. Return an empty string if it fails."""
    (benchmark,) = plan.benchmarks
    if benchmark.workload.is_built_in:
        return benchmark.workload.hash_with_imports({})
    # The baseline needs no export of the graph.
    baseline_benchmark = dataclasses.replace(benchmark, device="cpu", backends=[BASELINES["cpu"]])
    baseline_plan = dataclasses.replace(plan, benchmarks=[baseline_benchmark])
    with (
        tempfile.TemporaryDirectory() as run_directory,
        open_runners(baseline_plan, Path(run_directory), progress) as (runner,),
    ):
        # Edited code may reject the stored batch size. An error of the file itself recurs in the build.
        with contextlib.suppress(UsageError):
            runner.prepare_ahead()
        return runner.workload_hash if runner.digest else ""
