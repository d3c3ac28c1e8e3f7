import math
import os
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import pytest

from bench.errors import UsageError
from bench.storage import parquet, schema
from bench.storage.encoding import decode_cell_frame, decode_json_object
from bench.storage.keys import CellKey
from bench.storage.records import BenchmarkRecords, CurveRecord
from support.factories.records import BENCHMARK, make_cell, make_samples, make_untimed_cell, write_run

OTHER_BENCHMARK = replace(BENCHMARK, workload="vit")


def generate_value(rng, column):
    def generate_text():
        return "".join(rng.choice(list('az ,"\\=é→'), rng.integers(1, 8)))

    generators = {
        str: generate_text,
        int: lambda: int(rng.integers(-(2**40), 2**40)),
        float: lambda: float(rng.choice([rng.lognormal(0, 20), 0, math.inf])),
        bool: lambda: bool(rng.integers(2)),
        tuple[str, ...]: lambda: tuple(generate_text() for _ in range(rng.integers(3))),
        dict[str, str]: lambda: {generate_text(): generate_text() for _ in range(rng.integers(3))},
        dict[str, Any]: lambda: {generate_text(): [generate_text(), rng.random(), True, None]},
        dict[str, float]: lambda: {generate_text(): rng.random()},
        dict[str, tuple[float, float]]: lambda: {generate_text(): (rng.random(), rng.random())},
    }
    is_nullable = column.name not in {*schema.NON_NULL_COLUMNS, "versions", "flags"}
    return None if is_nullable and rng.random() < 0.2 else generators[column.value_type]()


def generate_records(rng, benchmark, run_id):
    def generate_record(record_type, index):
        fields = {
            column.attribute: generate_value(rng, column) for column in schema.VALUE_COLUMNS[record_type]
        }
        return record_type(CellKey(benchmark, f"backend-{index}"), **fields)

    tables = {
        name: [generate_record(record_type, index) for index in range(rng.integers(1, 5))]
        for name, record_type in schema.RECORD_TYPES.items()
    }
    tables["cells"] = [
        replace(cell, run_id=run_id, schema_version=schema.VERSION) for cell in tables["cells"]
    ]
    return BenchmarkRecords(**tables)


@pytest.mark.parametrize("seed", range(3))
def test_random_records_survive_round_trip(tmp_path, seed):
    rng = np.random.default_rng(seed)
    keys = [BENCHMARK, OTHER_BENCHMARK.without_batch_size()]
    expected = {}
    for key in [*keys, keys[0]]:  # the last write replaces the first
        expected[key] = generate_records(rng, key, tmp_path.name)
        parquet.write_benchmark(tmp_path, key, expected[key])
    assert {key: parquet.read_benchmark(tmp_path, key) for key in keys} == expected
    expected_cells = [cell for key in keys for cell in expected[key].cells]
    assert parquet.read_cells(tmp_path) == expected_cells
    assert decode_cell_frame(parquet.read_cell_frame(tmp_path)) == expected_cells


def test_tuples_and_dicts_are_stored_as_text(tmp_path):
    write_run(tmp_path, make_cell(workarounds=("a", "b"), note=(), tied_with=None, versions={"torch": "2"}))
    columns = ["workarounds", "note", "tied_with", "versions"]
    (row,) = pq.read_table(tmp_path / "cells.parquet", columns=columns).to_pylist()
    assert list(row.values()) == ["a\nb", "", None, '{"torch": "2"}']


def test_nan_reads_as_none_in_cells_but_not_in_curves(tmp_path):
    cell = make_cell(speedup_low=math.nan)
    write_run(tmp_path, cell, curves=[CurveRecord(cell.key, step=1, loss=math.nan, reference_loss=None)])
    records = parquet.read_benchmark(tmp_path, BENCHMARK)
    assert records.cells[0].speedup_low is None
    assert math.isnan(records.curves[0].loss)


def test_write_replaces_rows_without_batch_size(tmp_path):
    write_run(tmp_path, make_untimed_cell("torch-eager", benchmark=BENCHMARK.without_batch_size()))
    write_run(tmp_path, make_cell())
    assert [cell.benchmark for cell in parquet.read_cells(tmp_path)] == [BENCHMARK]


def test_write_without_cells_creates_no_file(tmp_path):
    parquet.write_benchmark(tmp_path, BENCHMARK, BenchmarkRecords(samples=make_samples("torch-eager", 1)))
    assert not list(tmp_path.iterdir())


def test_failed_write_changes_no_file(tmp_path, monkeypatch):
    def fail_on_cells(table, stream, **options):
        if "status" in table.column_names:
            raise OSError("disk full")

    write_run(tmp_path, make_cell())
    contents = {file: file.read_bytes() for file in tmp_path.iterdir()}
    monkeypatch.setattr(pq, "write_table", fail_on_cells)
    with pytest.raises(OSError, match="disk full"):
        write_run(tmp_path, make_cell(speedup=2), samples=make_samples("torch-eager", 1))
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == contents


def test_damaged_runs_raise_usage_error(damaged_runs):
    expected_messages = {
        "x-blank": "is damaged: cells.parquet: a row has no workarounds",
        "x-cut": "is damaged",
        "x-foreign": "is damaged",
        "x-mistyped": "is damaged",
        "x-newer": "has a newer format",
        "x-rowless": "is damaged",
    }
    for name, message in expected_messages.items():
        with pytest.raises(UsageError, match=f"the run {name} {message}"):
            parquet.read_cells(damaged_runs / name)


def test_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "cells.parquet")
    with pytest.raises(UsageError, match="not a regular file"):
        parquet.read_cells(tmp_path)


@pytest.mark.parametrize("text", ["[1]", "{", None])
def test_invalid_json_object_raises_usage_error(text):
    with pytest.raises(UsageError, match="is not a JSON object"):
        decode_json_object(text)


@pytest.mark.parametrize("columns", [{"schedule": '{"lr": [1]}'}, {"shapes": '{"[4]": "half"}'}])
def test_mistyped_json_column_is_reported(tmp_path, columns):
    run = write_run(tmp_path, make_cell())
    parquet.read_cell_frame(run).assign(**columns).to_parquet(run / "cells.parquet")
    with pytest.raises(UsageError, match="a run is damaged"):
        parquet.read_cells(run)
