"""Keyword inputs, a dict output, a regression loss, and float64 NumPy data as NumPy makes it."""

import numpy as np
import torch
from torch import nn


class Pricer(nn.Module):
    def __init__(self):
        super().__init__()
        self.region = nn.Embedding(5, 4)
        self.body = nn.Sequential(nn.Linear(12, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, features, region):
        hidden = torch.cat([features, self.region(region)], dim=1)
        return {"price": self.body(hidden).squeeze(1), "hidden": hidden}


def model():
    return Pricer()


def data():
    rng = np.random.default_rng(0)
    features = rng.standard_normal((500, 8))
    return {"features": features, "region": rng.integers(0, 5, 500)}, features.sum(1)


def loss(output, target):
    return nn.functional.mse_loss(output["price"], target)
