"""The absolute paths of a run. Runs get shared, so these are stored in the user's state directory."""

import contextlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class RunPaths:
    results: str | None = None
    workloads: dict[str, str] = field(default_factory=dict)  # the user's files, by workload name
    pythons: dict[str, str] = field(default_factory=dict)  # the values of `--python`, by framework
    # By workload name. A value of `--set` can be a path.
    overrides: dict[str, dict[str, str]] = field(default_factory=dict)


def save_paths(
    run_directory: Path,
    *,
    workloads: Mapping[str, Path],
    pythons: Mapping[str, Path],
    overrides: Mapping[str, dict[str, str]] | None = None,
) -> None:
    """Add `workloads`, `pythons` and `overrides` to those that earlier commands saved for this run."""
    saved_paths = load_paths(run_directory.name)
    paths = RunPaths(
        results=str(run_directory.parent.absolute()),
        workloads=saved_paths.workloads | {name: str(file) for name, file in workloads.items()},
        pythons=saved_paths.pythons | {name: str(python) for name, python in pythons.items()},
        overrides=saved_paths.overrides | dict(overrides or {}),
    )
    with contextlib.suppress(OSError):  # a read-only home directory must not end the run
        state_file = _get_state_file(run_directory.name)
        state_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        state_file.write_text(json.dumps(asdict(paths)))


def load_paths(run_id: str) -> RunPaths:
    """Return the saved paths, which are empty for a run of another machine or user."""
    try:
        return RunPaths(**json.loads(_get_state_file(run_id).read_text()))
    except (OSError, ValueError, TypeError):
        return RunPaths()


def format_relative(path: Path) -> str | None:
    """Return `path` relative to the working directory, or None if it is outside or could name the user."""
    path = Path(os.path.normpath(path.absolute()))
    working_directory = Path.cwd()
    if not path.is_relative_to(working_directory) or working_directory in Path.home().parents:
        return None
    relative = f"./{path.relative_to(working_directory)}"
    return relative if relative.isprintable() else None  # parquet cannot hold a name that is not UTF-8


def _get_state_file(run_id: str) -> Path:
    # An offline server that uses --python has no platformdirs.
    state_directory = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return state_directory / "stepbench" / "runs" / f"{run_id}.json"
