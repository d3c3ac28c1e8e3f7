"""`--mode infer`."""

import json
import subprocess

import numpy as np
import pandas as pd
import pytest

from adapters.arrays import map_state
from adapters.worker.requests import SaveState
from bench.errors import UsageError
from bench.registry import WORKLOADS
from bench.verification import learning
from support.backends import LEARNING_STEPS, create_planted_backend, get_environment_pythons
from support.commands import run_bench
from support.paths import find_workload

CLASSIFY = """
import json, sys
import numpy as np
from megenginelite import LiteNetwork

network = LiteNetwork()
network.load(sys.argv[1])
network.get_io_tensor("in0").set_data_by_copy(np.array(json.loads(sys.argv[2]), np.float32))
network.forward()
network.wait()
assert "megengine" not in sys.modules
print(network.get_io_tensor("out0").to_numpy().argmax(1).tolist())
"""
LOAD_CHECKPOINT = """
import numpy, torch
create_model = model
def model():
    network, weights = create_model(), numpy.load({path!r})
    network.load_state_dict({{name: torch.from_numpy(weights[name]) for name in network.state_dict()}})
    return network
"""
SAMPLED_DROPOUT = """import torch
class Net(torch.nn.Linear):
    def forward(self, x): return torch.nn.functional.dropout(super().forward(x), training=True)
def model(): return Net(4, 8)
def data(): return torch.randn(64, 4), torch.zeros(64).long()
"""
COMPARE_WITH_MODEL = """
import runpy, sys, torch
workload = runpy.run_path(sys.argv[1])
torch.manual_seed(0)
network, inputs = workload["model"]().eval(), workload["data"]()[0][: workload.get("BATCH_SIZE", 32)]
(outputs,) = torch.export.load(sys.argv[2]).module()(inputs)
print((outputs - network(inputs)).abs().max().item())
"""


@pytest.mark.parametrize(
    "file",
    [
        find_workload("trained_checkpoint_inference"),
        find_workload("frozen_model_inference"),
        WORKLOADS["xor"],
    ],
    ids=["trained", "frozen", "perturbed_for_verification"],
)
def test_saved_program_holds_weights_of_model(run_benchmark, file):
    cells = run_benchmark(file, "torch-export", mode="infer")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    program = run_benchmark.directory / cells.folder["torch-export"] / cells.program["torch-export"]
    command = [get_environment_pythons()["torch"], "-c", COMPARE_WITH_MODEL, file, program]
    assert float(subprocess.check_output(command, text=True)) < 1e-6


def test_each_mode_is_a_separate_benchmark(environments_built, tmp_path):
    arguments = ["xor", "-b", "jax", "--device=cpu", "--budget=0", "--mode=train", "--mode=infer"]
    result = run_bench("run", *arguments, cwd=tmp_path, is_single_process=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "\nxor on cpu, batch 64" in result.stdout
    assert "\nxor inference on cpu, batch 64" in result.stdout
    cells = pd.read_parquet(next(tmp_path.glob("results/*/cells.parquet")))
    assert list(cells["mode"]) == ["train", "train", "infer", "infer"]
    assert list(cells.query("backend == baseline").speedup) == [1, 1]
    assert cells.folder.is_unique


def test_dropout_model_is_verified_in_eval_mode(run_benchmark):
    cells = run_benchmark(find_workload("dropout"), "torch-script", "jax-jit", mode="infer")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()


def test_dropout_in_eval_mode_is_rejected(run_benchmark, tmp_path):
    (tmp_path / "sampled.py").write_text(SAMPLED_DROPOUT)
    with pytest.raises(UsageError, match=r"sampled.py, line 3: .* generates random numbers in eval mode"):
        run_benchmark(tmp_path / "sampled.py", mode="infer")


def test_stablehlo_program_embeds_large_weights(run_benchmark):
    cells = run_benchmark("mnist", "iree-stablehlo", mode="infer")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()


def test_planted_inference_bugs_are_mismatches(run_benchmark):
    expected = {
        "ReadsBatchStatistics": "step 1: the output is off",
        "FreshStatistics": "step 1: the output is off",
        "FrozenBatch": "step 2: the output is off",
        "DropsARow": "the output has the shape (63, 2), and not (64, 2)",
    }
    backends = [create_planted_backend("torch-eager", f"torch_bugs:{name}") for name in expected]
    cells = run_benchmark("xor", *backends, mode="infer")
    for name, reason in expected.items():
        assert cells.status[name] == "mismatch"
        assert reason in cells.reason[name]


def test_infinite_output_hides_no_error_in_any_output(run_benchmark):
    faulty_backend = create_planted_backend("torch-eager", "torch_bugs:OffByAThousandth")
    cells = run_benchmark(
        find_workload("masked_outputs"), "xla-loop", "torch-export", faulty_backend, mode="infer"
    )
    assert list(cells.status) == ["verified", "verified", "verified", "mismatch"], cells.reason.to_dict()
    failed = pd.read_parquet(run_benchmark.directory / "checks.parquet").query("not passed")
    assert set(failed.tensor) == {"output 0", "output 1"}


def test_xla_while_loop_matches_single_forward_pass(run_benchmark):
    cells = run_benchmark(
        "mnist", create_planted_backend("xla-loop", "xla_loops:AgainstThePlainPass"), mode="infer"
    )
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    graph_file = run_benchmark.directory / cells.folder["AgainstThePlainPass"] / "graphs" / "loop.hlo"
    assert " while(" in graph_file.read_text()


def test_megengine_dump_of_trained_model_classifies_xor(run_benchmark, monkeypatch, tmp_path):
    state_file = tmp_path / "trained.state"
    weights_file = tmp_path / "trained.npz"
    record_loss_curve = learning.record_loss_curve

    def record_and_save(worker):
        curve = record_loss_curve(worker)
        if worker.framework.name == "megengine":
            worker.send(SaveState(state_file, key="trained"))
        return curve

    monkeypatch.setattr(learning, "LEARNING_STEPS", LEARNING_STEPS)
    monkeypatch.setattr(learning, "record_loss_curve", record_and_save)
    assert run_benchmark("xor", "megengine-eager").accuracy["megengine-eager"] > 0.9
    np.savez(weights_file, **map_state(state_file))
    file = tmp_path / "checkpoint.py"
    file.write_text(WORKLOADS["xor"].read_text() + LOAD_CHECKPOINT.format(path=str(weights_file)))
    cell = run_benchmark(file, "megengine-dump", mode="infer").loc["megengine-dump"]
    assert cell.status == "verified"

    sizes = (0.3, 0.45, 0.6, 0.75)
    points = [[sx * x, sy * y] for sx in (1, -1) for sy in (1, -1) for x in sizes for y in sizes]
    program = run_benchmark.directory / cell.folder / cell.program
    command = [get_environment_pythons()["megengine"], "-I", "-c", CLASSIFY, program, json.dumps(points)]
    output = subprocess.check_output(command, text=True)
    assert json.loads(output.splitlines()[-1]) == [int(x * y < 0) for x, y in points]
