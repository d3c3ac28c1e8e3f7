"""Residual blocks with padded convolutions. Every MegEngine backend must be verified."""

import torch
from torch import nn

BATCH_SIZE = 8


def make_convolution(in_channels, out_channels, kernel_size, stride):
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class ResidualBlock(nn.Module):
    def __init__(self, in_channels, out_channels, stride):
        super().__init__()
        self.first = make_convolution(in_channels, out_channels, 3, stride)
        self.second = make_convolution(out_channels, out_channels, 3, 1)
        self.shortcut = (
            make_convolution(in_channels, out_channels, 1, stride) if stride > 1 else nn.Identity()
        )

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def model():
    stem = [make_convolution(3, 16, 3, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    blocks = [ResidualBlock(16, 16, 1), ResidualBlock(16, 32, 2)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4))


def data():
    return torch.randn(128, 3, 32, 32), torch.randint(4, (128,))
