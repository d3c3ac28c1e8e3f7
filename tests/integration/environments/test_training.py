"""What `bench adopt` adds to an interpreter for training. The index is a directory of empty wheels."""

import io
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from rich.console import Console

from adapters.errors import Unavailable
from bench.config import Interpreter
from bench.environments import installation
from bench.environments.installation import Environment
from bench.environments.spec import PINNED_WHEELS, EnvironmentSpec, WheelSelection
from bench.environments.training import CHECKPOINT_PIN, ensure_training_runtime
from bench.registry import BACKENDS, PREPARER
from bench.reporting.progress import TerminalProgress
from support.commands import create_silent_progress
from support.factories.wheels import write_wheel
from support.paths import write_files


@pytest.fixture(autouse=True)
def local_index(tmp_path, monkeypatch):
    for release in ("2.13.0", "2.14.1+cu130", "2.14.1+cpu", "99.0"):
        write_wheel(tmp_path, "torch", release)
    write_wheel(tmp_path, "torch", "2.15.0", tag="cp39-cp39-linux_x86_64")
    write_wheel(tmp_path, *CHECKPOINT_PIN.split("=="))
    for name in ("safetensors", "timm", "jax", "jaxlib"):
        write_wheel(tmp_path, name, "0.1")
    write_files(tmp_path, {"uv.toml": f"offline = true\nno-index = true\nfind-links = ['{tmp_path}']"})
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))


def create_runtime(directory, backend_name, packages_by_framework, dependencies=(), wheels=PINNED_WHEELS):
    """Give each framework a virtual environment with the metadata of its packages, as for `--python`."""
    interpreters = {}
    for framework_name, versions in packages_by_framework.items():
        venv.create(directory / framework_name, symlinks=True)
        interpreters[framework_name] = Interpreter(directory / framework_name / "bin/python")
        (site_directory,) = (directory / framework_name).glob("lib/*/site-packages")
        for name, version in versions.items():
            metadata = f"Name: {name}\nVersion: {version}"
            write_files(site_directory, {f"{name}-{version}.dist-info/METADATA": metadata})
    backend = BACKENDS[backend_name]
    return ensure_training_runtime(
        backend, dependencies, interpreters, wheels, create_silent_progress(), directory
    )


@pytest.mark.parametrize(
    ("reference_version", "is_for_cpu", "expected"),
    [
        ("2.13.0+cu126", False, "2.13.0"),
        ("2.15.0", False, "2.14.1+cu130"),
        ("2.15.0", True, "2.14.1+cpu"),
    ],
)
def test_torch_is_added_in_a_release_that_has_a_wheel(tmp_path, reference_version, is_for_cpu, expected):
    packages = {"torch": {"torch": reference_version}, "jax": {"jax": "0.1"}}
    runtime = create_runtime(tmp_path, "jax-jit", packages, ("timm",), WheelSelection(is_for_cpu=is_for_cpu))
    assert set(runtime.overlay.pins.values()) == {f"torch=={expected}", "timm==0.1", CHECKPOINT_PIN}
    subprocess.run(
        [*runtime.command, "-c", "import torch, timm, safetensors"], env=runtime.environ, check=True
    )


def test_lowering_framework_is_added_in_the_verified_version(tmp_path):
    torch = {"torch": "2.15.0"}
    packages = {"torch": torch, "iree": torch, "jax": {"jax": "0.1", "jaxlib": "0.1"}}
    runtime = create_runtime(tmp_path, "iree-stablehlo", packages, ("safetensors<0.2",))
    assert runtime.overlay.versions == dict.fromkeys(["jax", "jaxlib", "safetensors"], "0.1")


@pytest.mark.parametrize(
    ("has_cuda", "dependencies", "expected_names"),
    [
        (False, (), {"nvidia-cublas"}),
        (False, ("kernels",), {"nvidia-cublas", "kernels", "triton"}),
        (True, (), {"triton"}),  # JAX has the library
    ],
)
def test_added_torch_has_only_needed_cuda_packages(
    tmp_path, monkeypatch, has_cuda, dependencies, expected_names
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "sync", lambda: None)
    monkeypatch.setattr(installation, "get_python_path", lambda _: Path(sys.executable))
    pins = installation.read_pins(EnvironmentSpec(PREPARER, has_cuda=True))
    write_wheel(tmp_path, *pins["torch"].split("=="), requires=["triton", "nvidia-cublas"])
    for name in ("triton", "nvidia-cublas"):
        write_wheel(tmp_path, *pins[name].replace("-", "_").split("=="))
    write_wheel(tmp_path, "kernels", "0.1", requires=["triton"])
    backend = BACKENDS["jax-jit"]
    specs = [EnvironmentSpec(framework, has_cuda=has_cuda) for framework in (PREPARER, backend.framework)]
    interpreters = {spec.framework.name: Environment(Path(sys.executable), spec=spec) for spec in specs}
    output = io.StringIO()
    with TerminalProgress(Console(file=output, width=200)) as progress:
        runtime = ensure_training_runtime(backend, dependencies, interpreters, PINNED_WHEELS, progress)
    assert runtime.overlay.pins.keys() == {"torch", "safetensors", *expected_names}
    assert f"To be downloaded for jax: {', '.join(runtime.overlay.pins.values())}" in output.getvalue()


def test_complete_interpreter_gets_no_overlay(tmp_path):
    packages = {"torch": {"torch": "2.8.0a0+nv", "safetensors": "0.1"}}
    assert create_runtime(tmp_path, "torch-eager", packages, ("timm",)).overlay is None


def test_failed_installation_names_packages_and_interpreter(tmp_path):
    for wheel in tmp_path.glob("safetensors-*.whl"):
        wheel.unlink()
    with pytest.raises(Unavailable, match=f"training needs {CHECKPOINT_PIN} in {tmp_path}/torch/bin/python"):
        create_runtime(tmp_path, "torch-eager", {"torch": {"torch": "2.15.0"}})
