"""Three hidden layers of 1,024 units, with AdamW. Its step is mostly matrix products."""

import torch
from torch import nn

BATCH_SIZE = 512
WIDTH = 1024


def model():
    hidden = [layer for _ in range(3) for layer in (nn.Linear(WIDTH, WIDTH), nn.GELU())]
    return nn.Sequential(*hidden, nn.Linear(WIDTH, 100))


def data():
    return torch.randn(8192, WIDTH), torch.randint(100, (8192,))


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=3e-4)
