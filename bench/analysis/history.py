"""The cells of all stored runs, by time and machine. There can be thousands, so they stay in data frames."""

from dataclasses import dataclass

import pandas as pd

from bench.analysis import ranking
from bench.analysis.versions import VersionChange, diff_versions
from bench.storage import runs
from bench.storage.encoding import decode_cell_frame, decode_string_mapping
from bench.storage.keys import BENCHMARK_COLUMNS, MACHINE_COLUMNS, MachineKey

NO_VERSIONS = "{}"  # the `versions` column of a cell that never started


@dataclass(frozen=True)
class HistoryChange:
    """What differs between a cell and that of the previous run."""

    versions: list[VersionChange]
    is_workload_edited: bool
    statuses: tuple[str, str] | None  # old and new, if they differ


def add_time_and_machine(frame: pd.DataFrame) -> pd.DataFrame:
    """Add the run's `time` and the `MachineKey` as `machine` to an archive's cells. Sort oldest first."""
    frame = ranking.align_step_times(frame)
    representatives = frame.drop_duplicates(MACHINE_COLUMNS)
    cells = decode_cell_frame(representatives[[*BENCHMARK_COLUMNS, "backend", "status", *MACHINE_COLUMNS]])
    keys = [cell.machine for cell in cells]
    interned_keys = {key: key for key in keys}  # pandas compares identical objects without calling `__eq__`
    machines = representatives[MACHINE_COLUMNS].copy()
    machines["machine"] = pd.Series([interned_keys[key] for key in keys], machines.index, dtype=object)
    machines["time"] = pd.to_datetime(
        pd.Series([runs.parse_run_time(cell.run_id) for cell in cells], machines.index), utc=True
    )
    return frame.merge(machines).sort_values(["time", "run"], na_position="first")


def list_changes(frame: pd.DataFrame) -> list[HistoryChange]:
    """Return a change for each row of `frame`: the cells of one backend on one machine, oldest first."""
    rows = frame[["versions", "workload_hash", "status"]].to_numpy()
    old_versions, old_hash, old_status = rows[0]
    changes = []
    for versions, workload_hash, status in rows:
        if versions == NO_VERSIONS:
            versions = old_versions
        version_changes = []
        if old_versions not in (versions, NO_VERSIONS):
            version_changes = diff_versions(*map(decode_string_mapping, (old_versions, versions)))
        change = HistoryChange(
            versions=version_changes,
            is_workload_edited=workload_hash != old_hash,
            statuses=None if status == old_status else (old_status, status),
        )
        changes.append(change)
        old_versions, old_hash, old_status = versions, workload_hash, status
    return changes


def select_latest(frame: pd.DataFrame) -> pd.DataFrame:
    """Return each machine's newest cell of each backend, among those with its newest workload file.

    `frame` comes from `add_time_and_machine`. Each run without a `cpu_id` counts as a separate machine;
    of such runs with equal hardware, only the newest is included.
    """
    frame = frame[frame.cpu.notna()]
    unidentified = frame[frame.cpu_id.isna()]
    unidentified = unidentified.assign(hardware=unidentified.machine.map(MachineKey.without_run_id))
    newest_unidentified = unidentified.drop_duplicates(["hardware", "memory_gb"], keep="last")
    frame = frame[frame.cpu_id.notna() | frame.machine.isin(newest_unidentified.machine)]
    newest_hashes = frame.groupby("machine", sort=False).workload_hash.transform("last")
    return frame[frame.workload_hash == newest_hashes].drop_duplicates(["machine", "backend"], keep="last")
