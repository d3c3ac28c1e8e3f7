"""Selections of the real backends, and those of tests/planted."""

import dataclasses
import json

import pandas as pd

from bench.environments import installation
from bench.environments.spec import PINNED_WHEELS, EnvironmentSpec
from bench.environments.training import ensure_training_runtime
from bench.registry import BACKENDS, FRAMEWORKS, PREPARER
from bench.verification import learning
from support.commands import create_silent_progress

LEARNING_STEPS = learning.LEARNING_STEPS  # before the `planted_backends` fixture lowers it
ONE_PER_FRAMEWORK = ("torch-script", "xla-lazy", "megengine-dump", "iree-torch", "jax-jit")
_CPU_BACKENDS = [backend for backend in BACKENDS.values() if "cpu" not in backend.unavailable]
TRAINING_BACKENDS = [backend.name for backend in _CPU_BACKENDS if "train" in backend.modes]
INFERENCE_BACKENDS = [backend.name for backend in _CPU_BACKENDS if "infer" in backend.modes]
DEFAULT_BACKENDS = [name for name, each in BACKENDS.items() if "train" in each.modes and not each.on_request]
PROGRAM_SUFFIXES = {
    "torch-aoti": ".pt2",
    "torch-export": ".pt2",
    "torch-script": ".pt",
    "megengine-dump": ".mge",
    "iree-torch": ".vmfb",
    "iree-stablehlo": ".vmfb",
}


def create_planted_backend(like, entry):
    """Return the class `entry` of tests/planted as a backend, in the environment of the backend `like`."""
    _, class_name = entry.split(":")
    return dataclasses.replace(BACKENDS[like], name=class_name, run=entry, baseline=[], stock=False)


def get_environment_pythons():
    """Return the built interpreters as `--python` would name them, so that workers see PYTHONPATH."""
    specs = {name: EnvironmentSpec(framework) for name, framework in FRAMEWORKS.items()}
    return {name: installation.get_python_path(spec) for name, spec in specs.items()}


def get_training_runtime(backend_name):
    """Return the interpreter with torch, safetensors and the framework that `bench adopt` uses.

    Run `[*runtime.command, script]` with `env=runtime.environ`. The environments must be built.
    """
    progress = create_silent_progress()
    backend = BACKENDS[backend_name]
    specs = map(EnvironmentSpec, [PREPARER, *backend.frameworks])
    interpreters = installation.ensure_environments(specs, progress)
    return ensure_training_runtime(backend, (), interpreters, PINNED_WHEELS, progress)


def assert_conformance(cell, backend, run_directory, program_stem):
    """Assert what holds in training and in inference."""
    assert (cell.status, cell.reason) == ("verified", "")
    assert 0 < cell.update_error < 1e-4
    assert min(cell.step_ms, cell.compile_s, cell.toolchain_s, cell.peak_memory_mb) > 0
    assert (cell.graph_breaks, cell.recompiles, cell.fallbacks) == (0, 0, "")
    if backend.path != "eager":
        assert cell.graphs >= 1
        assert max(len(file.read_text()) for file in (run_directory / cell.folder / "graphs").iterdir()) > 300
    if backend.has_program:
        assert cell.program.startswith(program_stem + PROGRAM_SUFFIXES.get(backend.name, "."))
        files = (run_directory / cell.folder).glob(f"{program_stem}.*")
        assert cell.program_bytes == sum(file.stat().st_size for file in files) > 1000
    else:
        assert pd.isna(cell.program)

    versions = json.loads(cell.versions)
    assert versions.pop("python") == backend.framework.python
    assert set(versions) == {package for framework in backend.frameworks for package in framework.packages}
    requirements = "".join(framework.requirements_file.read_text() for framework in backend.frameworks)
    pins = set(requirements.replace("-gpu==", "==").split())  # a GPU build is recorded without its suffix
    assert {f"{name}=={version}" for name, version in versions.items()} <= pins
