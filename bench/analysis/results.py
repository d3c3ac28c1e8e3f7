"""Loads a stored run as its benchmarks, each with its rows of every table."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd
import pyarrow as pa

from bench.analysis import ranking
from bench.storage import parquet
from bench.storage.encoding import decode_cell_frame, decode_records
from bench.storage.keys import BENCHMARK_COLUMNS, BenchmarkKey, MachineKey, WorkloadKey
from bench.storage.records import CellRecord, PairRecord, none_to_nan
from bench.storage.schema import TableName
from bench.timing.intervals import Speedup


@dataclass(frozen=True, eq=False)
class BenchmarkResult:
    """One stored benchmark. All of its cells ran on one machine. The other tables are read on first use."""

    run_directory: Path
    frame: pd.DataFrame  # its rows of the cells table, in stored order
    table_cache: dict[TableName, pa.Table] = field(default_factory=dict)  # shared by the run's benchmarks
    shows_local_paths: bool = False  # True for the terminal; output that gets shared has no absolute path

    @cached_property
    def ranked_frame(self) -> pd.DataFrame:
        return ranking.rank_frame(self.frame)

    @cached_property
    def cells(self) -> list[CellRecord]:
        """The verified cells, fastest first, followed by the others."""
        return decode_cell_frame(self.ranked_frame)

    @cached_property
    def cells_by_backend(self) -> dict[str, CellRecord]:
        return {cell.backend: cell for cell in self.cells}

    @property
    def first_cell(self) -> CellRecord:
        """For the columns that all cells share."""
        return self.cells[0]

    @property
    def key(self) -> BenchmarkKey:
        return self.first_cell.benchmark

    @property
    def machine(self) -> MachineKey:
        return self.first_cell.machine

    @property
    def workload_key(self) -> WorkloadKey:
        return self.first_cell.workload_key

    @property
    def baseline(self) -> str | None:
        return self.first_cell.baseline

    @property
    def omitted_backends(self) -> list[str]:
        """The backends that `--quick` left out, and that no resumed run has added."""
        names = [name for cell in self.cells for name in str(cell.flags.get("omitted", "")).split()]
        return [name for name in dict.fromkeys(names) if name not in self.cells_by_backend]

    @cached_property
    def pairs(self) -> dict[tuple[str, str], PairRecord]:
        """By `(backend, other)`."""
        table = self._read_table("pairs").filter(parquet.build_benchmark_filter(self.key))
        return {(pair.backend, pair.other): pair for pair in decode_records(PairRecord, table)}

    @cached_property
    def samples(self) -> dict[str, pd.DataFrame]:
        """By backend."""
        frame = self.read_frame("samples")
        frame = frame[["backend", "process", "round", "step_ms"]].assign(disturbed=frame.disturbed.eq(True))
        return {str(backend): rows for backend, rows in frame.groupby("backend")}

    def get_speedup(self, backend: str, other: str) -> Speedup:
        """Return the ratio of two timed cells' step times, with the interval that decides their tie."""
        cells = self.cells_by_backend
        through_baseline = to_speedup(cells[backend]).divide(to_speedup(cells[other]))
        pair = self.pairs.get((backend, other))
        if pair is None:  # they shared no round, or the run is of a release that stored no pairs
            return through_baseline
        return to_speedup(pair).with_estimate(through_baseline.estimate)

    def select_rows(self, table: pa.Table) -> pd.DataFrame:
        """Return the rows of `table` that have this benchmark's key."""
        rows: pd.DataFrame = table.filter(parquet.build_benchmark_filter(self.key)).to_pandas()
        return rows

    def read_frame(self, name: TableName) -> pd.DataFrame:
        return self.select_rows(self._read_table(name))

    def _read_table(self, name: TableName) -> pa.Table:
        if name not in self.table_cache:
            self.table_cache[name] = parquet.read_table(self.run_directory, name)
        return self.table_cache[name]


def to_speedup(record: CellRecord | PairRecord) -> Speedup:
    """A value that is missing, or that no measurement can have, becomes NaN."""
    values = map(none_to_nan, (record.speedup, record.speedup_low, record.speedup_high))
    return Speedup(*(value if 0 < value < math.inf else math.nan for value in values))


def load_run(run_directory: Path, shows_local_paths: bool = False) -> list[BenchmarkResult]:
    table_cache: dict[TableName, pa.Table] = {}
    frame = ranking.align_step_times(parquet.read_cell_frame(run_directory))
    return [
        BenchmarkResult(run_directory, rows, table_cache, shows_local_paths)
        for _, rows in frame.groupby(BENCHMARK_COLUMNS, sort=False, dropna=False)
    ]


def load_runs(run_directories: Iterable[Path]) -> list[BenchmarkResult]:
    return [result for run_directory in run_directories for result in load_run(run_directory)]


def load_benchmark(run_directory: Path, key: BenchmarkKey) -> BenchmarkResult:
    """Load a benchmark that has just run, for the terminal."""
    table = parquet.read_table(run_directory, "cells").filter(parquet.build_benchmark_filter(key))
    return BenchmarkResult(run_directory, table.to_pandas(), shows_local_paths=True)


def concat_frames(results: Iterable[BenchmarkResult]) -> pd.DataFrame:
    return pd.concat(result.frame for result in results)
