"""From cell states and reused rows to the stored records."""

from adapters.errors import CellError
from bench.runner.result_rows import create_benchmark_records, create_failed_records
from bench.storage.records import BenchmarkRecords
from support.factories.records import make_cell, make_samples


def test_cell_without_result_has_no_record(simulation):
    assert create_benchmark_records(simulation.create_runner(), BenchmarkRecords()) == BenchmarkRecords()


def test_resumed_records_follow_reused_processes(simulation):
    simulation.step_times_ms = {"torch-export": 0.5}
    runner = simulation.create_runner()
    baseline = make_cell(benchmark=runner.key, compile_s=42.0)
    samples = make_samples(baseline.backend, 1.0, benchmark=runner.key)
    runner.run()
    records = create_benchmark_records(runner, BenchmarkRecords(cells=[baseline], samples=samples))
    assert [(cell.backend, cell.compile_s, cell.processes, cell.speedup) for cell in records.cells] == [
        ("torch-eager", 42.0, 6, 1.0),
        ("torch-export", 1.0, 3, 2.0),
    ]
    assert {check.process for check in records.checks} == {3, 4, 5}
    assert {(pair.backend, pair.speedup) for pair in records.pairs} == {
        ("torch-eager", 0.5),
        ("torch-export", 2.0),
    }


def test_later_failure_stores_checks_without_samples(simulation, tmp_path):
    runner = simulation.create_runner()

    def fail_next_process():
        simulation.errors["torch-export", "build"] = CellError(f"cannot read {tmp_path}/first.py")

    runner.run(save=fail_next_process)
    records = create_benchmark_records(runner, BenchmarkRecords())
    failed = records.cells[1]
    assert (failed.status, failed.reason) == ("failed", "cannot read .../first.py")
    assert (failed.update_error, failed.graphs, failed.step_ms) == (1e-7, 1, None)
    assert [check.process for check in records.checks if check.backend == "torch-export"] == [0]
    assert {sample.backend for sample in records.samples} == {"torch-eager"}


def test_failed_job_records_take_hardware_from_stored_cells(simulation):
    runner = simulation.create_runner()
    stored = BenchmarkRecords(cells=[make_cell(benchmark=runner.key, cpu="Node CPU")])
    (record,) = create_failed_records(runner, stored, "the job was cancelled")
    assert (record.backend, record.status, record.cpu) == ("torch-export", "failed", "Node CPU")
    records = create_failed_records(runner, BenchmarkRecords(), "the job was cancelled")
    assert [record.cpu for record in records] == [None, None]
