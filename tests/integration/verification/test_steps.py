"""What verification against float64 rejects, and what it waives."""

import functools
import os

import pandas as pd
import pytest

from adapters.verification import verdict
from bench.runner import reference
from bench.verification import trajectory
from support.backends import create_planted_backend
from support.paths import find_workload
from support.planted_bugs import BUGS, STEP_OPTION_BUGS, PreparedBenchmark


def test_megengine_native_max_pool_is_mismatch(run_benchmark):
    cells = run_benchmark(
        "mnist",
        "megengine-eager",
        create_planted_backend("megengine-eager", "megengine_native:NativeMaxPool"),
    )
    native = cells.loc["NativeMaxPool"]
    corrected = cells.loc["megengine-eager"]
    assert native.status == "mismatch"
    assert native.reason.startswith("step 1: the update of 0.0.")
    assert native.step_ms > 0
    assert corrected.status == "verified"
    assert "tied maximum" in corrected.workarounds


def test_xla_native_batch_norm_is_mismatch(run_benchmark):
    native = run_benchmark("xor", create_planted_backend("xla-lazy", "xla_native:NativeBatchNorm")).loc[
        "NativeBatchNorm"
    ]
    assert native.status == "mismatch"
    assert native.reason.startswith("step 1: the update of 1.running_var is off")


@pytest.fixture
def open_benchmark(planted_backends, shared_fork_servers, tmp_path):
    return functools.partial(PreparedBenchmark, tmp_path, fork_servers=shared_fork_servers)


@pytest.mark.parametrize(
    "workload", dict.fromkeys(bug.workloads[0] for bug in BUGS.values()), ids=os.path.basename
)
def test_planted_bug_reason_names_first_step_and_tensor(open_benchmark, workload):
    expected = {bug.entry: bug.reason for bug in BUGS.values() if bug.workloads[0] == workload}
    with open_benchmark(workload) as benchmark:
        benchmark.prepare(seed=0)
        assert {
            entry: benchmark.find_mismatch_reason(entry)[: len(start)] for entry, start in expected.items()
        } == expected


def test_schedule_clipping_and_accumulation_bugs_are_detected(open_benchmark, monkeypatch):
    monkeypatch.setattr(trajectory, "STEP_COUNT", 3)  # each bug shows by step 2
    with open_benchmark(str(find_workload("every_step_option"))) as benchmark:
        for seed, slot in enumerate(["momentum_buffer", "exp_avg"]):  # of SGD, and of AdamW
            benchmark.prepare(seed)
            assert slot in benchmark.reference.context.workspace.read_spec().trained["0.weight"]
            assert benchmark.find_mismatch_reason("torch_bugs:Counting") == ""
            reasons = benchmark.find_step_option_reasons()
            assert {
                name: reasons[name][: len(start)] for name, start in STEP_OPTION_BUGS.items()
            } == STEP_OPTION_BUGS


def test_eager_passes_and_state_dependent_error_fails_for_any_seed(open_benchmark):
    with open_benchmark("xor") as benchmark:
        for seed in range(5):
            benchmark.prepare(seed)
            assert benchmark.find_mismatch_reason("torch_bugs:Counting") == ""
            assert benchmark.find_mismatch_reason("torch_bugs:WrongInOneState").startswith(
                "step 4: the update of 6.weight is off"
            )


def test_batch_specific_error_is_waived_and_recorded(run_benchmark):
    cells = run_benchmark("xor", create_planted_backend("torch-eager", "torch_bugs:FlipsOnce"))
    assert cells.status["FlipsOnce"] == "verified"
    checks = pd.read_parquet(run_benchmark.directory / "checks.parquet").query("not passed")
    assert set(zip(checks.backend, checks.step, checks.excused, strict=True)) == {("FlipsOnce", 4, True)}


def test_later_process_is_compared_with_reference_only_if_it_differs(run_benchmark):
    planted = create_planted_backend("torch-eager", "torch_bugs:WrongInLaterProcess")
    cells = run_benchmark("xor", planted, processes=2, forks=True)
    assert cells.status["torch-eager"] == "verified"
    assert cells.reason[planted.name].startswith("step 10: the update of 6.weight is off")
    checks = pd.read_parquet(run_benchmark.directory / "checks.parquet")
    assert set(zip(checks.backend, checks.process, strict=True)) == {
        ("torch-eager", 0),
        (planted.name, 0),
        (planted.name, 1),
    }


def test_restarted_reference_verifies_python_state(run_benchmark, monkeypatch):
    monkeypatch.setattr(reference, "MAX_IDLE_BYTES", 0)
    assert run_benchmark(find_workload("recurrent_state_attribute")).status["torch-eager"] == "verified"


def test_frequent_flips_give_no_false_positive_or_negative(run_benchmark):
    cells = run_benchmark(
        find_workload("many_relus"), create_planted_backend("torch-eager", "torch_bugs:LargeGradient")
    )
    assert cells.status["torch-eager"] == "verified"
    assert cells.reason["LargeGradient"].startswith("step 1: the update of 0.weight is off")
    checks = pd.read_parquet(run_benchmark.directory / "checks.parquet").query("backend == 'torch-eager'")
    flipped = checks[checks.relative_error > verdict.TOLERANCES["fp32"].relative]
    assert flipped.step.nunique() > verdict.MAX_WAIVED_STEPS


def test_loop_is_verified_at_full_length(run_benchmark):
    expected = {
        "RepeatsItsFirstBatch": "step 2: the loss is off",
        "StopsOneShort": "step 10: the loss is off",
        "ForgetsBetweenCalls": "step 11: the loss is off",
        "OffOnlyAtFullLength": "step 10: the update of 0.weight is off",
    }
    cells = run_benchmark(
        "xor", *(create_planted_backend("xla-loop", f"xla_loops:{name}") for name in expected)
    )
    assert {name: cells.reason[name][: len(start)] for name, start in expected.items()} == expected


def test_divergence_after_verified_steps_is_mismatch(run_benchmark):
    cell = run_benchmark(
        "xor", create_planted_backend("torch-eager", "torch_bugs:DivergesAtStepFifteen")
    ).loc["DivergesAtStepFifteen"]
    assert (cell.status, cell.accuracy) == ("mismatch", 0)
    assert cell.reason.startswith("step 16 of learning: the loss is not finite")
