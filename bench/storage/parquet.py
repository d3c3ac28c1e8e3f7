"""Reads the parquet files of a run, and replaces them atomically."""

import contextlib
import dataclasses
import os
import stat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench.errors import UsageError
from bench.storage import migrations, schema
from bench.storage.encoding import decode_records, encode_records
from bench.storage.keys import BenchmarkKey
from bench.storage.records import BenchmarkRecords, CellRecord
from bench.storage.run_files import resolve_run_path
from bench.storage.schema import TableName


def get_file_name(name: TableName) -> str:
    return f"{name}.parquet"


def build_benchmark_filter(key: BenchmarkKey) -> pc.Expression:
    """Return `key.includes` as an Arrow expression."""
    expression = pc.scalar(True)
    for name, value in dataclasses.asdict(key).items():
        is_null = pc.field(name).is_null()
        expression &= is_null if value is None else is_null | (pc.field(name) == value)
    return expression


def read_table(run_directory: Path, name: TableName, columns: list[str] | None = None) -> pa.Table:
    """Return a table in the current schema, or only its `columns`. Raise `UsageError` if it is unreadable."""
    file = resolve_run_path(run_directory, get_file_name(name))
    expected_schema = schema.TABLES[name]
    if columns:
        expected_schema = pa.schema(map(expected_schema.field, columns))
        columns = [*columns, "schema_version"]
    try:
        if not stat.S_ISREG(file.stat().st_mode):  # opening a pipe would block forever
            raise ValueError("it is not a regular file")
        table = pq.ParquetFile(file, page_checksum_verification=True).read(columns, use_threads=False)
        if name == "cells" and max(table["schema_version"].to_pylist()) > schema.VERSION:
            raise UsageError(
                f"the run {run_directory.name} has a newer format than this stepbench reads. Upgrade it."
            )
        for column in expected_schema.names:
            if column in schema.NON_NULL_COLUMNS and table[column].null_count:
                raise ValueError(f"a row has no {column}")
        return migrations.migrate_table(table, expected_schema)
    except FileNotFoundError as error:
        if name in migrations.ADDED_TABLES:
            return expected_schema.empty_table()
        raise UsageError(
            f"the run {run_directory.name} is damaged: {file.name}: there is no such file"
        ) from error
    except PermissionError as error:
        raise UsageError(
            f"the run {run_directory.name} cannot be read: {file.name}: permission denied"
        ) from error
    except (OSError, pa.ArrowException, KeyError, ValueError, TypeError) as error:
        raise UsageError(f"the run {run_directory.name} is damaged: {file.name}: {error}") from error


def read_cell_frame(run_directory: Path) -> pd.DataFrame:
    frame: pd.DataFrame = read_table(run_directory, "cells").to_pandas()
    return frame


def read_cells(run_directory: Path) -> list[CellRecord]:
    return decode_records(CellRecord, read_table(run_directory, "cells"))


def read_benchmark(run_directory: Path, key: BenchmarkKey) -> BenchmarkRecords:
    benchmark_filter = build_benchmark_filter(key)
    records: dict[str, list[Any]] = {
        name: decode_records(schema.RECORD_TYPES[name], table.filter(benchmark_filter))
        for name, table in _read_tables(run_directory).items()
    }
    return BenchmarkRecords(**records)


def write_benchmark(run_directory: Path, key: BenchmarkKey, records: BenchmarkRecords) -> None:
    """Add or replace the rows of one benchmark in each table. No file changes unless all can be written."""
    cells = [
        dataclasses.replace(cell, run_id=run_directory.name, schema_version=schema.VERSION)
        for cell in records.cells
    ]
    new_tables = encode_tables(dataclasses.replace(records, cells=cells))
    tables = {
        name: _replace_rows(stored_table, key, new_tables[name])
        for name, stored_table in _read_tables(run_directory).items()
    }
    if len(tables["cells"]):
        _write_tables(run_directory, tables)


def encode_tables(records: BenchmarkRecords) -> dict[TableName, pa.Table]:
    return {
        name: encode_records(record_type, getattr(records, name))
        for name, record_type in schema.RECORD_TYPES.items()
    }


def _read_tables(run_directory: Path) -> dict[TableName, pa.Table]:
    # NFS would answer `exists()` from its cache.
    if run_directory / get_file_name("cells") in run_directory.iterdir():
        return {name: read_table(run_directory, name) for name in schema.TABLES}
    return {name: table_schema.empty_table() for name, table_schema in schema.TABLES.items()}


def _replace_rows(table: pa.Table, key: BenchmarkKey, new_rows: pa.Table) -> pa.Table:
    """Replace the rows of `key` at their position, so that the benchmarks keep their order."""
    benchmark_filter = build_benchmark_filter(key)
    indexed_table = table.append_column("index", pa.array(np.arange(len(table))))
    replaced_indices = indexed_table.filter(benchmark_filter)["index"]
    index = replaced_indices[0].as_py() if len(replaced_indices) else len(table)
    other_rows = table.filter(~benchmark_filter)
    return pa.concat_tables([other_rows[:index], new_rows, other_rows[index:]])


def _write_tables(run_directory: Path, tables: dict[TableName, pa.Table]) -> None:
    # The cells table is renamed last, so that no cell is stored before its rows of the other tables.
    names = sorted(tables, key=lambda name: name == "cells")
    partial_files = {name: run_directory / f".{name}.partial" for name in names}
    try:
        for name, partial_file in partial_files.items():
            with partial_file.open("wb") as stream:
                pq.write_table(tables[name], stream, write_page_checksum=True)
                stream.flush()
                os.fsync(stream.fileno())
        with contextlib.ExitStack() as renames:  # Ctrl-C between two renames does not skip the others
            for name, partial_file in reversed(partial_files.items()):
                renames.callback(partial_file.replace, run_directory / get_file_name(name))
    finally:
        for partial_file in partial_files.values():
            partial_file.unlink(missing_ok=True)
