from dataclasses import replace

import pytest

from bench.storage import parquet
from bench.storage.encoding import encode_records
from bench.storage.keys import MachineKey, WorkloadKey
from bench.storage.records import CellRecord
from support.factories.records import BENCHMARK, make_cell

NO_BATCH_SIZE = BENCHMARK.without_batch_size()


@pytest.mark.parametrize(
    ("key", "stored_key", "expected"),
    [
        (BENCHMARK, BENCHMARK, True),
        (BENCHMARK, NO_BATCH_SIZE, True),
        (NO_BATCH_SIZE, NO_BATCH_SIZE, True),
        (NO_BATCH_SIZE, BENCHMARK, False),
        (BENCHMARK, replace(BENCHMARK, batch_size=8), False),
        (BENCHMARK, replace(NO_BATCH_SIZE, mode="infer"), False),
    ],
)
def test_benchmark_key_and_arrow_filter_select_same_rows(key, stored_key, expected):
    table = encode_records(CellRecord, [make_cell(benchmark=stored_key)])
    assert key.includes(stored_key) == expected
    assert len(table.filter(parquet.build_benchmark_filter(key))) == expected


@pytest.mark.parametrize(
    ("fields", "is_same"),
    [
        ({"run_id": "later", "os": "Another", "memory_gb": 16.4}, True),
        ({"memory_gb": 17.0}, False),
        ({"threads": 3}, False),
        ({"device_name": "Another"}, False),
        ({"cpu": "Another"}, False),
        ({"cpu_id": "Another"}, False),
    ],
)
def test_machine_key_equality(fields, is_same):
    assert (make_cell(**fields).machine == make_cell().machine) == is_same


def test_machine_without_cpu_id_is_scoped_to_run():
    first, second = (make_cell(cpu_id=None, run_id=run_id).machine for run_id in ("first", "second"))
    assert first != second
    assert first.without_run_id() == second.without_run_id()


def test_machine_without_cpu_is_unknown():
    assert make_cell(cpu=None).machine == MachineKey()
    assert not MachineKey().is_known


def test_machine_is_reproducible_with_same_hardware_and_enough_cores():
    machine = make_cell(threads=2).machine
    hardware = {"device_name": machine.device_name, "cpu_id": machine.cpu_id, "core_count": 2}
    assert machine.is_reproducible_on(**hardware)
    for difference in ({"core_count": 1}, {"cpu_id": None}, {"device_name": "Another"}):
        assert not machine.is_reproducible_on(**hardware | difference)


def test_workload_file_match_ignores_imported_code():
    key = WorkloadKey("net", "abc-def")
    assert key.has_file("net", "abc")
    assert not key.has_file("net", "def")
    assert not key.has_file("other", "abc")
