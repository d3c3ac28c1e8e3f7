"""Micro-batches of three lengths, of which the longest is rare and occurs in none of the first 12 steps."""

import torch
from torch import nn

ACCUMULATION_STEPS = 2
MAX_GRAD_NORM = 1.0
STEP_LENGTHS = ([(4, 4), (4, 6)] * 15 + [(9, 4)]) * 3


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 8).requires_grad_(False)
        self.positions = nn.Parameter(torch.randn(9, 8))
        self.head = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, 3))

    def forward(self, ids):
        length = ids.shape[1]
        tokens = torch.tanh(self.embedding(ids) + self.positions[:length])
        return self.head(tokens.sum(1) / length)


def model():
    return Classifier()


def data():
    for lengths in STEP_LENGTHS:
        for length in lengths:
            ids = torch.randint(50, (32, length))
            yield ids, ids[:, 0] % 3
