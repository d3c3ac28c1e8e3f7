"""The operator table, and a cell's reason when its backend does not support the model."""

import inspect
import re
import subprocess

from adapters.operators.table import OperatorTable
from support.backends import get_environment_pythons
from support.paths import REPOSITORY, find_workload

DATA_SOURCE = """import torch
def data(): return torch.randn(384, 4), torch.randint(2, (384,))
"""


def test_every_entry_matches_pytorch_value_and_gradient(run_benchmark):
    cells = run_benchmark(find_workload("every_operator"), "jax-jit", "megengine-eager")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()

    source = (run_benchmark.directory / cells.folder["jax-jit"] / "graphs" / "translated.py").read_text()
    reached = {inspect.getattr_static(OperatorTable, name) for name in re.findall(r"__table\.(\w+)", source)}
    entries = {
        name: inspect.getattr_static(OperatorTable, name)
        for name in dir(OperatorTable)
        if not name.startswith("_")
    }
    # The random entries are verified by their distribution, in test_randomness.py.
    assert {name for name, entry in entries.items() if entry not in reached} == {"rand", "native_dropout"}


def test_reason_lists_every_blocker_with_its_location(run_benchmark):
    cells = run_benchmark(find_workload("blockers"), "jax-jit", "megengine-eager", "iree-torch", "xla-loop")
    assert set(cells.status[1:]) == {"unsupported"}
    for name, reason in cells.reason[1:].items():
        assert "aten.adaptive_max_pool2d" in reason, name
        assert "at blockers.py, line 23 (AdaptiveMaxPool1d)" in reason, name
        assert "aten.lgamma at blockers.py, line 15" in reason, name
    assert "aten.embedding with scale_grad_by_freq at blockers.py, line 13" in cells.reason["jax-jit"]
    assert "aten.cummax at blockers.py, line 14" in cells.reason["jax-jit"]


def test_reason_lists_branches_custom_gradient_and_later_operator(run_benchmark, tmp_path):
    source = """class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: -gradient)
class Net(torch.nn.Linear):
    def forward(self, x):
        x = x + 1 if x.sum() > 0 else x
        x = x * 2 if x.max() > 1 else x
        return Reversed.apply(super().forward(x.sort().values))
def model(): return Net(4, 2)
"""
    (tmp_path / "workload.py").write_text(DATA_SOURCE + source)
    cell = run_benchmark(tmp_path / "workload.py", "jax-jit").loc["jax-jit"]
    assert cell.status == "unsupported"
    assert "the backward of Reversed (workload.py, line 5)" in cell.reason
    assert "workload.py, line 8 and workload.py, line 9: a branch" in cell.reason
    assert "aten.sort at workload.py, line 10" in cell.reason


def test_fused_optimizer_and_gradient_hook_are_unsupported(run_benchmark, tmp_path):
    source = """def model(): return torch.nn.Linear(4, 2)
def optimizer(parameters):
    parameters[0].register_hook(lambda gradient: gradient.clamp(-9, 9))
    return torch.optim.AdamW(parameters, fused=True)
"""
    (tmp_path / "workload.py").write_text(DATA_SOURCE + source)
    cells = run_benchmark(tmp_path / "workload.py", "xla-lazy", "torch-script", "megengine-eager")
    assert list(cells.status) == ["verified", "unsupported", "unsupported", "unsupported"]
    assert "fused=True" in cells.reason["xla-lazy"]
    assert cells.reason[2:].str.contains("the gradient hook on weight").all()


def test_batch_that_does_not_fit_int32_is_unsupported(run_benchmark, tmp_path):
    source = """import torch
class Net(torch.nn.Embedding):
    def forward(self, ids): return super().forward(ids % 13)
def model(): return Net(13, 2)
def data(): return torch.arange(384) + (torch.arange(384) == 70) * 2**32, torch.randint(2, (384,))
"""
    (tmp_path / "workload.py").write_text(source)
    cell = run_benchmark(tmp_path / "workload.py", backends=["megengine-eager"]).loc["megengine-eager"]
    assert cell.status == "unsupported"
    assert "batch 3 of data(): this backend takes only 32-bit integers, and 4294967366" in cell.reason


def test_megengine_integer_arithmetic_is_exact_beyond_float32(environments_built):
    script = """import megengine, numpy as np
from adapters.megengine.operators import Operators
table, ids = Operators(None), np.arange(2**30, 2**30 + 16)
x = megengine.Tensor(ids)
np.testing.assert_equal(table.remainder(x, 13).numpy(), ids % 13)
np.testing.assert_equal(table.abs(-x).numpy(), ids)
np.testing.assert_equal(table.pow(x - (2**30 - 1000), 3).numpy(), np.arange(1000, 1016) ** 3)
np.testing.assert_equal(table.argmax(x, 0).numpy(), 15)
"""
    subprocess.run([get_environment_pythons()["megengine"], "-Bc", script], cwd=REPOSITORY, check=True)


def test_xla_decomposes_incorrect_activations(run_benchmark, monkeypatch):
    monkeypatch.setenv("OPERATORS", "^(s?elu|relu6|hardtanh|batch_norm frozen)")
    cell = run_benchmark(find_workload("every_operator"), "xla-lazy").loc["xla-lazy"]
    assert cell.status == "verified", cell.reason
    assert all(name in cell.workarounds for name in ("SELU", "ReLU6", "eval mode"))
