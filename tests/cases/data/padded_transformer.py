"""A transformer with a padding mask, positions and dropout. The micro-batches differ in length."""

import torch
from torch import nn

ACCUMULATION_STEPS = 2
MAX_GRAD_NORM = 1.0
LENGTHS = [5, 8, 11, 16, 6]
PADDING_ID = 0


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(20, 8), nn.Embedding(32, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True)
        self.head = nn.Linear(8, 3)

    def forward(self, ids, mask):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))
        x = self.layer(x, src_key_padding_mask=~mask)
        return self.head((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def model():
    return Classifier()


def data():
    for index in range(40):
        length = LENGTHS[index % len(LENGTHS)]
        mask = torch.arange(length) < torch.randint(1, length + 1, (4, 1))
        ids = torch.randint(1, 20, mask.shape).masked_fill(~mask, PADDING_ID)
        yield (ids, mask), ids[:, 0] % 3


def optimizer(parameters):
    return torch.optim.SGD(parameters, lr=0.05, momentum=0.9)
