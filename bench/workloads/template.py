# /// script
# dependencies = []  # what this file imports besides torch and numpy, such as ["timm"]
# ///
"""A stepbench workload. Put your model and data here, and pass this file to `bench run`."""

import torch
from torch import nn

BATCH_SIZE = 32  # optional; --batch-size overrides it
ACCUMULATION_STEPS = 1  # optional: micro-batches of BATCH_SIZE per update
MAX_GRAD_NORM = 1.0  # optional: clip_grad_norm_ before each update; delete it for no clipping
WIDTH = 64  # --set WIDTH=128 overrides any upper-case constant


def model() -> nn.Module:
    """Any float32 module. The random generators are seeded before each of these functions is called."""
    return nn.Sequential(nn.Linear(20, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 3))


def data() -> tuple[torch.Tensor, torch.Tensor]:
    """(inputs, targets) over all examples, or a Dataset or DataLoader of such pairs.

    Inputs are a tensor or an array, a tuple of them, or a dict of keyword arguments.
    """
    inputs = torch.randn(1024, 20)
    return inputs, inputs[:, :3].argmax(1)


def loss(output: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Optional: the default is cross entropy. `output` is whatever the model returns.

    For any other loss, replace this with `compute_loss(model, batch)`, where a batch is any tree of tensors.
    """
    return nn.functional.cross_entropy(output, target)


def optimizer(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    """Optional: the default is SGD(lr=0.01). Any optimizer that needs no closure.

    For parameter names or several optimizers, replace this with `configure_optimizer(model)`.
    """
    return torch.optim.AdamW(parameters, lr=1e-3)


def scheduler(optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
    """Optional: the default is a constant learning rate. It is stepped after each update."""
    return torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=20)


def test_data() -> tuple[torch.Tensor, torch.Tensor]:
    """Optional: held-out examples. With them each backend also trains, and reports held-out metrics."""
    return data()
