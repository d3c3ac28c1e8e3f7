"""Builds a backend that runs the workload's Python, inside the user's process."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...backend import Backend
from ...inference.predictor import Runtime
from ...job import Job
from ...shapes.programs import create_backend
from ...worker.project import find_project, is_package
from ..eager import Eager
from ..standalone.batch_validator import BatchValidator
from ..workload.loader import WORKLOAD_MODULE_NAME, preserve_generators


def load_workload_runtime(backend_class: type[Backend], job: Job) -> Runtime:
    _refuse_module_conflicts(job)
    is_compiled = backend_class is not Eager
    takes_any_shape = issubclass(backend_class, Eager) and not backend_class.traces_model
    with preserve_generators(), _preserve_arguments():
        validate = BatchValidator(job).validate if is_compiled else None  # before a backend patches operators
        return Runtime(create_backend(backend_class, job), validate, takes_any_shape, is_compiled)


def _refuse_module_conflicts(job: Job) -> None:
    """Python would reuse an imported module in place of the copy, and so run another model."""
    for name, file in _list_module_files(job.workspace.workload_file).items():
        module: Any = sys.modules.get(name)
        if not (imported_file := getattr(module, "__file__", None)):
            continue
        overrides = getattr(module.__loader__, "overrides", job.config.overrides)
        if Path(imported_file).read_bytes() != file.read_bytes() or overrides != job.config.overrides:
            raise ImportError(
                f"this process has imported {imported_file} as {name}, and the predictor needs {file} under "
                "that name. Load it in another process, or adopt a backend that saves its program"
            )


def _list_module_files(workload_file: Path) -> dict[str, Path]:
    """Return the copy's source files, by the name under which the workload imports each."""
    project = find_project(workload_file)
    roots = [*(project.import_roots if project else []), workload_file.parent]
    files = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file
        for root in roots
        if not (project and is_package(root))  # its modules are imported under the package's name
        for file in root.rglob("*.py")
        if file != workload_file
    }
    return files | {WORKLOAD_MODULE_NAME: workload_file}


@contextlib.contextmanager
def _preserve_arguments() -> Iterator[None]:
    arguments = sys.argv.copy()
    try:
        yield
    finally:
        sys.argv[:] = arguments
