"""The options of MegEngine's operator table and of IREE's convolution that no built-in workload uses."""

import torch
from torch import nn

BATCH_SIZE = 6


class Options(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(2, 4, (3, 2), padding=(2, 1), bias=False),
            nn.BatchNorm2d(4, momentum=0.3, eps=1e-3),
            nn.Conv2d(4, 4, (2, 3), padding=(2, 0)),
            nn.MaxPool2d((3, 2), stride=(2, 1)),
            nn.Conv2d(4, 5, 3, stride=(2, 1), padding=1),
            nn.Conv2d(5, 6, 2, stride=2),
        )
        self.plain = nn.LayerNorm(6, elementwise_affine=False, eps=1e-2)
        self.scaled = nn.LayerNorm(6, bias=False)
        self.head = nn.Linear(6, 3, bias=False)

    def forward(self, x):
        tokens = self.convolutions(x).flatten(2).permute(0, -1, 1)
        tokens = (self.plain(tokens) * tokens - tokens.mean(-2, keepdim=True)) / 2
        return self.head(self.scaled(tokens).mean(1))


def model():
    return Options()


def data():
    return torch.randn(96, 2, 13, 10), torch.randint(3, (96,))
