"""ReLU, max-pool and BatchNorm, small enough to fit one batch exactly in a few hundred steps."""

import torch
from torch import nn

BATCH_SIZE = 16
OPTIMIZER = "Adam"
LEARNING_RATE = 0.01
LOSS = "cross_entropy"


def model():
    stage = [nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*stage, nn.Flatten(), nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 3))


def data():
    return torch.randn(12 * BATCH_SIZE, 1, 6, 6), torch.randint(3, (12 * BATCH_SIZE,))


def loss(output, target):
    if LOSS == "cross_entropy":
        return nn.functional.cross_entropy(output, target)
    signs = 2.0 * (target[:, None] == torch.arange(3)) - 1
    return (1 - signs * output).relu().mean() if LOSS == "hinge" else (output - signs).square().mean()


def optimizer(parameters):
    options = {"momentum": 0.9} if OPTIMIZER == "SGD" else {}
    return getattr(torch.optim, OPTIMIZER)(parameters, lr=LEARNING_RATE, **options)
