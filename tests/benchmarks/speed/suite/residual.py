"""A ResNet-14 for 32×32 images, with SGD."""

import itertools

import torch
from torch import nn

BATCH_SIZE = 16


class Block(nn.Module):
    def __init__(self, input_width, width):
        super().__init__()
        stride = width // input_width
        self.body = nn.Sequential(
            nn.Conv2d(input_width, width, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
        )
        self.shortcut = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(input_width, width, 1, stride, bias=False)
            self.shortcut = nn.Sequential(projection, nn.BatchNorm2d(width))

    def forward(self, features):
        return (self.body(features) + self.shortcut(features)).relu()


def model():
    widths = [32, 32, 32, 64, 64, 128, 128]
    blocks = itertools.starmap(Block, itertools.pairwise(widths))
    stem = [nn.Conv2d(3, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)]
    return nn.Sequential(*stem, *blocks, *head)


def data():
    return torch.randn(512, 3, 32, 32), torch.randint(10, (512,))


def optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.05, momentum=0.9, weight_decay=5e-4)
