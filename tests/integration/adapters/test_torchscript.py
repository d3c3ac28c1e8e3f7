"""`torch-script` runs on an earlier torch than the reference."""

import sys
from pathlib import Path

from bench.environments.providers import select_provider
from bench.environments.spec import PINNED_WHEELS
from bench.registry import FRAMEWORKS
from bench.runner.plan import PlanOptions, create_plan
from bench.runner.run_context import resolve_interpreters
from support.backends import get_environment_pythons
from support.commands import create_silent_progress

TORCHSCRIPT = FRAMEWORKS["torchscript"]
CLAMP_WORKLOAD = """import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        on_bounds = y - y.detach() + y.detach().round()
        in_place = on_bounds.clone().clamp_min_(0)
        with_tensor = torch.clip(on_bounds, max=x[:, :3].round())
        return y + on_bounds.clamp(-1, 1) + in_place + with_tensor
def model(): return Net(4, 3)
def data(): return torch.randn(384, 4), torch.randint(3, (384,))
"""


def test_result_shows_torch_version(xor_run):
    cell = xor_run.cells.set_index("backend").loc["torch-script"]
    assert (cell.status, cell.framework) == ("verified", "torch")
    assert "* torch-script [note] Ran on torch 2.9.0" in xor_run.result.stdout


def test_clamp_has_reference_gradient_on_bounds(run_benchmark, tmp_path):
    (tmp_path / "clamps.py").write_text(CLAMP_WORKLOAD)
    cell = run_benchmark(tmp_path / "clamps.py", "torch-script").loc["torch-script"]
    assert cell.status == "verified", cell.reason
    assert cell.workarounds.startswith("Clamp:")


def test_named_interpreter_is_used_if_its_torch_has_torchscript(environments_built):
    with_api = get_environment_pythons()["xla"]
    without_api = get_environment_pythons()["torch"]
    options = PlanOptions(["xor"], backends=["torchscript"], devices=["cpu"], pythons=[f"torch={with_api}"])
    interpreters = resolve_interpreters(create_plan(options), create_silent_progress())
    assert interpreters["torchscript"].python == with_api
    for python in (without_api, Path(sys.executable)):
        assert select_provider(TORCHSCRIPT, {"torch": python}, PINNED_WHEELS) is TORCHSCRIPT


def test_torch_without_api_is_unavailable(run_benchmark):
    pythons = get_environment_pythons() | {"torchscript": get_environment_pythons()["torch"]}
    cell = run_benchmark("xor", "torch-script", pythons=pythons).loc["torch-script"]
    assert (cell.status, cell.note) == ("unavailable", "")
    assert "has no torch.jit.script" in cell.reason
