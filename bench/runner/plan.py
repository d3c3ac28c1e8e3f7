"""Turns the options of `bench run` into benchmarks, and rejects invalid input before any slow work."""

import fnmatch
import itertools
import shutil
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bench.analysis.likely_leaders import read_history, select_likely_leaders
from bench.config import (
    DEFAULT_BUDGET_S,
    DEFAULT_TIMEOUT_S,
    MAX_STEPS,
    MAX_THREADS,
    MODES,
    PRECISIONS,
    PROCESS_COUNT,
    QUICK_BUDGET_S,
    SlurmConfig,
)
from bench.environments.availability import find_unavailable_reason
from bench.environments.spec import PINNED_WHEELS, WheelSelection
from bench.environments.workload_file import Workload, read_workloads
from bench.errors import UsageError, build_unknown_name_error
from bench.registry import BACKENDS, BASELINES, WORKLOADS, Backend, get_framework
from bench.storage.keys import BenchmarkKey
from bench.storage.records import CellRecord
from bench.system import hardware, resource_limits

MAX_SEED = 2**32 - 1
MAX_DURATION_S = 1_000_000  # of --timeout and --budget


@dataclass(frozen=True)
class PlanOptions:
    """The options of `bench run`. An empty sequence or None selects the default."""

    workloads: Sequence[str] = ()
    all_workloads: bool = False
    backends: Sequence[str] = ()  # framework names or glob patterns
    devices: Sequence[str] = ()
    batch_sizes: Sequence[int] = ()
    precisions: Sequence[str] = ()
    modes: Sequence[str] = ()
    threads: int | None = None
    seed: int = 0
    timeout: float = DEFAULT_TIMEOUT_S
    budget: float | None = None
    pythons: Sequence[str] = ()  # FRAMEWORK=PATH
    wheels: WheelSelection = PINNED_WHEELS
    profile: bool = False
    resume: bool = False
    tune: bool = False
    slurm: SlurmConfig | None = None
    overrides: Sequence[str] = ()  # NAME=VALUE
    quick: bool = False
    results_directory: Path | None = None  # its runs guide `quick`


@dataclass(frozen=True)
class BenchmarkPlan:
    workload: Workload
    device: str
    batch_size: int | None  # None selects the workload's BATCH_SIZE
    precision: str
    mode: str
    backends: list[Backend]  # the baseline first
    weights_file: Path | None = None  # from `bench adopt --weights`
    omitted_backends: tuple[str, ...] = ()  # by `--quick`

    @property
    def baseline(self) -> Backend:
        return self.backends[0]

    @property
    def name(self) -> str:
        settings = (self.device, self.batch_size, self.precision, self.mode)
        parts = [str(setting) for setting in settings if setting not in (None, "fp32", "train")]
        return "-".join([self.workload.directory_name, *parts])

    @property
    def key(self) -> BenchmarkKey:
        return BenchmarkKey(self.workload.name, self.device, self.batch_size, self.precision, self.mode)

    @property
    def directory(self) -> str:
        """Relative to the run directory."""
        return f"cells/{self.name}"

    @property
    def has_unvalidated_input(self) -> bool:
        """Whether preparing the workload can reveal invalid input."""
        return self.batch_size is not None or bool(self.workload.overrides) or not self.workload.is_built_in


@dataclass(frozen=True)
class Plan:
    benchmarks: list[BenchmarkPlan]
    threads: int
    seed: int
    timeout: float
    pythons: dict[str, Path]  # by framework; each replaces a managed environment
    profile: bool
    budget: float
    resume: bool
    tune: bool
    is_thorough: bool  # the budget is for every cell, and no loser is stopped early
    wheels: WheelSelection
    slurm: SlurmConfig | None  # if set, `threads` applies only to preparing the workloads
    processes: int = PROCESS_COUNT
    records_curves: bool = True
    is_quick: bool = False  # if so, no cell takes the learning test
    # Those that `-b` names exactly. They are never left out, and never stopped early.
    named_backends: frozenset[str] = frozenset()
    backend_patterns: tuple[str, ...] = ()  # the values of `-b`


def create_plan(options: PlanOptions) -> Plan:
    """Raise `UsageError` if `options` are invalid."""
    validate_options(options, uses_slurm=options.slurm is not None)
    built_in_names = list(WORKLOADS) if options.all_workloads else []
    workloads = read_workloads([*built_in_names, *options.workloads], options.overrides)
    pythons = parse_pythons(options.pythons)
    for name in options.wheels.versions.keys() & pythons.keys():
        raise UsageError(f"--pin {name} and --python {name} each choose its version. Give one of them.")
    benchmarks = _list_benchmarks(workloads, options)
    named_backends = frozenset(options.backends).intersection(BACKENDS)
    if options.quick:
        history = read_history(options.results_directory) if options.results_directory else []
        benchmarks = [
            _omit_unlikely_backends(benchmark, named_backends, history, options.resume)
            for benchmark in benchmarks
        ]
    default_budget_s = QUICK_BUDGET_S if options.quick else DEFAULT_BUDGET_S
    return Plan(
        benchmarks=benchmarks,
        threads=1 if options.slurm else options.threads or resource_limits.get_default_thread_count(),
        seed=options.seed,
        timeout=options.timeout,
        pythons=pythons,
        profile=options.profile,
        budget=default_budget_s if options.budget is None else options.budget,
        is_thorough=options.budget is not None,
        tune=options.tune,
        resume=options.resume,
        wheels=options.wheels,
        slurm=options.slurm,
        records_curves=not options.quick,
        is_quick=options.quick,
        named_backends=named_backends,
        backend_patterns=tuple(options.backends),
    )


def validate_options(options: PlanOptions, uses_slurm: bool) -> None:
    """Validate what needs no file and no query to Slurm. `options.slurm` may be unset yet."""
    if sys.platform != "linux":
        raise UsageError("backends can be run only on Linux.")
    for mode in options.modes:
        if mode not in MODES:
            raise build_unknown_name_error("mode", mode, MODES, inference="infer", eval="infer")
    for batch_size in options.batch_sizes:
        if batch_size < 1:
            raise UsageError(f"--batch-size must be at least 1, not {batch_size}.")
    validate_threads(options.threads, MAX_THREADS if uses_slurm else len(hardware.list_cpus()))
    if not 0 <= options.seed <= MAX_SEED:
        raise UsageError(f"--seed must be from 0 to {MAX_SEED}, not {options.seed}.")
    if not 0 < options.timeout <= MAX_DURATION_S:
        raise UsageError(
            f"--timeout must be above 0 and at most {MAX_DURATION_S} seconds, not {options.timeout:g}."
        )
    if options.budget is not None and not 0 <= options.budget <= MAX_DURATION_S:
        raise UsageError(f"--budget must be from 0 to {MAX_DURATION_S} seconds, not {options.budget:g}.")
    if options.resume and not (options.workloads or options.all_workloads):
        raise UsageError("--resume goes with the command that it continues. Repeat that, and add --resume.")
    options.wheels.validate_devices(options.devices)


def validate_threads(threads: int | None, max_threads: int) -> None:
    if threads is not None and not 1 <= threads <= max_threads:
        raise UsageError(f"--threads must be from 1 to {max_threads} here, not {threads}.")


def validate_steps(steps: int) -> None:
    if not 1 <= steps <= MAX_STEPS:
        raise UsageError(f"--steps must be from 1 to {MAX_STEPS:,}, not {steps}.")


def parse_pythons(settings: Sequence[str]) -> dict[str, Path]:
    """Parse the values of `--python`, and return each interpreter by framework name."""
    pythons = {}
    for setting in settings:
        name, _, path = setting.partition("=")
        if not path:
            raise UsageError(f"--python takes FRAMEWORK=PATH, not '{setting}'.")
        framework = get_framework(name)
        executable = shutil.which(Path(path).expanduser())
        if not executable:
            raise UsageError(f"--python {setting}: that is not an executable file.")
        pythons[framework.name] = Path(executable).absolute()  # not resolved: the symlink selects the venv
    return pythons


def select_devices(names: Sequence[str], slurm: SlurmConfig | None = None) -> list[str]:
    """Return `names`, or all detected devices if it is empty. With `slurm`, the nodes validate them."""
    if slurm:
        detected = ["cpu"] if slurm.gpu_options is None else ["cpu", "cuda"]
    else:
        detected = list(hardware.detect_devices())
    for name in names:
        if name not in detected and not slurm:
            reason = hardware.DEVICE_ABSENCE_REASONS[name]
            raise UsageError(f"cannot run on {name}: {reason}. Found here: {', '.join(detected)}.")
    return list(dict.fromkeys(names or detected))


def _list_benchmarks(workloads: Sequence[Workload], options: PlanOptions) -> list[BenchmarkPlan]:
    devices = select_devices(["cpu"] if options.wheels.is_for_cpu else options.devices, options.slurm)
    device_precisions = _pair_devices_with_precisions(devices, options.precisions)
    batch_sizes: Sequence[int | None] = list(dict.fromkeys(options.batch_sizes)) or [None]
    modes = list(dict.fromkeys(options.modes or ["train"]))
    patterns = options.backends or ["*"]
    names = {name for pattern in patterns for name in _match_backends(pattern, modes, options.tune)}
    combinations = itertools.product(workloads, device_precisions, batch_sizes, modes)
    return [
        BenchmarkPlan(
            workload=workload,
            device=device,
            batch_size=batch_size,
            precision=precision,
            mode=mode,
            backends=_select_backends(names, device, mode),
        )
        for workload, (device, precision), batch_size, mode in combinations
    ]


def _select_backends(names: Collection[str], device: str, mode: str) -> list[Backend]:
    """Return the baseline of `device`, followed by the named backends that have `mode`, in registry order."""
    baseline = BASELINES[device]
    named_backends = [backend for backend in BACKENDS.values() if backend.name in names]
    return [
        baseline,
        *(backend for backend in named_backends if mode in backend.modes and backend != baseline),
    ]


def _omit_unlikely_backends(
    benchmark: BenchmarkPlan, named_backends: frozenset[str], history: Sequence[CellRecord], resume: bool
) -> BenchmarkPlan:
    """Omit nothing if that would leave only the baseline."""
    baseline, *others = benchmark.backends
    candidates = [backend for backend in others if not find_unavailable_reason(backend, benchmark.device)]
    names = named_backends | select_likely_leaders(candidates, benchmark.key, history)
    if resume:  # the interrupted run is now history too, and must not displace its own cells
        key = benchmark.key.without_batch_size()
        quick_cells = (cell for cell in history if cell.flags.get("quick"))
        names |= {cell.backend for cell in quick_cells if cell.benchmark.without_batch_size() == key}
    selected = [backend for backend in others if backend.name in names]
    if not selected:
        return benchmark
    omitted_names = tuple(backend.name for backend in candidates if backend.name not in names)
    return replace(benchmark, backends=[baseline, *selected], omitted_backends=omitted_names)


def _match_backends(pattern: str, modes: Sequence[str], is_tuned: bool) -> list[str]:
    """Return the names that match `pattern`. Raise `UsageError` unless one has a cell in `modes`."""
    framework_matches = [
        backend.name
        for backend in BACKENDS.values()
        if pattern in (backend.framework.name, backend.framework.family)
    ]
    matches = framework_matches or fnmatch.filter(BACKENDS, pattern)
    if not matches:
        raise build_unknown_name_error("backend", pattern, BACKENDS)
    supported_modes = [mode for name in matches for mode in BACKENDS[name].modes]
    if set(modes).isdisjoint(supported_modes):
        raise UsageError(f"{', '.join(matches)} cannot {modes[0]}. Add --mode {supported_modes[0]}.")
    default_matches = [name for name in matches if is_tuned or not BACKENDS[name].on_request]
    return default_matches or matches


def _pair_devices_with_precisions(devices: list[str], precisions: Sequence[str]) -> list[tuple[str, str]]:
    for name in precisions:
        if name not in PRECISIONS:
            raise build_unknown_name_error(
                "precision", name, PRECISIONS, float32="fp32", bfloat16="bf16", fp16="bf16"
            )
    if "tf32" in precisions and "cuda" not in devices:
        raise UsageError("--precision tf32 exists only on a CUDA GPU, and this run has none.")
    pairs = itertools.product(devices, dict.fromkeys(precisions or ["fp32"]))
    return [(device, precision) for device, precision in pairs if precision != "tf32" or device == "cuda"]
