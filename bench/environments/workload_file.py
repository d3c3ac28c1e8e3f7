"""Reads a workload file without running it: its syntax, hash and dependencies."""

import hashlib
import importlib.util
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from adapters.worker.sources import Sources, hash_file
from bench.environments import script_metadata
from bench.environments.overrides import format_directory_suffix, format_name_suffix, parse_overrides
from bench.errors import UsageError, build_unknown_name_error
from bench.registry import WORKLOADS

# In a comment in the first or second line, after an optional BOM: see PEP 263.
ENCODING_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?(?:[ \t\f]*(?:#.*)?\r?\n)??[ \t\f]*#.*?coding[:=]")


@dataclass(frozen=True)
class Workload:
    file: Path
    hash: str  # of the file alone
    dependencies: tuple[str, ...]
    overrides: dict[str, str] = field(default_factory=dict, hash=False)  # as in `JobConfig`

    @property
    def name(self) -> str:
        return self.file.stem + format_name_suffix(self.overrides)

    @property
    def directory_name(self) -> str:
        return self.file.stem + format_directory_suffix(self.overrides)

    def hash_with_imports(self, sources: Sources) -> str:
        """Return `workload_hash`: the file's hash, followed by one of `sources` and `overrides`, if any."""
        # Without the paths, two checkouts of a project have the same hash.
        parts = [] if self.is_built_in else sorted(sources.values())
        parts += [f"{name}={literal}" for name, literal in self.overrides.items()]
        return f"{self.hash}-{_hash_bytes(' '.join(parts).encode())}" if parts else self.hash

    def find_changed_file(self, sources: Sources) -> Path | None:
        """Ignore a file that is absent: it was temporary, or importing it will fail."""
        expected_hashes = {self.file: self.hash} | {Path(name): value for name, value in sources.items()}
        for file, expected_hash in expected_hashes.items():
            if file.is_file() and not hash_file(file).startswith(expected_hash):
                return file
        return None

    @property
    def is_built_in(self) -> bool:
        return self.file in WORKLOADS.values()


def read_workloads(names: Sequence[str], settings: Sequence[str] = ()) -> list[Workload]:
    """Return a workload for each of `names` and each combination of `settings`, the values of `--set`."""
    if not names:
        raise UsageError(f"name a workload ({', '.join(WORKLOADS)}) or a FILE.py, or pass --all.")
    workloads: dict[str, Workload] = {}
    for workload in map(read_workload, names):
        first = workloads.setdefault(workload.name, workload)
        if first.file != workload.file:
            raise UsageError(f"{first.file} and {workload.file} share the name '{first.name}'. Rename one.")
    if not settings:
        return list(workloads.values())
    return [
        replace(workload, overrides=overrides)
        for workload in workloads.values()
        for overrides in parse_overrides(settings, workload.file.name, workload.file.read_bytes())
    ]


def read_workload(name: str) -> Workload:
    file = WORKLOADS.get(name, Path(name)).absolute()
    if ".." in file.parts:  # the file's parents must be the directories that contain it
        file = Path(os.path.realpath(file.parent), file.name)
    if file.suffix != ".py":
        local_files = (path.name for path in Path().glob("*.py"))
        raise build_unknown_name_error("workload", name, [*WORKLOADS, *local_files])
    try:
        source = file.read_bytes()
        text = _decode_source(name, source)
        compile(source, file, "exec")
    except OSError as error:
        raise UsageError(f"cannot read the workload file {name}: {error.strerror}.") from error
    except SyntaxError as error:
        raise UsageError(f"{name}, line {error.lineno}: {error.msg}.") from error
    except (MemoryError, RecursionError) as error:
        raise UsageError(f"{name}: an expression is too deeply nested for Python's compiler.") from error
    dependencies = script_metadata.parse_dependencies(name, text)
    return Workload(file, _hash_bytes(source), dependencies)


def _decode_source(name: str, source: bytes) -> str:
    """Reject what Python 3.15 rejects. `compile` omits the line of some of these, and 3.12 accepts others."""

    def build_error(data: bytes, offset: int, message: str) -> UsageError:
        return UsageError(f"{name}, line {len(data[: offset + 1].splitlines())}: {message}.")

    if (offset := source.find(b"\0")) >= 0:
        raise build_error(source, offset, "source code cannot contain null bytes. Save the file as UTF-8")
    declaration = ENCODING_DECLARATION.match(source)
    try:
        if not declaration:
            source.decode()  # `decode_source` gives no offset for a byte in the first two lines
        return importlib.util.decode_source(source)
    except UnicodeDecodeError as error:
        message = (
            f"the byte {error.object[error.start]:#04x} is not valid {error.encoding}. "
            "Save the file as UTF-8, or declare its encoding in the first line, as in `# coding: latin-1`"
        )
        raise build_error(error.object, error.start, message) from error
    except (SyntaxError, LookupError, UnicodeError) as error:
        offset = declaration.end() - 1 if declaration else 0
        raise build_error(source, offset, f"the encoding declaration is invalid ({error})") from error


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
