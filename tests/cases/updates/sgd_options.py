"""Every option of SGD, in parameter groups, on a Dataset, with a model that works in place on its input."""

import torch
from torch import nn


def model():
    return nn.Sequential(nn.ELU(inplace=True), nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))


def data():
    return torch.utils.data.TensorDataset(torch.randn(400, 6), torch.randint(3, (400,)))


def optimizer(parameters):
    groups = [
        {"params": parameters[:1], "momentum": 0.9, "nesterov": True},
        {"params": parameters[1:2], "momentum": 0.5, "dampening": 0.3, "lr": 0.05},
        {"params": parameters[2:3], "weight_decay": 0.1},
        {"params": parameters[3:], "maximize": True},
    ]
    return torch.optim.SGD(groups, lr=0.01)
