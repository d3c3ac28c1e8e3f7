"""Depthwise separable convolutions, as in MobileNet. Every MegEngine backend must be verified."""

import torch
from torch import nn

BATCH_SIZE = 8


def make_convolution(in_channels, out_channels, kernel_size, stride=1, groups=1):
    padding = kernel_size // 2
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU6())


def model():
    layers = [make_convolution(3, 16, 3)]
    for in_channels, out_channels, stride in ((16, 24, 1), (24, 32, 2), (32, 32, 1)):
        layers.append(make_convolution(in_channels, in_channels, 3, stride, groups=in_channels))
        layers.append(make_convolution(in_channels, out_channels, 1))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 4))


def data():
    return torch.randn(128, 3, 32, 32), torch.randint(4, (128,))
