"""Adopted directories on batches that differ in shape."""

import subprocess

import numpy as np
import pytest

from support.adoption.directories import adopt_workload, read_losses, run_train
from support.backends import get_environment_pythons

WORKLOAD = """import torch
ACCUMULATION_STEPS, MAX_GRAD_NORM = 2, 0.5
LATE_LENGTH = 5  # of a batch after the 400 steps whose shapes the preparer reads
def model(): return torch.nn.Embedding(8, 3)
def data():
    generator = torch.Generator().manual_seed(0)
    for index in range(820):
        length = LATE_LENGTH if index == 811 else (4, 4, 6)[index % 3]
        tokens = torch.randint(8, (2, length), generator=generator)
        yield {"tokens": tokens, "labels": tokens % 3, "weight": torch.tensor(1 / length)}
def compute_loss(model, batch):
    logits = model(batch["tokens"]).flatten(0, 1)
    return torch.nn.functional.cross_entropy(logits, batch["labels"].flatten()) * batch["weight"]
def optimizer(parameters): return torch.optim.Adam(parameters, lr=0.01)
"""
PLAIN_TRAINING = """import itertools, torch, padded
torch.manual_seed(0)
model, steps = padded.model(), list(itertools.batched(padded.data(), 2))
optimizer = padded.optimizer(model.parameters())
for batches in steps:
    optimizer.zero_grad()
    loss = sum(padded.compute_loss(model, batch) for batch in batches) / 2
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), padded.MAX_GRAD_NORM)
    optimizer.step()
    print(loss.item())
"""


@pytest.mark.parametrize("backend", ["torch-export", "xla-lazy", "iree-torch", "jax-jit", "megengine-dump"])
def test_losses_match_plain_loop(environments_built, tmp_path, backend):
    (tmp_path / "padded.py").write_text(WORKLOAD)
    adopt_workload(tmp_path, "padded.py", backend)
    run_train(tmp_path, backend, "--losses=losses.csv")
    output = subprocess.check_output([get_environment_pythons()["torch"], "-c", PLAIN_TRAINING], cwd=tmp_path)
    expected = list(map(float, output.split()))
    np.testing.assert_allclose(read_losses(tmp_path / "losses.csv"), expected, rtol=0, atol=1e-5)
