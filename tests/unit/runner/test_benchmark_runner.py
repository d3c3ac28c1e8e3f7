"""The order of the stages, and what a cell retains when one of them fails."""

import dataclasses

from adapters.errors import CellError, Timeout
from bench.runner import benchmark_runner, worker_groups
from bench.runner.result_rows import create_cell_record


def run_benchmark(runner):
    runner.run()
    return {cell.name: create_cell_record(runner, cell) for cell in runner.cells}


def test_failed_build_retains_report_of_earlier_steps(simulation):
    simulation.errors["torch-export", "observe_step"] = CellError("the worker crashed")
    records = run_benchmark(simulation.create_runner())
    failed = records["torch-export"]
    assert (failed.status, failed.reason) == ("failed", "the worker crashed")
    assert (failed.program, failed.steps_per_call, failed.graphs) == ("step.bin", 1, None)
    assert (failed.workarounds, failed.fallbacks) == (("a workaround",), ("aten.sort",))
    assert failed.versions == {"python": "3.15.0"}
    assert failed.compile_s is None
    assert records["torch-eager"].status == "verified"


def test_backend_without_graph_is_unsupported(simulation):
    simulation.graph_count = 0
    records = run_benchmark(simulation.create_runner())
    assert (records["torch-export"].status, records["torch-export"].graphs) == ("unsupported", 0)
    assert records["torch-eager"].status == "verified"


def test_export_timeout_ends_only_backends_that_read_graph(simulation):
    simulation.errors["reference", "export_graph"] = Timeout("no reply to 'export_graph'")
    records = run_benchmark(simulation.create_runner(backends=["jax-jit"]))
    assert (records["torch-eager"].status, records["jax-jit"].status) == ("verified", "timeout")
    assert records["jax-jit"].directory == "cells/first-cpu/reference"


def test_reference_failure_ends_all_cells_without_fingerprint(simulation):
    simulation.errors["reference", "prepare_workload"] = CellError("the worker crashed")
    records = run_benchmark(simulation.create_runner())
    assert {(record.reason, record.fingerprint) for record in records.values()} == {
        ("the torch reference did not run: the worker crashed", None)
    }


def test_mismatch_is_timed_in_every_process(simulation):
    simulation.mismatches["torch-export"] = "step 1: the loss is off"
    assert run_benchmark(simulation.create_runner())["torch-export"].status == "mismatch"
    assert simulation.timed_groups == [["torch-eager", "torch-export"]] * 3


def test_worker_groups_share_baseline_when_memory_is_short(simulation, monkeypatch):
    monkeypatch.setattr(worker_groups, "MEMORY_HEADROOM", 1e12)
    simulation.create_runner(backends=["torch-export", "torch-aot"]).run()
    assert simulation.timed_groups == [["torch-eager", "torch-aot"], ["torch-eager", "torch-export"]] * 3


def test_tuning_selects_fastest_verified_variant(simulation):
    plan = simulation.create_plan("first", tune=True)
    (benchmark,) = plan.benchmarks
    backend = dataclasses.replace(benchmark.backends[1], variants={"cpu": ["wrong", "broken", "fast"]})
    benchmark = dataclasses.replace(benchmark, backends=[benchmark.baseline, backend])
    simulation.mismatches["torch-export-1"] = "step 1: the loss is off"
    simulation.errors["torch-export-2", "build"] = CellError("it does not compile")
    simulation.step_times_ms = {"torch-export-1": 0.1, "torch-export-3": 0.5}
    runner = simulation.create_runner(dataclasses.replace(plan, benchmarks=[benchmark]))
    runner.run()
    cell = runner.get_cell("torch-export")
    assert (cell.status, cell.tuned, cell.context.config.variant) == ("verified", "fast", "fast")
    assert {sample.step_ms for sample in cell.samples} == {1.0}


def test_resume_retains_baseline_only_for_other_running_cells(simulation, tmp_path):
    runner = simulation.create_runner(backends=["torch-export", "torch-aot"])
    runner.resume(tmp_path / "old", {"torch-eager", "torch-aot"})
    assert [cell.directory for cell in runner.cells] == [
        tmp_path / "old/cells/first-cpu/torch-eager",
        tmp_path / "old/cells/first-cpu/torch-export",
    ]
    runner.resume(tmp_path / "old", {"torch-eager", "torch-export"})
    assert runner.cells == ()


def test_lowering_writes_program_and_imports_workload(simulation, monkeypatch):
    overlay_frameworks = []
    monkeypatch.setattr(
        benchmark_runner, "ensure_overlay", lambda framework, *_: overlay_frameworks.append(framework.name)
    )
    records = run_benchmark(simulation.create_runner(backends=["onnxruntime"], modes=["infer"]))
    assert records["onnxruntime-session"].program == "step.bin"
    assert set(overlay_frameworks) == {"torch", "onnx"}
