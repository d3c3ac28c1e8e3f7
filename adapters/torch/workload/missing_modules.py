"""Explains how to fix a module that a workload cannot import."""

import os
import sys
from pathlib import Path

from ...user_code import list_neighbour_directories
from ...worker.project import has_module


def describe_missing_module(workload_file: Path, module_name: str) -> str:
    """Return the sentences to append to the error for `module_name`.

    The user's project must never be listed as a dependency: the index may have another of that name.
    """
    package = module_name.partition(".")[0]
    if package in sys.modules:  # the package is there, and lacks that module
        return ""
    directories = list_neighbour_directories(workload_file)
    roots = [root for directory in directories for root in (directory, *directory.parents)] + [Path.cwd()]
    for directory in (candidate for root in roots for candidate in (root, root / "src")):
        if has_module(directory, package):
            relative = os.path.relpath(directory, directories[0])
            return (
                f". It is your code, in the directory `{relative}` from the file, and not a dependency. "
                "Add that directory to sys.path in the file, or move the file there"
            )
    return (
        ". If it is your code, add its directory to sys.path in the file. Only if it is a published package, "
        "list its distribution under `dependencies` in the file's `# /// script` block, "
        "or install it in an interpreter that you name with --python"
    )
