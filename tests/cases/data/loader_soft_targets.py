"""Strided convolutions, on one-hot targets from a DataLoader whose last batch is short."""

import torch
from torch import nn


def model():
    features = [nn.Conv2d(1, 5, 5, stride=2), nn.Tanh(), nn.Conv2d(5, 8, 5, stride=2), nn.Tanh()]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(200, 10))


def data():
    targets = nn.functional.one_hot(torch.randint(10, (100,)), 10).float()
    examples = torch.utils.data.TensorDataset(torch.rand(100, 1, 29, 29), targets)
    return torch.utils.data.DataLoader(examples, batch_size=16)
