"""Lists the files that an adopted directory needs to run a workload."""

import itertools
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...user_code import (
    get_relative_path,
    get_workload_path,
    is_library_file,
    is_user_file,
    list_source_directories,
)
from ...worker.project import find_project, is_package
from ...worker.sources import read_sources
from ...workspace import Workspace

PATH_AUDIT_EVENTS = ("open", "os.listdir", "os.scandir")
# A project's data directory within these limits is copied, and a larger one is linked.
MAX_DIRECTORY_ENTRIES = 100
MAX_DIRECTORY_BYTES = 64 * 2**20
# `from_pretrained` opens these beside a configuration file, in native code that raises no audit event.
PRETRAINED_FILE_PATTERNS = ("*model*.safetensors", "tokenizer.json", "*.model")


class FileTracker:
    """Records the paths that the process accesses. Create it before the workload is imported."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.project = find_project(workspace.workload_file)  # before the hook, since it lists directories
        # A symbolic link has two directories. If one contains the other, the inner one comes first.
        self.directories = sorted(
            list_source_directories(workspace.workload_file), key=lambda path: -len(path.parts)
        )
        self.accessed_paths: set[str] = set()
        sys.addaudithook(self._record_access)  # Python cannot remove an audit hook

    def list_files(self) -> dict[str, Path]:
        """Return the workload's code and what it reads, by path in the copy. A directory is to be linked."""
        accessed_paths = list(self._iterate_accessed_paths())
        files = self._list_code_files()
        code_files = set(files.values())
        # A project's code is copied file by file: a link to its directory would depend on the project.
        workload_directories = set(Path(get_workload_path(self.workspace.workload_file)).parents)
        package_directories = self._list_package_directories(files) - workload_directories
        code_directories = workload_directories | package_directories
        for root, accessed_path in accessed_paths:
            if root / accessed_path in code_files:
                continue
            is_package_file = accessed_path.parent in package_directories and (root / accessed_path).is_file()
            data_path = accessed_path.parent if is_package_file else accessed_path
            for name in _select_data_paths(root, data_path, code_directories):
                paths = _expand_small_directory(root / name) if self.project else [root / name]
                files |= {str(path.relative_to(root)): path for path in paths}
        return files

    def list_opened_files(self) -> dict[str, Path]:
        """Return the workload's code and the files that it opened, without the rest of their directories."""
        files = self._list_code_files()
        code_files = set(files.values())
        for root, accessed_path in list(self._iterate_accessed_paths()):
            path = Path(os.path.normpath(accessed_path))
            if ".." in path.parts or root / path in code_files or not (root / path).is_file():
                continue
            files[str(path)] = root / path
            if path.name.endswith("config.json"):
                for pattern in PRETRAINED_FILE_PATTERNS:
                    files |= {
                        str(file.relative_to(root)): file for file in (root / path).parent.glob(pattern)
                    }
        return files

    def _list_package_directories(self, files: dict[str, Path]) -> set[Path]:
        """Return the project's directories that contain one of `files`, except those of data sets."""
        if not self.project:
            return set()
        directories = {parent for name in files for parent in Path(name).parents}
        return {path for path in directories if not _is_data_set(self.project.directory / path)}

    def _list_code_files(self) -> dict[str, Path]:
        workload_file = self.workspace.workload_file
        module_files = {
            name: Path(file)
            for name, module in list(sys.modules.items())
            if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
            and file != str(workload_file)
            and is_user_file(self.workspace, file)
        }
        files = {get_workload_path(workload_file): workload_file}
        if not self.project:
            return files | {
                _get_copy_name(file, name, self.directories): file for name, file in module_files.items()
            }
        # The preparer has also run the model, which may import more. Each `__init__.py` above the
        # workload file determines its package, even if nothing imports that.
        sources = [Path(file) for file in read_sources(self.workspace) if is_user_file(self.workspace, file)]
        root = self.project.directory
        parents = [parent for parent in self.project.workload_file.parents if root in parent.parents]
        package_files = [parent / "__init__.py" for parent in parents if is_package(parent)]
        paths = [*module_files.values(), *sources, *package_files]
        return {str(get_relative_path(workload_file, path)): path for path in paths} | files

    def _iterate_accessed_paths(self) -> Iterator[tuple[Path, Path]]:
        """Yield each path in the user's directories, as a root and a path that is relative to it."""
        workspace, project = self.workspace, self.project
        generated_directories = (workspace.prepared_directory, workspace.output_directory)
        search_directories = set(map(Path, sys.path))  # `importlib.metadata` lists them
        for accessed_path in map(Path, list(self.accessed_paths)):
            if not accessed_path.is_absolute():
                root, path = Path.cwd(), Path.cwd() / accessed_path
            else:
                path = Path(os.path.normpath(accessed_path)) if project else accessed_path
                directory = next(filter(path.is_relative_to, self.directories), None)
                if directory is None:
                    continue
                root = project.directory if project and path.is_relative_to(project.directory) else directory
            if path == root or (project and path in search_directories):
                continue
            is_generated = any(map(path.is_relative_to, generated_directories))
            if not is_generated and not is_library_file(workspace, str(path)):
                yield root, path.relative_to(root)

    def _record_access(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in PATH_AUDIT_EVENTS or not isinstance(arguments[0], str | os.PathLike):
            return
        # The import system lists every package that it searches.
        if not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
            self.accessed_paths.add(os.fsdecode(arguments[0]))


def _select_data_paths(root: Path, path: Path, code_directories: set[Path]) -> Iterator[Path]:
    """Yield the paths to include for an access to `path`. All are relative to `root`.

    A whole directory is included, since it may hold examples that only a later batch opens.
    """
    if path in code_directories:
        entries = (path / entry.name for entry in (root / path).glob("[!.]*") if entry.name != "__pycache__")
        yield from (entry for entry in entries if entry not in code_directories)
        return
    name = next(prefix for prefix in [*reversed(path.parents[:-1]), path] if prefix not in code_directories)
    if ".." not in name.parts and (root / name).exists():
        yield name


def _is_data_set(directory: Path) -> bool:
    return sum(path.suffix != ".py" for path in directory.glob("*")) > MAX_DIRECTORY_ENTRIES


def _expand_small_directory(path: Path) -> list[Path]:
    """Return the files under `path`, or only `path` if it is a file, empty or over the limits."""
    entries = list(itertools.islice(path.rglob("*"), MAX_DIRECTORY_ENTRIES + 1)) if path.is_dir() else []
    files = [entry for entry in entries if entry.is_file() or (entry.is_symlink() and entry.is_dir())]
    is_small = (
        len(entries) <= MAX_DIRECTORY_ENTRIES
        and sum(file.stat().st_size for file in files) <= MAX_DIRECTORY_BYTES
    )
    return files if files and is_small else [path]


def _get_copy_name(file: Path, module_name: str, directories: list[Path]) -> str:
    """Return the relative path that imports as `module_name`, if `file` is under several `directories`."""
    names = [file.relative_to(directory) for directory in directories if file.is_relative_to(directory)]
    package = module_name.partition(".")[0]
    return str(next((name for name in names if name.parts[0].partition(".")[0] == package), names[0]))
