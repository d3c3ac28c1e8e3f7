"""The files that an adopted `train.py` writes. That of another run is renamed, and never overwritten."""

import contextlib
import itertools
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from ..arrays import State
from .console import print_line

LOSS_HEADER = "step,loss\n"


def get_globals_file(weights_file: Path) -> Path:
    return weights_file.with_stem(f"{weights_file.stem}.globals")


def get_checkpoint_file(weights_file: Path) -> Path:
    return weights_file.with_name(f"{weights_file.stem}.checkpoint.safetensors")


@contextlib.contextmanager
def write_atomically(file: Path, may_overwrite: bool = False) -> Iterator[Path]:
    """Yield the path to write. After a kill or a power failure, `file` is the old one or the new one."""
    # safetensors 0.8 writes a private temporary file beside the path, which a kill would leave behind.
    directory = file.with_name(f"{file.name}.partial.d")
    directory.mkdir(exist_ok=True)
    partial_file = directory / file.name
    try:
        yield partial_file
        partial_file.chmod(directory.stat().st_mode & 0o666)
        _sync_path(partial_file)
        if not may_overwrite:
            rename_existing_file(file)
        partial_file.replace(file)
    finally:
        shutil.rmtree(directory, ignore_errors=True)
    with contextlib.suppress(OSError):  # some network file systems cannot sync a directory
        _sync_path(file.parent)


def save_archive(file: Path, arrays: State) -> None:
    # `np.savez` would take a tensor named `file` for its parameter of that name.
    with write_atomically(file) as partial_file, zipfile.ZipFile(partial_file, "w") as archive:
        for key, array in arrays.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


class LossFile:
    """A CSV file with a row for each step."""

    def __init__(self, file: Path, step: int, loss: float) -> None:
        """Continue `file` after its row for `step`, if that has `loss`. Otherwise it is another run's."""
        self.file = file
        self.step = step
        content = file.read_bytes() if step and file.is_file() else b""
        rows, last_row, _ = content.partition(f"\n{_format_row(step, loss)}".encode())
        if last_row:
            os.truncate(file, len(rows) + len(last_row))
        else:
            rename_existing_file(file)
            file.write_text(LOSS_HEADER)

    def append(self, losses: Iterable[float]) -> None:
        rows = [_format_row(step, loss) for step, loss in enumerate(losses, self.step + 1)]
        with self.file.open("a") as stream:
            stream.writelines(rows)
        self.step += len(rows)


def _format_row(step: int, loss: float) -> str:
    return f"{step},{loss:.9g}\n"  # 9 digits determine a float32


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename_existing_file(file: Path) -> None:
    if file.is_file():
        candidates = (file.with_stem(f"{file.stem}-{number}") for number in itertools.count(1))
        backup_file = file.rename(next(path for path in candidates if not path.exists()))
        print_line(f"The earlier {file.name} is now {backup_file}")
