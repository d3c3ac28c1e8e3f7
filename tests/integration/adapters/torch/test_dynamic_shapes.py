"""A program with symbolic sizes runs only on shapes that satisfy its guards."""

from support.factories.variable_lengths import create_length_probe, list_lengths, write_length_branch
from support.paths import find_workload


def test_failed_guard_falls_back_on_program_per_shape(run_benchmark):
    cells = run_benchmark(find_workload("length_branch"), "torch-aot", "torch-export").drop("torch-eager")
    for cell in cells.itertuples():
        assert cell.status == "verified", cell.reason
        assert "Dynamic shapes: a guard fails" in cell.workarounds
        assert "a program for each shape" in cell.workarounds


def test_unseen_length_is_correct_or_rejected(run_benchmark, tmp_path):
    probes = [create_length_probe("torch-aot", "Aot"), create_length_probe("torch-export", "Exported")]
    cells = run_benchmark(write_length_branch(tmp_path, [4, 5, 8]), *probes).drop("torch-eager")
    for cell in cells.itertuples():
        assert cell.status == "verified", cell.reason
        assert "with dynamic shapes" in cell.workarounds
        assert list_lengths(cell, "correct") == [7, 16]
        assert list_lengths(cell, "rejected") == [1, 17, 5000]
