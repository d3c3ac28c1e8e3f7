"""Each integer input feeds another kind of operand that has bounds. The tests put other values into them."""

import torch
from torch import nn
from torch.nn import functional as F

BATCH_SIZE = 8
INTEGER_INPUTS = [
    "tokens",
    "hashed",
    "masked",
    "gathered",
    "classes",
    "scattered",
    "rows",
    "counts",
    "unused",
]


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(16, 4), nn.Linear(4, 3)
        self.register_buffer("offset", torch.tensor(1))
        self.register_buffer("token_count", torch.tensor(0))
        self.register_buffer("position", torch.tensor([0]))
        self.register_buffer("correct_count", torch.tensor(0))
        self.register_buffer("scales", torch.ones(4))
        self.register_buffer("mask", torch.tensor([0, 0, 0, -torch.inf]))

    def forward(self, x, tokens, hashed, masked, gathered, classes, scattered, rows, counts, unused):
        # These two buffers stay 0 unless `counts` has a value above 3.
        excess = (counts - 3).relu().sum()
        self.position += excess % 2
        self.token_count = self.token_count + excess
        self.correct_count += (self.head(x).argmax(1) == classes).sum()  # which the host cannot follow
        x = x * self.scales[self.position]
        shifted = tokens.clone()
        shifted[1:] += self.offset  # in place, through a view
        x = x + self.embedding(shifted) + self.embedding(hashed * 40503 % 13) + self.embedding(masked % 16)
        x = x + x.gather(1, gathered[:, None]) * F.one_hot(classes, 4)
        x = x + torch.zeros(x.shape).scatter(1, scattered[:, None], 0.5) + self.embedding.weight[rows]
        return self.head((x + self.mask).softmax(1) + x * (3 // counts)[:, None] / 10)


def model():
    return Classifier()


def data():
    for _ in range(64):
        inputs = {name: torch.randint(1, 4, (BATCH_SIZE,)) for name in INTEGER_INPUTS}
        yield {"x": torch.randn(BATCH_SIZE, 4)} | inputs, torch.randint(3, (BATCH_SIZE,))
