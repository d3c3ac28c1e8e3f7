"""A cache of every run in a results directory. There can be thousands, so their cells stay in one table."""

import functools
import itertools
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from bench.analysis.recommendations import find_obstacle
from bench.analysis.results import BenchmarkResult, load_run
from bench.errors import UsageError
from bench.storage import parquet, runs, schema
from bench.storage.encoding import decode_records
from bench.storage.keys import BENCHMARK_COLUMNS, MACHINE_COLUMNS, MachineKey
from bench.storage.records import CellRecord

COLUMNS = [
    *BENCHMARK_COLUMNS,
    *MACHINE_COLUMNS,
    "backend",
    "framework",
    "status",
    "step_ms",
    "speedup",
    "speedup_low",
    "speedup_high",
    "baseline",
    "noisy",
    "versions",
    "workload_hash",
]
RECENT_RUN_COUNT = 20

Signatures = dict[str, runs.Signature]  # one listing of the results directory, by run name, newest first


@dataclass(frozen=True)
class RunSummary:
    time: datetime | None
    workloads: tuple[str, ...]
    machines: tuple[MachineKey, ...]

    @classmethod
    def of_cells(cls, cells: list[CellRecord]) -> Self:
        return cls(
            time=runs.parse_run_time(cells[0].run_id),
            workloads=tuple(dict.fromkeys(cell.benchmark.workload for cell in cells)),
            machines=tuple(dict.fromkeys(cell.machine for cell in cells)),
        )


class Archive:
    """It is thread-safe. A run is read again only if it changes."""

    def __init__(self, results_directory: Path) -> None:
        self.results_directory = results_directory
        self.unreadable_runs: set[str] = set()
        self._lock = threading.Lock()
        self._signatures: Signatures = {}
        self._table = _add_run_column(schema.TABLES["cells"].empty_table().select(COLUMNS), "")
        self._summaries: dict[str, RunSummary] = {}

    def read_cells(self, signatures: Signatures) -> pa.Table:
        """Return COLUMNS of every run, and the name of the run's directory as `run`."""
        with self._lock:
            self._update(signatures)
            return self._table

    def read_summaries(self, signatures: Signatures, name: str | None) -> dict[str, RunSummary]:
        """Return them by name. While another thread reads, cover only the recent runs and `name`."""
        if not self._lock.acquire(blocking=False):
            names = {*itertools.islice(signatures, RECENT_RUN_COUNT), *({name} & signatures.keys())}
            return _summarize_runs(self._read_tables(map(str, names)).values())
        try:
            self._update(signatures)
            return self._summaries
        finally:
            self._lock.release()

    def find_answered_benchmarks(self, signatures: Signatures) -> Iterator[list[BenchmarkResult]]:
        """Yield the benchmarks that have a recommendation, for each run that has any, newest run first."""
        has_interval = pc.field("speedup_low") > 0
        is_quiet = pc.field("noisy").is_null() | ~pc.field("noisy")
        cells = self.read_cells(signatures).filter(has_interval & is_quiet)
        candidates = set(cells["run"].unique().to_pylist())
        for name in filter(candidates.__contains__, signatures):
            try:
                results = [
                    each for each in load_run(self.results_directory / name) if not find_obstacle(each)
                ]
            except UsageError:
                continue
            if results:
                yield results

    def find_previous_run(self, signatures: Signatures, run: list[BenchmarkResult]) -> str | None:
        """Return the newest earlier run that shares a benchmark with `run`, preferably of its machine."""
        cells = self.read_cells(signatures).select(["run", *BENCHMARK_COLUMNS])
        names = list(signatures)
        if (run_name := run[0].run_directory.name) not in names:
            return None
        sharing_runs = {
            name
            for result in run
            for name in cells.filter(parquet.build_benchmark_filter(result.key))["run"].unique().to_pylist()
        }
        candidates = [name for name in names[names.index(run_name) + 1 :] if name in sharing_runs]
        machines = {result.machine for result in run}
        same_machine_runs = (
            name for name in candidates if not machines.isdisjoint(self._summaries[name].machines)
        )
        return next(itertools.chain(same_machine_runs, candidates), None)

    def _update(self, signatures: Signatures) -> None:
        stale_runs = {name for name, _ in signatures.items() ^ self._signatures.items()}
        if not stale_runs:
            return
        new_tables = self._read_tables(stale_runs & signatures.keys())
        kept_table = self._table.filter(~pc.field("run").isin(list(stale_runs)))
        self._table = pa.concat_tables([kept_table, *new_tables.values()]).combine_chunks()
        kept_summaries = {name: each for name, each in self._summaries.items() if name not in stale_runs}
        self._summaries = kept_summaries | _summarize_runs(new_tables.values())
        self.unreadable_runs = signatures.keys() - self._summaries.keys()
        self._signatures = signatures

    def _read_tables(self, names: Iterable[str]) -> dict[str, pa.Table]:
        """Omit the runs that cannot be read."""
        tables = {}
        for name in names:
            try:
                table = parquet.read_table(self.results_directory / name, "cells", COLUMNS)
            except UsageError:
                continue
            tables[name] = _add_run_column(table, name)
        return tables


@functools.cache
def get_archive(results_directory: Path) -> Archive:
    return Archive(results_directory)


def _add_run_column(table: pa.Table, name: str) -> pa.Table:
    return table.append_column("run", pa.repeat(name, len(table)))


def _summarize_runs(tables: Iterable[pa.Table]) -> dict[str, RunSummary]:
    if not (tables := list(tables)):
        return {}
    key_columns = ["run", *BENCHMARK_COLUMNS, *MACHINE_COLUMNS]
    groups = pa.concat_tables(tables).combine_chunks().group_by(key_columns, use_threads=False)
    benchmarks = groups.aggregate([("backend", "first"), ("status", "first")])
    benchmarks = benchmarks.rename_columns({"backend_first": "backend", "status_first": "status"})
    cells_by_run = defaultdict(list)
    for name, cell in zip(benchmarks["run"].to_pylist(), decode_records(CellRecord, benchmarks), strict=True):
        cells_by_run[name].append(cell)
    return {name: RunSummary.of_cells(cells) for name, cells in cells_by_run.items()}
