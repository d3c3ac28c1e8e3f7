"""Which stored cells `--resume` reuses, and which it must not overwrite."""

import pytest

from bench.config import SlurmConfig
from bench.runner.resume import is_protected, select_reused_rows
from bench.storage.records import BenchmarkRecords
from support.factories.records import make_cell, make_samples


def create_record(runner, backend, **fields):
    fingerprint = runner.compute_fingerprint(runner.get_cell(backend))
    return make_cell(backend, benchmark=runner.key, **({"fingerprint": fingerprint} | fields))


def select_reused_cells(runner, *cells):
    return select_reused_rows(runner, BenchmarkRecords(cells=list(cells)), runner.run_directory).cells


@pytest.mark.parametrize(
    ("fields", "expected_decision"),
    [
        ({}, "reuse"),
        ({"status": "mismatch"}, "reuse"),
        ({"status": "unsupported"}, "reuse"),
        ({"status": "failed"}, "overwrite"),
        ({"status": "timeout"}, "overwrite"),
        ({"status": "unavailable"}, "overwrite"),
        ({"noisy": True}, "overwrite"),
        ({"processes": 2}, "overwrite"),
        ({"speedup": None}, "overwrite"),
        ({"fingerprint": "stale", "status": "failed"}, "overwrite"),
        ({"fingerprint": "stale"}, "protect"),
        ({"fingerprint": None, "status": "unsupported"}, "protect"),
    ],
)
def test_decision_for_planned_cell(simulation, fields, expected_decision):
    runner = simulation.create_runner()
    record = create_record(runner, "torch-export", **fields)
    if select_reused_cells(runner, record):
        decision = "reuse"
    else:
        decision = "protect" if is_protected(runner, record, runner.run_directory) else "overwrite"
    assert decision == expected_decision


def test_unplanned_cell_is_reused_if_benchmark_digest_matches(simulation):
    runner = simulation.create_runner()
    current = make_cell("jax-jit", benchmark=runner.key, status="failed", fingerprint=f"{runner.digest}-0")
    stale = make_cell("xla-lazy", benchmark=runner.key, status="failed", fingerprint="stale-0")
    assert select_reused_cells(runner, current, stale) == [current]
    assert is_protected(runner, stale, runner.run_directory)


def test_profile_option_repeats_cell_without_profile(simulation):
    runner = simulation.create_runner(profile=True)
    record = create_record(runner, "torch-export")
    assert select_reused_cells(runner, record) == []
    (runner.run_directory / record.directory / "profile").mkdir(parents=True)
    assert select_reused_cells(runner, record) == [record]


def test_reused_cell_retains_samples_of_repeated_baseline(simulation):
    runner = simulation.create_runner()
    cells = [create_record(runner, "torch-eager", noisy=True), create_record(runner, "torch-export")]
    samples = [sample for cell in cells for sample in make_samples(cell.backend, 1.0, benchmark=runner.key)]
    reused = select_reused_rows(runner, BenchmarkRecords(cells=cells, samples=samples), runner.run_directory)
    assert (reused.cells, reused.samples) == (cells[1:], samples)


def test_slurm_reuses_all_cells_or_none(simulation):
    runner = simulation.create_runner(slurm=SlurmConfig({}, threads=None, gpu_options=None))
    cells = [create_record(runner, "torch-eager"), create_record(runner, "torch-export")]
    assert select_reused_cells(runner, *cells) == cells
    assert select_reused_cells(runner, cells[0]) == []
