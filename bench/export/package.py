"""Writes the files that every adopted directory has, which make it a package that pip can install."""

import json
import re
import shutil
import string
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from adapters.codec import encode_json
from adapters.job_config import JobConfig
from adapters.standalone.settings import MANIFEST_PACKAGE, SETTINGS_FILE, Settings
from adapters.user_code import get_workload_path
from bench.export.output_directory import get_import_name
from bench.export.requirements import Requirements
from bench.registry import ADAPTERS_DIRECTORY, FRAMEWORKS, Backend, Framework
from bench.reporting.formatting import format_number, strip_control_characters
from bench.runner.cell import CellState
from bench.system import hardware

TEMPLATE_DIRECTORY = Path(__file__).with_name("template")
PACKAGE_PATHS = ("__init__.py", SETTINGS_FILE, MANIFEST_PACKAGE)


@dataclass(frozen=True)
class Package:
    cell: CellState
    step_ms: float | None  # of the stored measurement
    frameworks: Sequence[Framework]  # those whose adapters it imports
    requirements: Requirements
    template_directory: Path  # has `__init__.py` and `README.md`
    data_paths: Sequence[str] = ()  # what pip installs besides `PACKAGE_PATHS`


def write_package(directory: Path, package: Package, notes: Sequence[str]) -> None:
    """`notes` are added to the README's summary."""
    copy_adapters(package.frameworks, directory / MANIFEST_PACKAGE)
    shutil.copyfile(package.template_directory / "__init__.py", directory / "__init__.py")
    import_name = get_import_name(directory)
    texts = {
        SETTINGS_FILE: _format_settings(package.cell),
        "requirements.txt": package.requirements.format_file(),
        "pyproject.toml": format_pyproject(import_name, package.requirements, package.data_paths),
        "README.md": _fill_template(
            package.template_directory / "README.md",
            name=import_name,
            summary=_format_summary(package, notes),
            install=package.requirements.format_install_command(),
        ),
    }
    for name, text in texts.items():
        (directory / name).write_text(text, encoding="utf-8")


def copy_adapters(frameworks: Sequence[Framework], destination: Path) -> None:
    """Copy the `adapters` package, without the adapters of other frameworks."""
    excluded_names = FRAMEWORKS.keys() - {framework.name for framework in frameworks}
    for file in ADAPTERS_DIRECTORY.rglob("*.py"):
        relative_path = file.relative_to(ADAPTERS_DIRECTORY)
        if relative_path.parts[0] not in excluded_names:
            target = destination / relative_path
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)


def format_pyproject(import_name: str, requirements: Requirements, data_paths: Sequence[str]) -> str:
    # With the prefix, pip never takes it for a package of an index.
    distribution_name = "-".join(["stepbench", *re.findall(r"[a-z\d]+", import_name.lower(), re.ASCII)])
    return _fill_template(
        TEMPLATE_DIRECTORY / "pyproject.toml.in",
        distribution=distribution_name,
        name=import_name,
        python=requirements.python_version,
        dependencies=json.dumps(requirements.dependencies, indent=4),
        paths=json.dumps([*PACKAGE_PATHS, *data_paths]),
    )


def _fill_template(file: Path, **values: str) -> str:
    return string.Template(file.read_text(encoding="utf-8")).substitute(values)


def create_settings(backend: Backend, config: JobConfig) -> Settings:
    """Return the settings that do not depend on the workload."""
    framework = backend.framework
    environ = framework.get_environment_variables(config.device, config.precision)
    build_entries = [framework.resolve_entry(backend.compile)] if backend.compile else []
    if backend.lower:
        lowering_framework = backend.frameworks[-1]
        build_entries.insert(0, lowering_framework.resolve_entry(backend.lower.entry))
        environ = lowering_framework.get_environment_variables("cpu", config.precision) | environ
    return Settings(
        backend=backend.name,
        run=framework.resolve_entry(backend.run),
        build_entries=build_entries,
        needs_graph=backend.needs_graph,
        config=config,
        environ=environ,
    )


def _format_settings(cell: CellState) -> str:
    spec = cell.context.spec
    settings = replace(
        create_settings(cell.backend, cell.context.config),
        workload=get_workload_path(cell.context.workspace.workload_file),
        batch_size=spec.batch_size,
        scheduled=spec.options.scheduled,
        has_variable_shapes=spec.shapes is not None,
    )
    return json.dumps(json.loads(encode_json(settings)), indent=2) + "\n"


def _format_summary(package: Package, notes: Sequence[str]) -> str:
    cell = package.cell
    config = cell.context.config
    batch_size = cell.context.spec.batch_size
    lines = [
        f"Workload:  {cell.context.workspace.workload_file.name}",
        f"Backend:   {cell.name} ({cell.backend.summary})",
        f"Settings:  {config.device}, batch {batch_size}, {config.precision}, {config.threads} threads",
        f"Verified:  {hardware.detect_devices()[config.device]}",
    ]
    lines += [f"Override:  {name} = {literal}" for name, literal in config.overrides.items()]
    if package.step_ms:
        lines.append(f"Measured:  {format_number(package.step_ms)} ms a step")
    lines += [f"Workaround: {workaround}" for workaround in sorted(cell.metrics.workarounds)]
    return textwrap.indent("\n".join(map(strip_control_characters, [*lines, *notes])), "    ")
