"""A schedule, clipping, dropout, three shapes, held-out data, and a constant for `--set`."""

import torch
from torch import nn

WIDTH = 16
MAX_GRAD_NORM = 0.5


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, WIDTH)
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Dropout(0.1), nn.Linear(WIDTH, 3))

    def forward(self, ids):
        return self.head(self.embedding(ids)).mean(1)


def model():
    return Classifier()


def data():
    for index in range(128):
        ids = torch.randint(50, (32, (4, 4, 8, 16)[index % 4]))
        yield ids, (ids % 3).mode().values


def test_data():
    ids = torch.randint(50, (256, 8))
    return ids, (ids % 3).mode().values


def scheduler(optimizer):
    return torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=100)
