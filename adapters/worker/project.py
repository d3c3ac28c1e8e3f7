"""Finds the project whose code a workload file imports, from its import statements and the directory tree."""

import ast
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

PROJECT_MARKERS = ("pyproject.toml", "setup.py", ".git")
ADOPTED_FILE = "adopted.json"
ADOPTED_MARKER = f"../{ADOPTED_FILE}"  # the copy of a project in an adopted directory has no other marker
SOURCE_DIRECTORY = "src"
PACKAGE_DIRECTORIES = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class Project:
    workload_file: Path  # the target of a symbolic link, if that is what lies in the project
    directory: Path  # contains all other paths
    import_roots: list[Path]  # the directories of the top-level packages
    package_directory: Path | None  # of the top-level package that contains `workload_file`
    imported_paths: list[Path]  # the top-level packages and modules that `workload_file` imports


@functools.cache
def find_project(workload_file: Path) -> Project | None:
    """Return None for a file that imports only libraries and its neighbours, even inside a package."""
    try:
        tree = ast.parse(workload_file.read_bytes())
    except (OSError, SyntaxError, ValueError):  # a backend without torch is adopted without the file
        return None
    modules = list(_iterate_absolute_imports(tree))
    level = max((node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)), default=0)
    files = [workload_file.resolve(), workload_file] if workload_file.is_symlink() else [workload_file]
    return next(filter(None, (_find_enclosing_project(file, modules, level) for file in files)), None)


def has_module(directory: Path, name: str) -> bool:
    """A directory without Python source is not a namespace package: it may hold data or logs."""
    path = directory / name
    return _exists(directory / f"{name}.py") or (os.path.isdir(path) and any(path.glob("*.py")))  # noqa: PTH112


def is_package(directory: Path) -> bool:
    """An adopted directory is a package, but not one of the project that it contains."""
    return _exists(directory / "__init__.py") and not _exists(directory / ADOPTED_FILE)


def _exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110  # before Python 3.14, `Path.exists` raises `PermissionError`


def _iterate_absolute_imports(tree: ast.Module) -> Iterator[list[str]]:
    """Yield the components of each imported name, except those of the standard library."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            modules = (f"{prefix}{alias.name}".split(".") for alias in node.names)
            yield from (module for module in modules if module[0] not in sys.stdlib_module_names)


def _find_enclosing_project(file: Path, modules: list[list[str]], level: int) -> Project | None:
    modules = [module for module in modules if not _is_neighbour(file, module)]
    package_directory = _find_package(file, modules, level)
    packages = [package_directory] if package_directory else []
    roots = _list_candidate_roots(package_directory or file)
    packages += [root / name for root in roots for name, *_ in modules if has_module(root, name)]
    if not packages:
        return None
    roots = list(dict.fromkeys(package.parent for package in packages))
    import_roots = [root for root in roots if root.name not in PACKAGE_DIRECTORIES]  # for another Python
    directories = [root.parent if root.name == SOURCE_DIRECTORY else root for root in roots]
    directory = min(directories, key=lambda path: len(path.parts))
    imported_paths = [path for package in packages for path in (package, Path(f"{package}.py"))]
    return Project(file, directory, import_roots, package_directory, imported_paths)


def _list_candidate_roots(path: Path) -> list[Path]:
    """Return the directories that may hold other top-level packages of the project that contains `path`."""
    if not PACKAGE_DIRECTORIES.isdisjoint(path.parts):
        return []
    if path.is_dir():
        top_package: Path | None = path
    else:  # the file's directory may lack `__init__.py`
        top_package = _find_regular_package(path.parent) or _find_regular_package(path.parent.parent)
    roots = [top_package.parent] if top_package else []
    if marked_directory := next(filter(_is_marked, path.parents), None):
        roots += [marked_directory, marked_directory / SOURCE_DIRECTORY]
    return roots


def _is_neighbour(file: Path, module: list[str]) -> bool:
    """Beside `gpt/gpt.py`, `from gpt import GPT` names that file, and `from gpt.model import GPT` cannot."""
    name = module[0]
    can_be_file = len(module) <= 2 and name != file.stem
    return has_module(file.parent, name) and (can_be_file or (file.parent / name).is_dir())


def _find_package(file: Path, modules: list[list[str]], level: int) -> Path | None:
    """Return the top-level package of `file`. `level` is the highest of its relative imports, or 0."""
    ancestors = list(file.parents)[max(level - 1, 0) : -1]
    for directory in ancestors:
        if _is_imported(directory, modules):
            return directory
        if _is_marked(directory):
            break
    if not (level and ancestors):
        return None
    return _find_regular_package(ancestors[0].parent) or ancestors[0]


def _is_imported(directory: Path, modules: list[list[str]]) -> bool:
    """Return whether one of `modules` names `directory` as a top-level package, and not a library."""
    name = directory.name
    members = [member for module in modules if module[0] == name for member in module[1:2]]
    is_checkout = is_package(directory / name) or is_package(directory / SOURCE_DIRECTORY / name)
    return not is_checkout and any(has_module(directory, member) for member in members)


def _find_regular_package(directory: Path) -> Path | None:
    """Return the outermost directory of the chain of `__init__.py` files that starts at `directory`."""
    ancestors = [directory, *directory.parents]
    chain = list(itertools.takewhile(lambda path: path.name.isidentifier() and is_package(path), ancestors))
    return chain[-1] if chain else None


def _is_marked(directory: Path) -> bool:
    return any(_exists(directory / marker) for marker in (*PROJECT_MARKERS, ADOPTED_MARKER))
