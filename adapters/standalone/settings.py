"""`adopted.json`: which backend an adopted directory runs, and how it was verified."""

import json
import pkgutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..codec import decode_value
from ..job_config import JobConfig
from ..step.options import Hyperparameter

SETTINGS_FILE = "adopted.json"
WORKLOAD_DIRECTORY = "workload"
MANIFEST_PACKAGE = "stepbench_adapters"  # the name of the adapters in an entry
ADAPTERS_PACKAGE = __name__.rsplit(".", 2)[0]  # their name in this process


@dataclass(frozen=True)
class Settings:
    backend: str
    run: str  # an entry: `module:name`, in absolute form
    build_entries: list[str]  # those of `lower` and `compile`, in order
    needs_graph: bool
    config: JobConfig
    environ: dict[str, str]  # the manifest's templates
    workload: str = ""  # the path of the workload file in `WORKLOAD_DIRECTORY`
    batch_size: int = 1
    scheduled: list[Hyperparameter] = field(default_factory=list)  # by the workload's `scheduler()`
    has_variable_shapes: bool = False

    @classmethod
    def read(cls, directory: Path) -> "Settings":
        return decode_value(cls, json.loads((directory / SETTINGS_FILE).read_text(encoding="utf-8")))


def resolve_entry(entry: str) -> Any:
    """Import `entry` from this copy of the adapters, which may be a subpackage of an adopted directory."""
    if entry.startswith(f"{MANIFEST_PACKAGE}."):
        entry = ADAPTERS_PACKAGE + entry.removeprefix(MANIFEST_PACKAGE)
    return pkgutil.resolve_name(entry)
