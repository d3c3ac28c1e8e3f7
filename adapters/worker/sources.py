"""Finds the user's source files that a process has loaded, and passes their hashes to the host."""

import gc
import hashlib
import importlib.metadata
import json
import sys
from pathlib import Path
from types import FunctionType, ModuleType

from ..user_code import is_library_file
from ..workspace import Workspace

Sources = dict[str, str]  # the SHA-256 of each file, by absolute path
FILE_NAME = "sources.json"  # in `Workspace.prepared_directory`
# A worker must import this module after its framework and before the workload file, so server.py cannot.
PRELOADED_MODULES = [name for name in sys.modules if "." not in name]


def hash_file(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def record_sources(workspace: Workspace) -> Sources:
    """Hash the user's loaded code, except the workload file, and save the hashes for `read_sources`."""
    local_installs = _list_local_installs()
    # torch generates modules in the prepared directory.
    excluded = [workspace.prepared_directory, *_list_preloaded_paths()]
    files = {
        _find_containing_file(path)
        for path in _list_loaded_files()
        if (path in local_installs or not is_library_file(workspace, str(path)))
        and not any(map(path.is_relative_to, excluded))
    }
    sources = {
        str(file): hash_file(file) for file in files if file and not file.samefile(workspace.workload_file)
    }
    (workspace.prepared_directory / FILE_NAME).write_text(json.dumps(sources))
    return sources


def read_sources(workspace: Workspace) -> Sources:
    sources: Sources = json.loads((workspace.prepared_directory / FILE_NAME).read_text())
    return sources


def _list_preloaded_paths() -> list[Path]:
    """Return the paths of `PRELOADED_MODULES`. A framework built from source is not the user's code."""
    names = (getattr(sys.modules.get(module), "__file__", None) for module in PRELOADED_MODULES)
    files = (Path(name) for name in names if name)
    return [file.parent if file.stem == "__init__" else file for file in files]


def _list_loaded_files() -> set[Path]:
    """`sys.modules` alone lacks the code that `runpy` or `spec_from_file_location` has loaded."""
    gc.collect()  # so that the result does not depend on when the collector last ran
    names = set()
    for value in [*sys.modules.values(), *gc.get_objects()]:
        # `isinstance` and `getattr` would run the code of proxies and of lazy modules.
        if type(value) is FunctionType:
            names.add(value.__code__.co_filename)
        elif issubclass(type(value), ModuleType):
            namespace = object.__getattribute__(value, "__dict__")
            if namespace.get("__spec__") and isinstance(namespace.get("__file__"), str):
                names.add(namespace["__file__"])
    return {Path(name).absolute() for name in names}


def _list_local_installs() -> set[Path]:
    """Return the files of packages installed from a directory, which can change without a new version."""
    files = set()
    for distribution in importlib.metadata.distributions():
        is_local = "dir_info" in json.loads(distribution.read_text("direct_url.json") or "{}")
        if is_local:
            files |= {Path(file.locate()).absolute() for file in distribution.files or []}
    return files


def _find_containing_file(path: Path) -> Path | None:
    """Return `path`, or the zip archive that contains it, or None for a name such as `<string>`."""
    return next((candidate for candidate in [path, *path.parents] if candidate.is_file()), None)
