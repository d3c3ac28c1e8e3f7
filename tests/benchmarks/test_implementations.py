"""Whole steps on the kernels, optimizers and workarounds that CI's small models do not select."""

from bench.registry import BACKENDS
from support.backends import assert_conformance, create_planted_backend

MODEL = """import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 96, 4, 4)
        self.wide, self.head = nn.Linear(96, 320), nn.Linear(320, 40, False)
        self.mixer, self.lstm = nn.Conv2d(96, 96, 3, padding=1), nn.LSTM(40, 40)
    def forward(self, x):
        x = self.mixer(self.patches(x)).flatten(2).transpose(1, 2)[:, None].contiguous()
        x = nn.functional.scaled_dot_product_attention(x, x, x)
        return self.lstm(self.head(self.wide(x).tanh()).mean((1, 2))[None])[0][0]
BATCH_SIZE = 8
model = lambda: Net()
def data(): return torch.randn(96, 3, 32, 34), torch.randint(40, (96,))
"""


def test_alternative_implementations_are_verified(run_benchmark, tmp_path):
    (tmp_path / "products.py").write_text(MODEL)
    cells = run_benchmark(
        tmp_path / "products.py",
        create_planted_backend("torch-wholestep", "torch_variants:Alternatives"),
        "jax-jit",
    )
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    expected_texts = ("oneDNN", "as matrix products", "Winograd", "Recurrent layers", "Attention")
    assert [text for text in expected_texts if text not in cells.workarounds["Alternatives"]] == []
    assert "stepbench" not in cells.fallbacks["Alternatives"]
    assert "matrix product" in cells.workarounds["jax-jit"]


def test_autotune_trains_with_fused_optimizer(run_benchmark):
    cell = run_benchmark("xor", "torch-autotune", profile=True).loc["torch-autotune"]
    assert_conformance(cell, BACKENDS["torch-autotune"], run_benchmark.directory, "step")
    assert "_fused_sgd" in (run_benchmark.directory / cell.folder / "profile/operators.txt").read_text()


def test_batch_norm_over_many_values_is_composed(run_benchmark):
    """With this seed, the frameworks' native BatchNorm is out of tolerance."""
    cells = run_benchmark("mnist", "xla-lazy", "megengine-eager", "iree-torch", seed=6).drop("torch-eager")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    assert cells.workarounds.str.contains("loses precision").all()
