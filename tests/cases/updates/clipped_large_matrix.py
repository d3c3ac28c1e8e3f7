"""Clipping with a gradient of 4 million elements, whose norm a sequential float32 sum gets wrong."""

import torch
from torch import nn

BATCH_SIZE = 4
MAX_GRAD_NORM = 0.1


def model():
    return nn.Linear(2048, 2048)


def data():
    return torch.randn(48, 2048), torch.randint(2048, (48,))


def optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)
