"""Digests of all that a result depends on. `--resume` reuses a cell only if its fingerprint is equal."""

import functools
import hashlib
import json
import os
import subprocess
from dataclasses import asdict
from pathlib import Path

from bench.config import Interpreter
from bench.environments.installation import Environment, identify_packages
from bench.registry import ADAPTERS_DIRECTORY, PREPARER, Backend, Framework
from bench.runner.builder import Interpreters
from bench.runner.plan import BenchmarkPlan, Plan
from bench.system import hardware

BENCH_DIRECTORY = Path(__file__).parents[1]
# A workload has a separate digest, and `bench adopt` stores no result.
UNHASHED_PACKAGES = ("workloads", "export")
# Environment variables with these prefixes change the speed of any framework. A manifest can add more.
VARIABLE_PREFIXES = (
    "OMP_",
    "GOMP_",
    "KMP_",
    "MKL_",
    "OPENBLAS_",
    "MALLOC_",
    "LD_PRELOAD",
    "CUDA_VISIBLE",
    "NVIDIA_TF32",
)
LIST_PACKAGES_SCRIPT = """import importlib.metadata, sys
print(sys.version, sorted(f"{found.name} {found.version}" for found in importlib.metadata.distributions()))"""
LIST_PACKAGES_TIMEOUT_S = 60


def compute_benchmark_digest(
    plan: Plan, benchmark: BenchmarkPlan, workload_digest: str, interpreters: Interpreters
) -> str:
    """Hash what the cells of `benchmark` share. `workload_digest` covers the code, weights and batches."""
    benchmark_settings = [benchmark.device, benchmark.precision, benchmark.mode]
    explicit_budget_s = plan.budget if plan.is_thorough else None  # the default differs with `--quick`
    plan_settings = [plan.threads, plan.seed, explicit_budget_s, plan.processes, plan.tune]
    machine: object
    if plan.slurm:
        machine = plan.slurm.hardware_selection
    else:
        machine = [asdict(hardware.describe_hardware(benchmark.device)), len(hardware.list_cpus())]
    shared_frameworks = (PREPARER, benchmark.baseline.framework)
    return _hash_values(
        workload_digest,
        benchmark.workload.overrides,
        benchmark_settings,
        plan_settings,
        machine,
        _select_variables(VARIABLE_PREFIXES),
        [_describe_framework(framework, interpreters) for framework in shared_frameworks],
        hash_source_code(BENCH_DIRECTORY, ADAPTERS_DIRECTORY),
    )


def compute_cell_fingerprint(benchmark_digest: str, backend: Backend, interpreters: Interpreters) -> str:
    frameworks = [_describe_framework(framework, interpreters) for framework in backend.frameworks]
    cxx_version = hardware.read_cxx_version() if backend.needs_cxx else None
    return f"{benchmark_digest}-{_hash_values(frameworks, repr(cxx_version))}"


def get_benchmark_digest(cell_fingerprint: str | None) -> str | None:
    return cell_fingerprint and cell_fingerprint.partition("-")[0]


@functools.cache
def hash_source_code(bench_directory: Path, adapters_directory: Path) -> str:
    """Hash the manifests, and the modules at any depth except those of `UNHASHED_PACKAGES`."""
    bench_files = [
        file
        for file in bench_directory.rglob("*.py")
        if file.relative_to(bench_directory).parts[0] not in UNHASHED_PACKAGES
    ]
    adapter_files = [*adapters_directory.rglob("*.py"), *adapters_directory.glob("*/*.toml")]
    files = [*sorted(bench_files), *sorted(adapter_files)]
    return _hash_values([hashlib.sha256(file.read_bytes()).hexdigest() for file in files])


@functools.lru_cache
def list_packages(*python_command: str) -> str | None:
    """Return an encoding of the interpreter's version and its packages, or None if it does not run."""
    command = [*python_command, "-c", LIST_PACKAGES_SCRIPT]
    try:
        return subprocess.run(command, capture_output=True, timeout=LIST_PACKAGES_TIMEOUT_S).stdout.hex()
    except (OSError, subprocess.TimeoutExpired):
        return None  # its cells report the cause


def _describe_framework(framework: Framework, interpreters: Interpreters) -> object:
    interpreter = interpreters.get(framework.name)
    packages: object = None
    if isinstance(interpreter, Environment):
        packages = identify_packages(interpreter.spec)
    elif isinstance(interpreter, Interpreter):
        packages = list_packages(*interpreter.command)
    return [packages, _select_variables(tuple(framework.variable_prefixes))]


def _select_variables(prefixes: tuple[str, ...]) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


def _hash_values(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
