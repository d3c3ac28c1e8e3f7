"""A graph break around an operator that then runs in eager mode, and a Python attribute that is guarded."""

import torch
from torch import nn


@torch.compiler.disable
def squash(x):
    return torch.erf(x)


class Broken(nn.Module):
    label = "plain"

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)

    def forward(self, x):
        if self.label == "never":
            return x
        return squash(self.layer(x))


def model():
    return Broken()


def data():
    return torch.randn(384, 4), torch.randint(2, (384,))
