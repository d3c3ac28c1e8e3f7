"""`bench adopt` and `train.py` on faulty workloads, on every backend."""

import numpy as np
import pytest

from bench.registry import BACKENDS
from support.adoption.directories import adopt_workload, read_losses, run_train
from support.backends import TRAINING_BACKENDS
from support.paths import find_workload

NARROWING = [name for name in TRAINING_BACKENDS if BACKENDS[name].needs_graph]


@pytest.mark.parametrize("backend", TRAINING_BACKENDS)
def test_invalid_target_stops_training(environments_built, tmp_path, backend):
    adopt_workload(tmp_path, find_workload("out_of_range_target"), backend)
    result = run_train(tmp_path, backend, status=1)
    assert "Stopped before batch 41 of epoch 1: " in result.stderr
    assert "the weights after step 40" in result.stdout


@pytest.mark.parametrize("backend", NARROWING)
def test_large_integers_are_computed_in_64_bits(environments_built, tmp_path, backend):
    curves = []
    for name in ("torch-eager", backend):
        directory = tmp_path / name
        directory.mkdir()
        adopt_workload(directory, find_workload("large_integer_ids"), name)
        run_train(directory, name, "--losses=losses.csv")
        curves.append(read_losses(directory / "losses.csv"))
    np.testing.assert_allclose(*curves, rtol=0, atol=1e-5)


def test_python_state_is_restored_to_find_the_last_finite_step(environments_built, tmp_path):
    source = """import torch
STEP = 0
def model(): return torch.nn.Linear(4, 2)
def data(): return torch.randn(640, 4), torch.randint(2, (640,))
def loss(output, target):
    global STEP
    STEP += 1
    return torch.nn.functional.cross_entropy(output, target) * (torch.nan if STEP >= 1500 else 1)
"""
    (tmp_path / "mine.py").write_text(source)
    adopt_workload(tmp_path, "mine.py", "torch-compile")
    result = run_train(tmp_path, "torch-compile", "--steps=3000", status=1)
    assert result.stderr.endswith("Training diverged at step 1500: weight became nan.\n")
    assert "the weights after step 1499" in result.stdout


@pytest.mark.parametrize("backend", [name for name in TRAINING_BACKENDS if name not in NARROWING])
def test_int64_arithmetic_is_exact(run_benchmark, backend):
    """Otherwise small ids would be verified, and large ones that arrive later would be divided wrongly."""
    cell = run_benchmark(find_workload("integer_division"), backends=[backend]).loc[backend]
    assert cell.status == "verified", cell.reason
