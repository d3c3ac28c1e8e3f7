"""The user's optimizer, traced into a graph."""

import math

import pytest

from support.paths import EXAMPLES, find_workload
from support.untimed import open_runner, verify_cell

HEADER = """import torch
MAX_GRAD_NORM = 0.1
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.summed = (torch.nn.Parameter(torch.randn(4, 2)) for _ in range(3))
    def forward(self, x): return x @ (self.first + self.second) + self.summed.sum(0)
def model(): return Net()
def data(): return torch.randn(64, 4), torch.arange(64) % 2
def optimizer(parameters): return Custom(parameters)
class Custom(torch.optim.Adam):
    @torch.no_grad()
    def step(self):
        super().step()
        for parameter, state in self.state.items():
"""
# By the last lines of `Custom.step`, a part of the reason. Without one, the cell is verified.
STEPS = {
    "branch": (["if state['step'] % 1000 == 0: state['exp_avg'].zero_()"], "line 16): a branch depends on"),
    "late_flag": (["state['is_frozen'] = state['step'].item() > 999"], "it computes first:is_frozen"),
    "late_rate": (
        ["self.param_groups[0]['lr'] = 1e-3 * 0.1 ** (state['step'].item() // 1000)"],
        "it computes `optimizer.param_groups[0]['lr']`",
    ),
    "shared_gradients_and_logging": (["self.last_norm = parameter.norm()"], ""),
    "rebinding": (
        ["old = parameter.data", "parameter.data = old * 0.9", "parameter.add_(old, alpha=0.2)"],
        "",
    ),
    "foreach": (
        ["torch._foreach_addcmul_([parameter], [parameter], [parameter.grad], [state['step'].item()])"],
        "",
    ),
}


def test_every_optimizer_is_verified_in_one_graph(planted_backends, forking_builder, tmp_path):
    backends = ["torch-export", "megengine-symbolic"]
    with open_runner(forking_builder, find_workload("every_optimizer"), tmp_path, backends) as runner:
        for backend in backends:
            cell = verify_cell(runner, backend)
            assert (cell.status, cell.graphs) == ("verified", 1), cell.reason


def test_capturable_and_fused_optimizers_are_verified(planted_backends, forking_builder, tmp_path):
    backends = ["torch-eager", "torch-export"]
    with open_runner(forking_builder, find_workload("gpu_optimizer_options"), tmp_path, backends) as runner:
        for backend in backends:
            cell = verify_cell(runner, backend)
            assert cell.status == "verified", cell.reason


def test_gpt_example_is_verified(run_benchmark):
    cell = run_benchmark(EXAMPLES / "gpt.py", "jax-jit").loc["jax-jit"]
    assert (cell.status, cell.graphs, cell.recompiles) == ("verified", 1, 0), cell.reason
    assert 0 < cell.test_loss < math.log(28)  # that of a uniform guess


@pytest.mark.parametrize("name", STEPS)
def test_custom_step_is_traced_or_refused(planted_backends, forking_builder, tmp_path, name):
    lines, reason = STEPS[name]
    file = tmp_path / "custom.py"
    file.write_text(HEADER + "".join(f"{' ' * 12}{line}\n" for line in lines))
    with open_runner(forking_builder, file, tmp_path, ["torch-export"]) as runner:
        cell = verify_cell(runner, "torch-export")
    assert cell.status == ("unsupported" if reason else "verified"), cell.reason
    assert reason in cell.reason
