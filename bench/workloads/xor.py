"""A tiny perceptron with BatchNorm on XOR. It measures a backend's overhead per step."""

import torch
from torch import nn

BATCH_SIZE = 64
HELD_OUT = 2048


def model() -> nn.Module:
    return nn.Sequential(
        nn.Linear(2, 14),
        nn.BatchNorm1d(14),
        nn.Tanh(),
        nn.Linear(14, 14),
        nn.BatchNorm1d(14),
        nn.Tanh(),
        nn.Linear(14, 2),
    )


def examples(part: slice) -> tuple[torch.Tensor, torch.Tensor]:
    points = torch.rand(65536 + HELD_OUT, 2)[part] * 2 - 1
    return points, (points.prod(1) < 0).long()


def data() -> tuple[torch.Tensor, torch.Tensor]:
    return examples(slice(-HELD_OUT))


def test_data() -> tuple[torch.Tensor, torch.Tensor]:
    return examples(slice(-HELD_OUT, None))


def optimizer(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, lr=0.01, momentum=0.9)
