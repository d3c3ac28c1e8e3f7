"""Runs one benchmark into a run directory, and removes no stored row or file before storing its replacement.

A cell whose directory belongs to a stored row works in a staging directory. Whenever the process is killed,
each stored row names a directory that holds its files.
"""

import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from bench.runner.benchmark_runner import BenchmarkRunner
from bench.runner.result_rows import create_benchmark_records
from bench.runner.worker_groups import list_stopped_cells
from bench.storage.records import BenchmarkRecords, CellRecord
from bench.storage.run_files import get_cell_directory, resolve_run_path

STAGING_PREFIX = "attempt-"


@dataclass(frozen=True)
class Attempt:
    runner: BenchmarkRunner
    reused_rows: BenchmarkRecords
    read_rows: Callable[[], BenchmarkRecords]  # of this benchmark
    write_rows: Callable[[BenchmarkRecords], None]

    def run(self) -> None:
        stored_cells = self.read_rows().cells
        reused_backends = {record.backend for record in self.reused_rows.cells}
        superseded = [record for record in stored_cells if record.backend not in reused_backends]

        def save_rows() -> None:
            lacking_names = {record.backend for record in superseded if not self._has_replacement(record)}
            if not lacking_names or lacking_names <= list_stopped_cells(self.runner.plan, self.runner.cells):
                self.write_rows(create_benchmark_records(self.runner, self.reused_rows))

        directories = self._assign_staging_directories(stored_cells)
        try:
            self.runner.run(save_rows, directories)
        finally:
            self._clear_staging()

    def _assign_staging_directories(self, stored_cells: list[CellRecord]) -> dict[str, Path]:
        """Return a directory for each running cell whose default directory belongs to a stored row."""
        referenced_directories = {record.directory for record in stored_cells}
        benchmark_directory = self.runner.benchmark.directory
        staging_name = f"{STAGING_PREFIX}{secrets.token_hex(4)}"
        staging_directory = self.runner.run_directory / benchmark_directory / staging_name
        directories = {}
        for cell in self.runner.cells:
            default_directory = f"{benchmark_directory}/{cell.name}"
            if default_directory not in referenced_directories:
                self._remove_directory(default_directory)  # left by an attempt that stored no row
            elif cell.is_running:
                directories[cell.name] = staging_directory / cell.name
        return directories

    def _has_replacement(self, record: CellRecord) -> bool:
        """Return whether the cell has ended, or is timed in as many required processes as `record`."""
        cell = self.runner.get_cell(record.backend)
        required_count = min(record.processes or 1, self.runner.plan.processes)
        return not cell.is_running or cell.process_count >= required_count

    def _clear_staging(self) -> None:
        """Move each staged cell that has a stored row to its default directory, and discard the others."""
        benchmark_directory = resolve_run_path(self.runner.run_directory, self.runner.benchmark.directory)
        staging_directories = list(benchmark_directory.glob(f"{STAGING_PREFIX}*"))
        if not staging_directories:
            return
        rows = self.read_rows()
        if any(map(self._is_staged, rows.cells)):
            cells = [
                self._unstage_cell(record) if self._is_staged(record) else record for record in rows.cells
            ]
            self.write_rows(replace(rows, cells=cells))
        for directory in staging_directories:
            shutil.rmtree(directory, ignore_errors=True)

    def _is_staged(self, record: CellRecord) -> bool:
        parent = PurePath(record.directory).parent
        is_in_benchmark = parent.parent == PurePath(self.runner.benchmark.directory)
        return is_in_benchmark and parent.name.startswith(STAGING_PREFIX)

    def _unstage_cell(self, record: CellRecord) -> CellRecord:
        """Copy the cell's files to its default directory, and return a record that names it."""
        source = get_cell_directory(self.runner.run_directory, record)
        record = replace(record, directory=f"{self.runner.benchmark.directory}/{source.name}")
        self._remove_directory(record.directory)
        # A rename would leave the stored row without its files until the new row is written.
        if source.is_dir():
            shutil.copytree(source, get_cell_directory(self.runner.run_directory, record), symlinks=True)
        return record

    def _remove_directory(self, relative_path: str) -> None:
        shutil.rmtree(resolve_run_path(self.runner.run_directory, relative_path), ignore_errors=True)
