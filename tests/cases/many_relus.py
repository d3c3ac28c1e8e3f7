"""So many ReLUs that float32 flips one in most steps. That is no mismatch."""

import torch
from torch import nn

BATCH_SIZE = 2048


def model():
    layers = [m for _ in range(10) for m in (nn.Linear(256, 256), nn.BatchNorm1d(256), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(256, 4))


def data():
    return torch.randn(12 * BATCH_SIZE, 256), torch.randint(4, (12 * BATCH_SIZE,))
