"""The model branches on the batch's length, so no one program with symbolic sizes computes every batch."""

import torch
from torch import nn

LENGTHS = [4, 5, 20]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(20, 8), nn.Linear(8, 3)

    def forward(self, ids):
        x = self.embedding(ids)
        return self.head(x.mean(1) if ids.shape[1] > 16 else x.sum(1))


def model():
    return Classifier()


def data():
    for index in range(24):
        ids = torch.randint(20, (4, LENGTHS[index % len(LENGTHS)]))
        yield ids, ids[:, 0] % 3
