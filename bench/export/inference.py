"""Writes a directory that predicts, and compares its predictor with eager PyTorch."""

import dataclasses
import mmap
import shutil
from pathlib import Path

import numpy as np

from adapters import allocator
from adapters.errors import Mismatch
from adapters.inference.interface import PREPARED_DIRECTORY, PROGRAM_DIRECTORY, Interface
from adapters.instruction_sets import read_instruction_sets
from adapters.standalone.settings import WORKLOAD_DIRECTORY
from adapters.verification import verdict
from adapters.verification.table import tabulate_distances
from adapters.worker import requests
from bench.config import Interpreter
from bench.environments import script_metadata
from bench.environments.installer import get_package_name
from bench.environments.overlays import Overlay
from bench.environments.runtime import Runtime
from bench.export.adoption import Adoption, AdoptionResult
from bench.export.output_directory import create_output_directory, get_import_name
from bench.export.package import TEMPLATE_DIRECTORY, Package, write_package
from bench.export.requirements import Requirements, create_requirements
from bench.export.trial import run_trial
from bench.export.workload_files import copy_workload_files
from bench.registry import PREPARER, Backend
from bench.reporting.formatting import join_words

INFERENCE_TEMPLATE_DIRECTORY = TEMPLATE_DIRECTORY / "inference"
ELF_HEADER = b"\x7fELF\x02\x01\x01"  # 64-bit and little-endian. PyTorch stores its archives uncompressed.


def adopt_inference(adoption: Adoption) -> AdoptionResult:
    cell, directory, preparer = adoption.cell, adoption.directory, adoption.preparer
    backend = cell.backend
    adoption.progress.start_activity("writing the directory")
    runtime = _get_runtime(adoption)
    package = Package(
        cell,
        adoption.settings.step_ms,
        frameworks=[backend.framework, PREPARER] if _needs_preparer(backend) else [backend.framework],
        requirements=_create_requirements(adoption, runtime),
        template_directory=INFERENCE_TEMPLATE_DIRECTORY,
        data_paths=[PREPARED_DIRECTORY, PROGRAM_DIRECTORY, WORKLOAD_DIRECTORY],
    )
    assert PREPARER.predictor_export
    preparer.start(PREPARER.predictor_export)
    preparer.send(requests.Build())
    with create_output_directory(directory):
        notes = _write_predictor_files(adoption)
        write_package(directory, package, notes)

    adoption.progress.start_activity("testing the predictor")
    batch_sizes = _compare_predictor(adoption, runtime)
    sizes_clause = f" at batch sizes {join_words(list(map(str, batch_sizes)))}" if batch_sizes else ""
    return AdoptionResult(
        f"and its predictor matches eager PyTorch{sizes_clause}",
        notes,
        [package.requirements.format_install_command()],
        function_name="load_predictor",
    )


def _runs_workload(backend: Backend) -> bool:
    return not (backend.needs_graph or backend.has_program)


def _needs_preparer(backend: Backend) -> bool:
    """Return whether the backend's runtime includes the preparer's framework."""
    framework = backend.framework
    return set(PREPARER.versioned) <= set(framework.runtime or framework.packages)


def _get_runtime(adoption: Adoption) -> Runtime:
    cell = adoption.cell
    interpreter = adoption.interpreters[cell.backend.framework.name]
    assert isinstance(interpreter, Interpreter)
    overlay_directory = cell.context.workspace.packages_directory if _runs_workload(cell.backend) else None
    return Runtime(interpreter, Overlay(overlay_directory) if overlay_directory else None)


def _create_requirements(adoption: Adoption, runtime: Runtime) -> Requirements:
    backend = adoption.cell.backend
    dependencies = adoption.settings.plan.benchmarks[0].workload.dependencies
    packages, _ = script_metadata.split_requirements(dependencies if _runs_workload(backend) else ())
    requirements = create_requirements(
        runtime,
        adoption.cell.metrics.versions["python"],
        [backend.framework],
        packages,
        has_workload_dependencies=bool(packages),
    )
    workload_pins = requirements.restrict(list(map(get_package_name, packages))).pins if packages else []
    requirements = dataclasses.replace(
        requirements, dependencies=[*requirements.dependencies, *workload_pins]
    )
    return requirements.restrict(backend.framework.runtime)


def _write_predictor_files(adoption: Adoption) -> list[str]:
    """Return the lines that describe the predictor."""
    cell, directory, preparer = adoption.cell, adoption.directory, adoption.preparer
    programs = cell.metrics.programs
    request = requests.ExportPredictor(
        directory.absolute(), has_program=bool(programs), needs_graph=not _needs_preparer(cell.backend)
    )
    preparer.send(request)
    interface = dataclasses.replace(
        Interface.read(directory),
        instruction_sets=read_instruction_sets() if any(map(_has_machine_code, programs)) else [],
        retains_memory=allocator.WORKAROUND in cell.metrics.workarounds,
    )
    interface.write(directory)
    for program in programs:
        (directory / PROGRAM_DIRECTORY).mkdir(exist_ok=True)
        shutil.copyfile(program, directory / PROGRAM_DIRECTORY / program.name)
    notes = _describe_predictor(interface, cell.context.workspace.weights_file)
    if _runs_workload(cell.backend):
        notes += copy_workload_files(preparer.send(requests.ListWorkloadFiles()).files, directory)
    return notes


def _describe_predictor(interface: Interface, weights_file: Path | None) -> list[str]:
    call = interface.call
    arguments = [f"{path} ({tensor.rank}-D {tensor.dtype})" for path, tensor in call.inputs.items()]
    arguments += [f"{path}={literal}" for path, literal in call.constants.items() if literal]
    weights = weights_file.name if weights_file else "those that model() returns, since there is no --weights"
    batch_size = f"fixed, since {interface.layout_blocker}" if interface.layout_blocker else "any"
    lines = [f"Weights:   {weights}", f"Inputs:    {', '.join(arguments)}", f"Batch size: {batch_size}"]
    if interface.has_real_inputs:
        lines.append(
            f"{PREPARED_DIRECTORY}/ has a batch of data(), since the model raises on constant inputs."
        )
    return lines + [
        f"Returned as None, since it is not a tensor: {path}" for path in interface.omitted_outputs
    ]


def _has_machine_code(program: Path) -> bool:
    """Return whether `program` embeds an ELF object. A graph's kernels are chosen when it is loaded."""
    if not program.stat().st_size:  # the weights file of a model without weights, which `mmap` rejects
        return False
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(ELF_HEADER) >= 0


def _compare_predictor(adoption: Adoption, runtime: Runtime) -> list[int]:
    """Return the batch sizes at which it has the tolerance of verification, or raise `CellError`."""
    directory, preparer = adoption.directory.absolute(), adoption.preparer
    inputs = preparer.send(requests.WriteTrialInputs(adoption.scratch_directory))
    run_trial(
        directory,
        runtime,
        INFERENCE_TEMPLATE_DIRECTORY / "trial.py",
        [str(directory), get_import_name(directory), *map(str, inputs.files)],
        working_directory=adoption.scratch_directory,
        timeout=preparer.timeout,
    )
    distances = tabulate_distances({1: preparer.send(requests.MeasureTrialOutputs()).distances})
    tolerances = verdict.TOLERANCES[adoption.cell.context.config.precision]
    checks = verdict.evaluate_distances(distances, verdict.compute_median_eager_errors(distances), tolerances)
    if mismatch := verdict.describe_mismatch(checks | {"waived": np.zeros_like(checks["passed"])}):
        raise Mismatch(f"in the predictor, {mismatch.removeprefix('step 1: ')}")
    return inputs.batch_sizes
