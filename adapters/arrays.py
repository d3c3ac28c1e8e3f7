"""Named arrays in NumPy files, without pickle."""

import math
import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

Array = NDArray[Any]
State = dict[str, Array]


def save_arrays(path: Path | str, arrays: State) -> None:
    # Names are stored as data: as a keyword, the name `file` would collide with a parameter of savez.
    np.savez(path, np.array(list(arrays), str), *arrays.values())


def load_arrays(path: Path | str) -> State:
    with np.load(path) as file:
        names, *values = (file[f"arr_{index}"] for index in range(len(file)))
    return dict(zip(names.tolist(), values, strict=True))


def save_array_list(path: Path | str, arrays: Iterable[Array]) -> None:
    save_arrays(path, {str(index): array for index, array in enumerate(arrays)})


def load_array_list(path: Path | str) -> list[Array]:
    return list(load_arrays(path).values())


def save_state(path: Path, entries: Iterable[tuple[str, Array]]) -> None:
    """Write a `.npy` record for each name and each array. Unlike a `.npz` file, that can be mapped."""
    path.unlink(missing_ok=True)  # so that an existing mapping keeps its values
    with path.open("wb") as file:
        for name, array in entries:
            _write_record(file, np.array(name))
            _write_record(file, array if array.flags.forc else array.copy())


def map_state(path: Path) -> State:
    """Return what `save_state` wrote. Processes share its pages, and a write affects no other mapping."""
    records: list[Array] = []
    size = path.stat().st_size
    with path.open("rb") as file:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if size else b""
        while file.tell() < size:
            npy.read_magic(file)
            shape, is_fortran, dtype = npy.read_array_header_1_0(file)
            records.append(np.ndarray(shape, dtype, pages, file.tell(), order="F" if is_fortran else "C"))
            file.seek(_align_offset(file.tell() + records[-1].nbytes))
    return {str(name): array for name, array in zip(records[::2], records[1::2], strict=True)}


def release_pages(state: State) -> None:
    """Remove a mapped state from this process's resident memory. It is read again when it is used."""
    bases: list[object] = [array.base for array in state.values()]
    for pages in {base for base in bases if isinstance(base, mmap.mmap)}:
        pages.madvise(mmap.MADV_DONTNEED)


def _write_record(file: BinaryIO, array: Array) -> None:
    npy.write_array_header_1_0(file, npy.header_data_from_array_1_0(array))
    file.write(array.ravel("A").data)  # `tofile` reports a full disk without its errno
    file.write(bytes(_align_offset(file.tell()) - file.tell()))


def _align_offset(offset: int) -> int:
    return math.ceil(offset / npy.ARRAY_ALIGN) * int(npy.ARRAY_ALIGN)
