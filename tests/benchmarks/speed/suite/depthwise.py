"""Inverted residual blocks, as in MobileNetV2, for 64×64 images, with RMSprop."""

import itertools

import torch
from torch import nn

BATCH_SIZE = 16


def create_convolution(input_width, width, kernel_size=1, stride=1, groups=1):
    convolution = nn.Conv2d(
        input_width, width, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(width))


class Block(nn.Module):
    def __init__(self, input_width, width):
        super().__init__()
        self.is_residual = input_width == width
        hidden_width = 4 * input_width
        stride = 1 if self.is_residual else 2
        self.body = nn.Sequential(
            create_convolution(input_width, hidden_width),
            nn.ReLU6(),
            create_convolution(hidden_width, hidden_width, 3, stride, groups=hidden_width),
            nn.ReLU6(),
            create_convolution(hidden_width, width),
        )

    def forward(self, features):
        return features + self.body(features) if self.is_residual else self.body(features)


def model():
    widths = [16, 16, 32, 32, 64, 64]
    blocks = itertools.starmap(Block, itertools.pairwise(widths))
    stem = [create_convolution(3, 16, 3, stride=2), nn.ReLU6()]
    head = [create_convolution(64, 256), nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*stem, *blocks, *head, nn.Linear(256, 100))


def data():
    return torch.randn(512, 3, 64, 64), torch.randint(100, (512,))


def optimizer(parameters):
    return torch.optim.RMSprop(parameters, lr=1e-3, eps=1e-3, momentum=0.9)
