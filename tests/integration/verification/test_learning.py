"""Loss curves and held-out metrics."""

import pandas as pd
import pytest

from bench.verification import learning
from support.backends import LEARNING_STEPS

MODEL = "import torch\ndef model(): return torch.nn.Linear(64, 2)\n"
FAST_OPTIMIZER = "def optimizer(parameters): return torch.optim.Adam(parameters, lr=0.1)\n"


def test_mnist_is_learned_and_curves_start_equal(run_benchmark, monkeypatch):
    monkeypatch.setattr(learning, "LEARNING_STEPS", LEARNING_STEPS)
    cells = run_benchmark("mnist", "jax-jit", "xla-loop")
    assert set(cells.status) == {"verified"}, cells.reason.to_dict()
    assert (cells.accuracy > 0.9).all()
    stored = pd.read_parquet(run_benchmark.directory / "curves.parquet").pivot(
        index="step", columns="backend"
    )
    curves = stored.loss
    reference_curve = stored.reference_loss["jax-jit"]
    assert list(reference_curve[:3]) == pytest.approx(list(curves["torch-eager"][:3]), rel=1e-4)
    assert reference_curve.notna().all()
    assert (reference_curve != curves["torch-eager"]).all()  # it has more digits
    for backend in ("jax-jit", "xla-loop"):
        assert list(curves[backend][:3]) == pytest.approx(list(curves["torch-eager"][:3]), rel=1e-4)


def test_random_test_data_is_held_out(run_benchmark, tmp_path):
    """The labels are noise, which the model can only memorize."""
    noise = "def data(): return torch.randn(32, 64), torch.randint(2, (32,))\ntest_data = data\n"
    (tmp_path / "noise.py").write_text(MODEL + FAST_OPTIMIZER + noise)
    assert run_benchmark(tmp_path / "noise.py").accuracy["torch-eager"] < 0.8
    assert pd.read_parquet(run_benchmark.directory / "curves.parquet").loss.iloc[-1] < 0.05


def test_accuracy_includes_short_batch_and_soft_targets(run_benchmark, tmp_path):
    """Everything is trained to be class 0, and one held-out example of 33 is not."""
    soft = (
        "def data(): return torch.ones(32, 64), torch.tensor([[0.9, 0.1]] * 32)\n"
        "def test_data(): return torch.ones(33, 64), torch.tensor([[0.9, 0.1]] * 32 + [[0.2, 0.8]])\n"
    )
    (tmp_path / "soft.py").write_text(MODEL + soft)
    assert run_benchmark(tmp_path / "soft.py").accuracy["torch-eager"] == pytest.approx(32 / 33)


def test_regression_has_curve_and_test_loss_but_no_accuracy(run_benchmark, tmp_path):
    regression = (
        "def data(): return torch.randn(64, 64), torch.randn(64, 2)\n"
        "test_data, loss = data, torch.nn.functional.mse_loss\n"
    )
    (tmp_path / "regression.py").write_text(MODEL + regression)
    cells = run_benchmark(tmp_path / "regression.py")
    assert cells.accuracy.isna().all()
    assert 0.8 < cells.test_loss["torch-eager"] < 3  # the targets are noise of variance 1
    assert len(pd.read_parquet(run_benchmark.directory / "curves.parquet")) == learning.LEARNING_STEPS


def test_test_data_variable_is_not_called(run_benchmark, tmp_path):
    plain = "test_data = torch.randn(64, 64)\ndef data(): return test_data, torch.randint(2, (64,))\n"
    (tmp_path / "plain.py").write_text(MODEL + plain)
    assert list(run_benchmark(tmp_path / "plain.py").status) == ["verified"]
    assert pd.read_parquet(run_benchmark.directory / "curves.parquet").empty


def test_accuracy_excludes_duplicated_training_examples(run_benchmark, tmp_path):
    """The labels are noise, so only a training example is classified better than by chance."""
    split = """
generator = torch.Generator().manual_seed(1)
inputs, targets = torch.randn(64, 64, generator=generator), torch.randint(2, (64,), generator=generator)
def select(part):
    indices = torch.cat([torch.tensor([0]), torch.randperm(63)[part] + 1])  # example 0 is in both parts
    return inputs[indices], targets[indices]
def data(): return select(slice(31))
def test_data(): return select(slice(31, None))
"""
    (tmp_path / "split.py").write_text(MODEL + FAST_OPTIMIZER + split)
    assert run_benchmark(tmp_path / "split.py").accuracy["torch-eager"] < 0.6
