"""A small convolutional network on MNIST digits."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

BATCH_SIZE = 16
HELD_OUT = 900


def stage(inputs: int, outputs: int, padding: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 5, padding=padding),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.BatchNorm2d(outputs, affine=False, track_running_stats=False),
    )


def model() -> nn.Module:
    return nn.Sequential(
        stage(1, 10, padding=2),
        stage(10, 20, padding=0),
        nn.Flatten(),
        nn.Linear(500, 50),
        nn.ReLU(),
        nn.Linear(50, 10),
    )


def examples(part: slice) -> tuple[torch.Tensor, torch.Tensor]:
    digits = np.load(Path(__file__).with_name("mnist5k.npz"))  # credit and licence: mnist5k.md
    return torch.from_numpy(digits["x"][part]) / 255, torch.from_numpy(digits["y"][part])


def data() -> tuple[torch.Tensor, torch.Tensor]:
    return examples(slice(-HELD_OUT))


def test_data() -> tuple[torch.Tensor, torch.Tensor]:
    return examples(slice(-HELD_OUT, None))


def optimizer(parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    return torch.optim.SGD(parameters, lr=0.01, momentum=0.5)
