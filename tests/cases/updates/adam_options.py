"""Every option of Adam, in parameter groups, on a DataLoader, with a bias whose true gradient is zero."""

import torch
from torch import nn


def model():
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 3))


def data():
    examples = torch.utils.data.TensorDataset(torch.randn(250, 6), torch.randint(3, (250,)))
    return torch.utils.data.DataLoader(examples, batch_size=20)


def optimizer(parameters):
    groups = [
        {"params": parameters[:2]},
        {"params": parameters[2:4], "weight_decay": 0.1, "betas": (0.0, 0.9), "amsgrad": True},
        {"params": parameters[4:], "maximize": True, "eps": 1e-3},
    ]
    return torch.optim.Adam(groups, lr=1e-2)
