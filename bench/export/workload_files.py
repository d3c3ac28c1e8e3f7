"""Puts a workload's code and data into an adopted directory, so that the directory can be moved."""

import errno
import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from adapters.standalone.settings import WORKLOAD_DIRECTORY

MAX_COPY_BYTES = 256 * 2**20  # of one file or data directory
MAX_ENTRY_COUNT = 100_000  # of one data directory, so that linking it file by file takes seconds
LINK_ERRORS = (errno.EXDEV, errno.EPERM, errno.EACCES, errno.EMLINK, errno.EOPNOTSUPP)
COPIED = "Copied, since the workload reads it"
HARD_LINKED = "Hard-linked, so it shares its content with the original"
SYMLINKED = "Linked by a relative path, and not copied (move the directory with `cp -rL`)"


def copy_workload_files(files: dict[str, Path], directory: Path) -> list[str]:
    """Write `files` under their names in `WORKLOAD_DIRECTORY`. Return a note for each, except source code."""
    written_names: list[str] = []
    notes = []
    for name, source in sorted(files.items()):
        if any(map(Path(name).is_relative_to, written_names)):
            continue
        target = directory / WORKLOAD_DIRECTORY / name
        target.parent.mkdir(parents=True, exist_ok=True)
        method = _transfer_path(source.resolve(), target, directory.resolve())
        if source.is_dir():
            written_names.append(name)
        if not name.endswith(".py"):
            notes.append(f"{method}: {WORKLOAD_DIRECTORY}/{name}")
    return notes


def _transfer_path(source: Path, target: Path, output_directory: Path) -> str:
    """Transfer a directory whole, since a part would be mistaken for the complete data set."""
    try:
        paths = list(itertools.islice(_iterate_tree(source, {output_directory}), MAX_ENTRY_COUNT + 1))
        if len(paths) <= MAX_ENTRY_COUNT:
            is_small = sum(path.stat().st_size for path in paths if path.is_file()) <= MAX_COPY_BYTES
            _write_tree(paths, source, target, shutil.copy if is_small else os.link)
            return COPIED if is_small else HARD_LINKED
    except OSError as error:  # another file system, or files of another user
        if error.errno not in LINK_ERRORS:
            raise
        shutil.rmtree(target, ignore_errors=True)
    target.symlink_to(os.path.relpath(source, target.parent.resolve()))
    return SYMLINKED


def _iterate_tree(path: Path, excluded_directories: set[Path]) -> Iterator[Path]:
    """Yield `path` and the files and directories under it. Follow symbolic links, except in a cycle."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in excluded_directories:
        yield path
        excluded_directories = excluded_directories | {path.resolve()}
        for entry in path.iterdir():
            if entry.name != "__pycache__":
                yield from _iterate_tree(entry, excluded_directories)


def _write_tree(
    paths: list[Path], source: Path, target: Path, write_file: Callable[[Path, Path], object]
) -> None:
    for path in paths:
        destination = target / path.relative_to(source)
        if path.is_dir():
            destination.mkdir()
        else:
            write_file(path.resolve(), destination)
