"""A click model: a table for each of eight categorical features, and a perceptron, with Adam."""

import torch
from torch import nn
from torch.nn import functional as F

BATCH_SIZE = 512
FEATURE_COUNT = 8
CATEGORY_COUNT = 20_000
WIDTH = 32


class ClickModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(CATEGORY_COUNT, WIDTH) for _ in range(FEATURE_COUNT))
        self.mlp = nn.Sequential(
            nn.Linear(FEATURE_COUNT * WIDTH, 256), nn.ReLU(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, categories):
        vectors = [table(categories[:, index]) for index, table in enumerate(self.tables)]
        return self.mlp(torch.cat(vectors, dim=1)).squeeze(1)


def model():
    return ClickModel()


def data():
    return torch.randint(CATEGORY_COUNT, (16_384, FEATURE_COUNT)), torch.randint(2, (16_384,)).float()


def loss(logits, clicks):
    return F.binary_cross_entropy_with_logits(logits, clicks)


def optimizer(parameters):
    return torch.optim.Adam(parameters, lr=1e-3)
