"""The pins of an adopted directory, its package's dependencies, and its install command."""

import subprocess
import tomllib

import pytest

from bench.config import Interpreter
from bench.environments import overlays
from bench.environments.installation import Environment
from bench.environments.runtime import Runtime
from bench.environments.spec import EnvironmentSpec
from bench.export.package import format_pyproject
from bench.export.requirements import create_requirements
from bench.registry import FRAMEWORKS, PREPARER


def create_managed_requirements(directory, framework_name, added_pins, has_workload_dependencies=False):
    framework = FRAMEWORKS[framework_name]
    (directory / overlays.PINS_FILE).write_text("\n".join(added_pins))
    interpreter = Environment(directory / "python", spec=EnvironmentSpec(framework))
    return create_requirements(
        Runtime(interpreter, overlays.Overlay(directory)),
        framework.python,
        [PREPARER, framework],
        [],
        has_workload_dependencies=has_workload_dependencies,
    )


def test_requirements_have_both_frameworks(tmp_path):
    added_pins = ["sympy==1.14.0", "torch==2.14.1"]
    requirements = create_managed_requirements(tmp_path, "megengine", added_pins)
    base_pins = FRAMEWORKS["megengine"].requirements_file.read_text().splitlines()
    assert requirements.format_file().splitlines()[1:] == base_pins + added_pins
    assert requirements.format_install_command() == (
        "python3.10 -m venv .venv && .venv/bin/pip install --no-deps -r requirements.txt ."
    )
    project = tomllib.loads(format_pyproject("_2x", requirements, []))["project"]
    assert (project["name"], project["requires-python"]) == ("stepbench-2x", "==3.10.*")
    assert {"torch==2.14.1", "megengine==1.13.0", "setuptools<80"} <= set(project["dependencies"])
    assert "sympy==1.14.0" not in project["dependencies"]


def test_cpu_build_is_installed_from_its_index(tmp_path):
    requirements = create_managed_requirements(tmp_path, "megengine", ["torch==2.14.1+cpu"])
    assert "uv pip install --torch-backend cpu --no-deps" in requirements.format_install_command()
    assert ("torch==2.14.1+cpu" in requirements.pins, "torch==2.14.1" in requirements.dependencies) == (1, 1)


def test_restricted_requirements_have_only_the_runtime(tmp_path):
    requirements = create_managed_requirements(tmp_path, "iree", []).restrict(FRAMEWORKS["iree"].runtime)
    assert [pin.partition("==")[0] for pin in requirements.pins] == FRAMEWORKS["iree"].runtime
    assert set(requirements.dependencies) <= set(requirements.pins)


@pytest.mark.parametrize("version", ["2.13.0", "2.17.0.dev20270101"])
def test_unmanaged_interpreter_gives_main_packages_and_declared_sources(tmp_path, monkeypatch, version):
    installed = f"Torch=={version}\ntorch==1.0\nnumpy==2.0\nsix==1.0\nin_house==1.0"
    monkeypatch.setattr(overlays, "query_interpreter", lambda *_: installed)
    declared = "in_house @ file:///wheels/in_house.whl"
    requirements = create_requirements(
        Runtime(Interpreter(tmp_path)), "3.12.3", [PREPARER], [declared], has_workload_dependencies=True
    )
    assert requirements.pins == [declared, f"torch=={version}", "numpy==2.0"]
    assert "--no-deps" not in requirements.format_install_command()


def test_install_command_stops_without_private_index(monkeypatch, tmp_path):
    monkeypatch.setenv("UV_INDEX", tmp_path.as_uri())
    requirements = create_managed_requirements(tmp_path, "torch", [], has_workload_dependencies=True)
    uv_command = requirements.format_install_command().rpartition(" && ")[2]
    assert str(tmp_path) not in uv_command
    monkeypatch.delenv("UV_INDEX")
    result = subprocess.run(["bash", "-c", uv_command], capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode != 0
    assert "UV_INDEX: parameter null or not set" in result.stderr
