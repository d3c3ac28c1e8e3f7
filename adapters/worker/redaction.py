"""Removes local paths and the host name from what a run stores, since runs are shared."""

import gzip
import os
import re
import shutil
import socket
import sys
import zipfile
from pathlib import Path

from ..user_code import is_library_file, list_source_directories
from ..workspace import Workspace
from .local_paths import PathFinder, PathMatch

INSTALL_DIRECTORY = Path(__file__).parents[2]  # contains adapters/
PACKAGE_PATH = re.compile(r".*/(?:site|dist)-packages(/.*)")


def redact_text(text: str, workspace: Workspace) -> str:
    """Shorten each local path to its file name or its path in a package, and replace the host name."""
    host_name = socket.gethostname()
    host_names = "|".join(map(re.escape, [host_name, host_name.partition(".")[0]]))
    # Only as a field's value or in an address: elsewhere, a name such as `gpu` or `node` is an ordinary word.
    host_pattern = rf"""(host_?(?:name)?"?[:= ]+"?|@|//)(?:{host_names})(?![\w-])"""
    return re.sub(host_pattern, r"\1HOST", _redact_paths(text, workspace))


def redact_profile(directory: Path, workspace: Workspace) -> None:
    for file in directory.iterdir():
        open_file = gzip.open if file.suffix == ".gz" else open
        with open_file(file, "rt", encoding="utf-8") as source:
            text = redact_text(source.read(), workspace)
        with open_file(file, "wt", encoding="utf-8") as target:
            target.write(text)


def redact_archive(archive_file: Path, workspace: Workspace, temporary_directory: Path) -> None:
    """Replace each directory name in a PyTorch archive with as many slashes, so that no offset changes.

    The archive records the paths of its source files.
    """
    if archive_file.suffix not in (".pt", ".pt2"):
        return
    directories = {*_list_known_directories(workspace), *_list_module_directories(workspace)}
    longest_first = sorted(directories, key=len, reverse=True)
    pattern = re.compile(b"|".join(re.escape(os.fsencode(name)) + b"(?=/)" for name in longest_first))
    # The prefix is needed since the archive of a deterministic job is in `temporary_directory` too.
    redacted_file = temporary_directory / f"redacted-{archive_file.name}"
    with zipfile.ZipFile(archive_file) as source, zipfile.ZipFile(redacted_file, "w") as target:
        for member in source.infolist():
            target.writestr(member, pattern.sub(lambda match: b"/" * len(match[0]), source.read(member)))
    shutil.move(redacted_file, archive_file)


def _redact_paths(text: str, workspace: Workspace) -> str:
    finder = PathFinder(text, [Path(name) for name in _list_known_directories(workspace)])
    parts = []
    index = 0
    for match in finder.find_paths():
        parts += [text[index : match.start], _abbreviate_path(match)]
        index = match.end
    return "".join(parts) + text[index:]


def _abbreviate_path(match: PathMatch) -> str:
    path = os.path.normpath(match.path)  # `..` can lead out of a package
    if package_path := PACKAGE_PATH.match(path):
        return f"...{package_path[1]}"
    if path.startswith(f"{INSTALL_DIRECTORY}/adapters/"):
        return f".../{Path(path).relative_to(INSTALL_DIRECTORY)}"
    has_user_name = match.path.name.endswith(f"_{_get_home_directory().name}")
    return "..." if match.is_directory or has_user_name else f".../{match.path.name}"


def _list_known_directories(workspace: Workspace) -> set[str]:
    """Return the directories that are redacted even if they cannot be listed."""
    directories = [
        workspace.prepared_directory.parent,
        workspace.output_directory,
        workspace.packages_directory,
        *list_source_directories(workspace.workload_file),
        INSTALL_DIRECTORY,
        Path.cwd(),
        _get_home_directory(),
        Path(sys.prefix),
        Path(sys.base_prefix),
    ]
    names = {str(alias) for path in directories if path for alias in (path.absolute(), path.resolve())}
    return names - {"/", "/usr", "/usr/local"}


def _list_module_directories(workspace: Workspace) -> set[str]:
    """Return the directories of the user's imported modules, which may be anywhere."""
    files = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    paths = [Path(file) for file in files if isinstance(file, str) and not is_library_file(workspace, file)]
    return {str(path.parent) for path in paths if path.is_absolute()} - {"/"}


def _get_home_directory() -> Path:
    return Path(os.environ.get("HOME", ""))
