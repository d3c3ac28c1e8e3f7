"""Python state and side effects of a step. test_state_matrix.py in tests/benchmarks has every backend."""

import pandas as pd
import pytest

from bench.errors import UsageError
from bench.verification import learning
from support.paths import find_workload
from support.stateful_models import REFUSED, WORKLOADS, Variation, assert_expected_status
from support.untimed import open_runner, verify_cell

BACKENDS = ("torch-eager", "torch-aot", "torch-export", "jax-jit")  # one for each kind of trace


@pytest.mark.parametrize("name", WORKLOADS)
def test_backend_is_verified_or_names_blocker(forking_builder, tmp_path, name):
    file = WORKLOADS[name].write(tmp_path, name)
    with open_runner(forking_builder, file, tmp_path, BACKENDS) as runner:
        for backend in BACKENDS:
            assert_expected_status(verify_cell(runner, backend), WORKLOADS[name])


@pytest.mark.parametrize("name", REFUSED)
def test_unverifiable_file_is_refused_with_cause(forking_builder, tmp_path, name):
    file = REFUSED[name].write(tmp_path, name)
    with pytest.raises(UsageError) as raised, open_runner(forking_builder, file, tmp_path, ["torch-eager"]):
        pass
    assert REFUSED[name].blocker in str(raised.value)


def test_wrong_gradient_is_mismatch_at_zero_learning_rate(forking_builder, tmp_path):
    file = find_workload("warmup_from_zero")
    with open_runner(forking_builder, file, tmp_path, ["torch-eager"]) as runner:
        cell = verify_cell(runner, "torch-eager", run="torch_bugs:ReversedGradient")
    assert cell.status == "mismatch"
    assert "0.weight:grad is off" in cell.reason


@pytest.mark.parametrize("name", ["delayed_unfreeze", "per_step_warmup", "recurrent_state_attribute"])
def test_stateful_model_stays_verified_in_later_process(run_benchmark, name):
    cell = run_benchmark(find_workload(name), processes=2).loc["torch-eager"]
    assert (cell.status, cell.processes) == ("verified", 2), cell.reason


@pytest.mark.parametrize("is_called_by_file", [False, True])
def test_scheduler_is_applied_once_per_step(run_benchmark, tmp_path, is_called_by_file):
    """With one batch, the loss stays constant from the step at which the learning rate becomes 0."""
    module = """
def data(): return torch.randn(32, 8), torch.randint(3, (32,))
def test_data(): return torch.rand(32, 8), torch.randint(3, (32,))
def scheduler(sgd): return torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: float(step < 10))
"""
    if is_called_by_file:
        module += """def optimizer(parameters):
    schedule = scheduler(sgd := torch.optim.SGD(parameters, lr=0.1))
    sgd.register_step_post_hook(lambda *_: schedule.step())
    return sgd
"""
    run_benchmark(Variation("pass", module=module).write(tmp_path, "scheduled"))
    curve = pd.read_parquet(run_benchmark.directory / "curves.parquet")
    assert len(curve) == learning.LEARNING_STEPS
    assert (curve.loss.nunique(), curve.reference_loss.nunique()) == (10, 10)


def test_state_in_inference_blocks_only_traced_backends(forking_builder, tmp_path):
    workload = WORKLOADS["class_attribute"]
    file = workload.write(tmp_path, "decay")
    with open_runner(forking_builder, file, tmp_path, BACKENDS, mode="infer") as runner:
        for backend in BACKENDS:
            assert_expected_status(verify_cell(runner, backend), workload)
