"""Randomness that is not a Dropout layer: noise, stochastic depth, and the dropout inside an LSTM.

Two masks of one shape are subtracted, so a backend that gives both the same numbers computes much less noise.
"""

import torch
from torch import nn


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.head = nn.LSTM(3, 4, 2, batch_first=True, dropout=0.5), nn.Linear(4, 4)

    def forward(self, x):
        hidden = self.memory(3 * x)[0][:, -1] * 10
        kept = hidden.new_empty(len(x), 1).bernoulli_(0.8) / 0.8
        hidden = hidden + nn.functional.dropout(hidden) - nn.functional.dropout(hidden)
        return hidden + kept * self.head(hidden + torch.randn_like(hidden) / 10)


def model():
    return Noisy()


def data():
    return torch.randn(384, 2, 3), torch.randint(4, (384,))
