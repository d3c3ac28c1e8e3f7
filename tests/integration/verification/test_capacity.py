"""A model that cannot be verified in the free memory or disk space is refused while it is prepared."""

import pytest

from adapters.verification.footprint import Capacity
from bench.errors import UsageError
from bench.runner.reference import Reference

WORKLOAD = """import torch
from torch import nn
def model(): return nn.Linear({width}, {width}, bias=False)
def data(): return torch.randn(96, {width}), torch.randint(10, (96,))
def optimizer(parameters): return torch.optim.Adam(parameters)
"""


@pytest.mark.parametrize(
    ("width", "capacity", "message"),
    [
        (
            1000,
            Capacity(disk_bytes=20e6),
            "24 MB of temporary disk space, for a state of 12 MB .* 20 MB are free",
        ),
        (1000, Capacity(memory_bytes=580e6), "605 MB of memory, for a state of 12 MB .* 580 MB are free"),
        (20_000, Capacity(memory_bytes=2e9), "8.5 GB of memory, for a state of 1.6 GB .* 2.0 GB are free"),
    ],
    ids=["disk", "memory", "before-initialization"],
)
def test_large_model_is_refused_with_estimate(run_benchmark, monkeypatch, tmp_path, width, capacity, message):
    monkeypatch.setattr(Reference, "_measure_capacity", lambda _: capacity)
    file = tmp_path / "large.py"
    file.write_text(WORKLOAD.format(width=width))
    with pytest.raises(UsageError, match=f"needs at least {message}"):
        run_benchmark(file, "torch-eager")


DEEP_WORKLOAD = """import torch
from torch import nn
BATCH_SIZE = 8
def model():
    layers = [nn.Linear(1, 250), *[nn.Tanh() for _ in range(1000)], nn.Linear(250, 1), nn.Flatten()]
    return nn.Sequential(*layers)
def data(): return torch.randn(96, 1000, 1), torch.randint(10, (96,))
"""


def test_large_activations_are_refused_before_allocation(run_benchmark, monkeypatch, tmp_path):
    """Each layer retains 8 MB, and all would take 8 GB."""
    monkeypatch.setattr(Reference, "_measure_capacity", lambda _: Capacity(memory_bytes=700e6))
    file = tmp_path / "deep.py"
    file.write_text(DEEP_WORKLOAD)
    with pytest.raises(UsageError, match=r"713 MB of memory, .* activations of 88 MB .* batch smaller"):
        run_benchmark(file, "torch-eager")
