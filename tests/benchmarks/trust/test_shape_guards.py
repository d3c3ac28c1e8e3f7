"""The guards that Inductor adds to a program with symbolic sizes, and Dynamo's recompile limit."""

import dataclasses

from support.factories.variable_lengths import create_length_probe, list_lengths, write_length_branch


def test_inductor_guards_are_checked_in_cold_and_warm_processes(run_benchmark, tmp_path):
    compile_entry = "shapes.unseen_lengths:save_package_with_summation_guards"
    probes = [
        create_length_probe("torch-wholestep", "WholeStepWithSummationGuards"),
        dataclasses.replace(create_length_probe("torch-aoti", "Package"), compile=compile_entry),
    ]
    probes = [dataclasses.replace(probe, variants={}) for probe in probes]
    file = write_length_branch(tmp_path, [4, 5, 8], condition="True")
    for cell in run_benchmark(file, *probes, processes=2).drop("torch-eager").itertuples():
        assert cell.status == "verified", cell.reason
        assert list_lengths(cell, "correct") == [7, 16, 17]
        assert list_lengths(cell, "rejected") == [1, 5000]


def test_sums_of_any_length_share_one_program(run_benchmark, tmp_path):
    probe = dataclasses.replace(create_length_probe("torch-wholestep", "WholeStep"), variants={})
    file = write_length_branch(tmp_path, [4, 4500, 6000], condition="True")
    cell = run_benchmark(file, probe).loc[probe.name]
    assert cell.status == "verified", cell.reason
    assert cell.graphs == 1
    assert list_lengths(cell, "correct") == [7, 16, 17, 5000]


def test_recompile_limit_is_unsupported(run_benchmark, tmp_path):
    file = write_length_branch(tmp_path, [4, 5, 6], condition="len(list(range(ids.shape[1]))) > 16")
    file.write_text(f"{file.read_text()}\ntorch._dynamo.config.recompile_limit = 2\n")
    cell = run_benchmark(file, "torch-compile").loc["torch-compile"]
    assert cell.status == "unsupported"
    assert "recompile_limit of 2" in cell.reason
