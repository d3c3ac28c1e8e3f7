"""Configures the import system for a workload file: its neighbours, its package and its overrides."""

import ast
import importlib.util
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

from ..user_code import STANDARD_LIBRARY, list_neighbour_directories
from .overrides import apply_overrides
from .project import PACKAGE_DIRECTORIES, find_project, is_package

PACKAGE_ALIAS = "__project__"  # for a package whose name belongs to another module, such as `code`


class WorkloadLoader(SourceFileLoader):
    """Uses no bytecode cache, whose key does not cover `overrides`."""

    def __init__(self, name: str, file: Path, overrides: Mapping[str, str]) -> None:
        super().__init__(name, str(file))
        self.overrides = overrides

    def get_code(self, fullname: str) -> CodeType:
        source: bytes | ast.Module = self.get_data(self.path)
        if self.overrides:
            source = ast.parse(source, self.path)
            apply_overrides(source, self.overrides)
        return compile(source, self.path, "exec", dont_inherit=True)


@dataclass(frozen=True)
class OverrideFinder:
    """Applies `overrides` when another module imports the workload file by its name."""

    file: Path
    overrides: Mapping[str, str]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name.rpartition(".")[2] not in (self.file.stem, self.file.resolve().stem):
            return None
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin and Path(spec.origin).resolve() == self.file.resolve()):
            return None
        spec.loader = WorkloadLoader(name, Path(spec.origin), self.overrides)
        return spec


@dataclass(frozen=True)
class PackageFinder:
    """Finds the workload's package before a neighbour or an installed copy that has its name."""

    name: str
    directory: Path

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        if is_package(self.directory):
            return importlib.util.spec_from_file_location(name, self.directory / "__init__.py")
        portions = [self.directory, *(Path(entry, name) for entry in sys.path)]
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = [str(path) for path in dict.fromkeys(portions) if path.is_dir()]
        return spec


def create_module(name: str, workload_file: Path, overrides: Mapping[str, str]) -> ModuleType:
    """Add the module of `workload_file` to `sys.modules` as `name`, and return it without executing it."""
    project = find_project(workload_file)
    file = project.workload_file if project else workload_file
    spec_name = name
    if project and project.package_directory:
        package_name = _select_package_name(project.package_directory)
        sys.meta_path.insert(0, PackageFinder(package_name, project.package_directory))
        spec_name = ".".join([package_name, *file.parent.relative_to(project.package_directory).parts, name])
    if overrides:
        sys.meta_path.insert(0, OverrideFinder(workload_file, overrides))
    _extend_search_path(workload_file)

    spec = importlib.util.spec_from_file_location(spec_name, file)
    assert spec
    spec.loader = WorkloadLoader(name, file, overrides)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    module.__name__ = name  # as under `python -m`, only the spec names the package
    return module


def _select_package_name(directory: Path) -> str:
    name = directory.name
    if not name.isidentifier() or name in sys.stdlib_module_names or name in sys.modules:
        return PACKAGE_ALIAS
    # A namespace package never hides a regular one: `timm/` may hold scripts that import that library.
    installed = importlib.util.find_spec(name)
    return PACKAGE_ALIAS if installed and installed.origin and not is_package(directory) else name


def _extend_search_path(workload_file: Path) -> None:
    """Unlike under `python FILE.py`, a module of a package, such as `types.py`, must not shadow a library."""
    project = find_project(workload_file)
    directories = list_neighbour_directories(workload_file)
    neighbour_entries = [str(directory) for directory in reversed(directories)]
    root_entries = list(map(str, project.import_roots)) if project else []
    if project and project.package_directory:
        entries = [*sys.path, *root_entries, *neighbour_entries]
    elif any(map(is_package, directories)):
        entries = [*filter(_is_standard_library, sys.path), *neighbour_entries, *sys.path, *root_entries]
    else:
        entries = [*neighbour_entries, *sys.path, *root_entries]
    sys.path[:] = dict.fromkeys(entries)


def _is_standard_library(entry: str) -> bool:
    return Path(entry).is_relative_to(STANDARD_LIBRARY) and PACKAGE_DIRECTORIES.isdisjoint(Path(entry).parts)
