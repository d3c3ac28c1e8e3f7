"""`loss` is a module with a learnable temperature, which `optimizer()` adds to the parameters."""

import torch
from torch import nn


class TemperatureLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_temperature = nn.Parameter(torch.zeros(()))

    def forward(self, output, target):
        return nn.functional.cross_entropy(output / self.log_temperature.exp(), target)


loss = TemperatureLoss()


def model():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 3))


def data():
    for inputs in torch.randn(128, 32, 8):
        yield inputs, inputs[:, :3].argmax(1)


def optimizer(parameters):
    return torch.optim.SGD([*parameters, *loss.parameters()], lr=0.01)
