"""Two groups under a schedule of the rate and the momentum, clipping, accumulation and a loss's parameter.

The optimizer is SGD for an even seed and AdamW for an odd one, so that one process can verify both.
"""

import torch
from torch import nn

ACCUMULATION_STEPS = 3
MAX_GRAD_NORM = 1.0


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
    inputs = torch.randn(1152, 8)
    return inputs, inputs[:, :3].argmax(1)


def optimizer(parameters):
    groups = [{"params": parameters[:2]}, {"params": [*parameters[2:], *loss.parameters()]}]
    optimizer_class = torch.optim.AdamW if torch.initial_seed() % 2 else torch.optim.SGD
    return optimizer_class(groups, weight_decay=0.01)


def scheduler(optimizer):
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=[0.02, 0.03], total_steps=1000)
