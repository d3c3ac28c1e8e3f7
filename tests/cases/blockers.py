"""Several things that some backends cannot take, each on a separate line."""

import torch
from torch import nn


class WithBlockers(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(9, 4, scale_grad_by_freq=True)

    def forward(self, tokens):
        x = self.words(tokens)
        x = x.cummax(1).values
        x = torch.lgamma(x * x + 1)
        return x.sum(1)


def model():
    return nn.Sequential(
        WithBlockers(),
        nn.Unflatten(1, (1, 4)),
        nn.AdaptiveMaxPool1d(3),
        nn.Flatten(),
    )


def data():
    return torch.randint(9, (384, 5)), torch.randint(3, (384,))
