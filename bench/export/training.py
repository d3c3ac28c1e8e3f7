"""Writes a directory that trains, and tests it by running its `train.py`."""

import re
import shutil
from pathlib import Path

from adapters.errors import CellError
from adapters.worker import requests
from bench.environments import script_metadata
from bench.environments.overlays import PRINT_PYTHON_VERSION, query_interpreter
from bench.environments.runtime import Runtime
from bench.environments.training import CHECKPOINT_PIN, ensure_training_runtime
from bench.export.adoption import Adoption, AdoptionResult
from bench.export.output_directory import create_output_directory
from bench.export.package import TEMPLATE_DIRECTORY, Package, write_package
from bench.export.requirements import create_requirements
from bench.export.trial import run_trial
from bench.export.workload_files import copy_workload_files
from bench.registry import PREPARER

SCRIPT_FILE = "train.py"
# The first step runs in eager PyTorch, and so does a shape until it has recurred.
TRIAL_STEP_COUNTS = (20, 500)
COMPILED_STEP_COUNT = re.compile(r"(\d+) compiled")


def adopt_training(adoption: Adoption) -> AdoptionResult:
    cell, directory, preparer = adoption.cell, adoption.directory, adoption.preparer
    plan = adoption.settings.plan
    dependencies = plan.benchmarks[0].workload.dependencies
    runtime = ensure_training_runtime(
        cell.backend,
        dependencies,
        adoption.interpreters,
        plan.wheels,
        adoption.progress,
        adoption.scratch_directory,
    )
    adoption.progress.start_activity("writing the directory")
    package = _create_package(adoption, runtime, dependencies)
    assert PREPARER.state_transfer
    preparer.start(PREPARER.state_transfer)
    preparer.send(requests.Build())
    files = preparer.send(requests.ListWorkloadFiles()).files
    with create_output_directory(directory):
        notes = copy_workload_files(files, directory)
        shutil.copyfile(TEMPLATE_DIRECTORY / SCRIPT_FILE, directory / SCRIPT_FILE)
        cell.context.spec.write(directory / cell.context.workspace.spec_file.name)
        write_package(directory, package, notes)

    adoption.progress.start_activity(f"testing {SCRIPT_FILE}")
    weights_file = adoption.scratch_directory / "weights.npz"
    _train_compiled_steps(adoption, runtime, weights_file)
    preparer.send(requests.LoadWeights(weights_file))
    return AdoptionResult(
        f"{SCRIPT_FILE} ran, and its weights fit the model",
        [*notes, f"It requires {', '.join(package.requirements.dependencies)}."],
        [package.requirements.format_install_command(), f".venv/bin/python {SCRIPT_FILE}"],
        function_name="compile_step",
    )


def _create_package(adoption: Adoption, runtime: Runtime, dependencies: tuple[str, ...]) -> Package:
    cell = adoption.cell
    frameworks = [PREPARER, *cell.backend.frameworks]
    packages, _ = script_metadata.split_requirements(dependencies)
    requirements = create_requirements(
        runtime,
        query_interpreter(runtime.interpreter, PRINT_PYTHON_VERSION),
        frameworks,
        [CHECKPOINT_PIN, *packages],
        has_workload_dependencies=bool(packages),
    )
    return Package(cell, adoption.settings.step_ms, frameworks, requirements, TEMPLATE_DIRECTORY / "training")


def _train_compiled_steps(adoption: Adoption, runtime: Runtime, weights_file: Path) -> None:
    for step_count in TRIAL_STEP_COUNTS:
        output = run_trial(
            adoption.directory,
            runtime,
            adoption.directory / SCRIPT_FILE,
            [f"--steps={step_count}", f"--output={weights_file}"],
            working_directory=adoption.scratch_directory,
            timeout=adoption.preparer.timeout,
        )
        if any(map(int, COMPILED_STEP_COUNT.findall(output)[-1:])):
            return
    raise CellError(f"{SCRIPT_FILE} ran every step in eager PyTorch, and none on {adoption.cell.name}.")
