"""Three convolutions with BatchNorm. `megengine-eager` is verified, and `megengine-trace` must be too."""

import torch
from torch import nn

BATCH_SIZE = 8


def model():
    layers = []
    for in_channels, out_channels in ((3, 24), (24, 32), (32, 16)):
        layers += [
            nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.Tanh(),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4))


def data():
    return torch.randn(128, 3, 32, 32), torch.randint(4, (128,))
