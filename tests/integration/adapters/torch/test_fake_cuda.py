"""Steps on fake CUDA tensors, which show a tensor on the wrong device and the casts of autocast."""

import json
import os
import subprocess
from typing import NamedTuple

import pytest

from bench.registry import WORKLOADS
from support.backends import get_environment_pythons
from support.paths import REPOSITORY, SCRIPTS, find_workload

pytestmark = pytest.mark.xdist_group("fake_cuda")


class Case(NamedTuple):
    file: object
    checks: list[str]  # of tests/scripts/fake_cuda_steps.py
    precision: str = "fp32"
    mode: str = "train"


STEPS = ["eager", "wholestep"]
CASES = {
    "xor": Case(WORKLOADS["xor"], [*STEPS, "aot", "export", "reference"]),
    "mnist": Case(WORKLOADS["mnist"], [*STEPS, "aot", "reference"], "tf32"),
    "mnist_inference": Case(WORKLOADS["mnist"], STEPS, "bf16", "infer"),
    "vit": Case(WORKLOADS["vit"], STEPS, "bf16"),
    "vit-patch": Case(WORKLOADS["vit-patch"], STEPS),
    "dropout": Case(find_workload("dropout"), [*STEPS, "aot", "deterministic", "reference"], "bf16"),
    "host_tensors": Case(find_workload("host_tensors"), [*STEPS, "deterministic", "reference"]),
    "random_samples": Case(find_workload("custom_random_samples"), [*STEPS, "aot"]),
    "tied_weights": Case(find_workload("tied_weights"), STEPS),
    "step_options": Case(find_workload("every_step_option"), [*STEPS, "export", "reference"]),
    "optimizers": Case(find_workload("every_optimizer"), STEPS),
    "optimizer_options": Case(find_workload("gpu_optimizer_options"), [*STEPS, "reference"]),
}
HEADER = """import torch
import torch.nn.functional as F
def data(): return torch.randn(64, 8), torch.arange(64) % 8
def model(): return Net(8, 8)
class Net(torch.nn.Linear):
"""
PLANTED_CPU_TENSOR = """
    offsets = [torch.ones(8)]
    def forward(self, x): return super().forward(x) + self.offsets[0]
"""
AUTOCAST_RULES = """
    def apply_operators(self, x):
        image = x.view(-1, 1, 2, 2, 2)
        results = [x.exp(), x.softmax(1), x.sum(1, True), x.sum(1, True, dtype=x.dtype), x.pow(2)]
        results += [F.layer_norm(x, [8]), F.softplus(x), x.norm(dim=1, keepdim=True), x.addcmul(x, self.bias)]
        results += [F.avg_pool3d(image, 2).flatten(1), F.pad(x, (1, 1), "reflect")[:, :8], x.cumsum(1)]
        return sum(results) / 16
    def forward(self, x):
        x = super().forward(x)
        with torch.autocast("cuda", enabled=False):
            x = x + x.float() @ self.weight
        x = super().forward(x)
        return torch.utils.checkpoint.checkpoint(self.apply_operators, x, use_reentrant=False)
"""


@pytest.fixture(scope="module")
def outcomes(environments_built, tmp_path_factory):
    directory = tmp_path_factory.mktemp("fake_cuda")
    (directory / "planted.py").write_text(HEADER + PLANTED_CPU_TENSOR)
    (directory / "autocast.py").write_text(HEADER + AUTOCAST_RULES)
    cases = CASES | {
        "planted": Case(directory / "planted.py", STEPS),
        "unmoved": Case(find_workload("host_tensors"), ["unmoved_graph"]),
        "autocast": Case(directory / "autocast.py", ["dtypes", "traced_dtypes"], "bf16"),
    }
    output = subprocess.check_output(
        [get_environment_pythons()["torch"], SCRIPTS / "fake_cuda_steps.py"],
        input=json.dumps(cases, default=str).encode(),
        env=os.environ | {"PYTHONPATH": str(REPOSITORY), "CUDA_VISIBLE_DEVICES": ""},
    )
    return json.loads(output)


@pytest.mark.parametrize(("name", "check"), [(name, check) for name in CASES for check in CASES[name].checks])
def test_step_stays_on_device(outcomes, name, check):
    assert outcomes[name][check] == ["cuda"], outcomes[name][check]


@pytest.mark.parametrize("check", STEPS)
def test_planted_cpu_tensor_is_detected(outcomes, check):
    assert "cuda:0" in outcomes["planted"][check].splitlines()[-1]
    assert "cpu" in outcomes["planted"][check].splitlines()[-1]


def test_cpu_tensor_in_cuda_graph_is_detected(outcomes):
    assert "has a CPU tensor in a CUDA graph" in outcomes["unmoved"]["unmoved_graph"]


def test_cpu_follows_cuda_autocast_only_for_cuda_benchmark(outcomes):
    dtypes = outcomes["autocast"]["dtypes"]
    assert isinstance(dtypes, dict), dtypes
    assert dtypes["emulated"] == dtypes["cuda"]
    assert "exp: torch.float32" in dtypes["cuda"]
    assert "exp: torch.bfloat16" in dtypes["cpu"]


def test_traced_graphs_have_casts_of_cuda(outcomes):
    graphs = outcomes["autocast"]["traced_dtypes"]
    assert [set(dtypes) for dtypes in graphs] == [{"torch.float32"}] * 2, graphs
