"""Several outputs in a dict, of which one has a class masked out with -inf."""

import torch
from torch import nn


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 8), nn.Linear(8, 3)
        self.register_buffer("mask", torch.tensor([0, 0, -torch.inf]))

    def forward(self, x):
        hidden = self.body(x) * 0.3
        return {"logits": self.head(hidden) + self.mask, "hidden": hidden, "attentions": None}


def model():
    return Masked()


def data():
    return torch.randn(384, 4), torch.randint(2, (384,))


def loss(output, target):
    return nn.functional.cross_entropy(output["logits"], target)
