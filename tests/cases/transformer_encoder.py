"""`nn.TransformerEncoder` with its dropout and both masks, written as people do for the CPU alone.

It has a tuple of inputs, a dict of targets, an object as its output, a loss with class weights, tensors that
are neither parameters nor buffers or that name no device, and data that never ends.
"""

import dataclasses

import torch
from torch import nn

BATCH_SIZE = 8
WORDS, LENGTH, WIDTH = 30, 6, 16
CRITERION = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 2.0, 0.5]), label_smoothing=0.1)
SHARES = torch.linspace(1, 2, LENGTH)


@dataclasses.dataclass
class Tagging:
    tags: torch.Tensor
    values: torch.Tensor


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, WIDTH, padding_idx=0), nn.Embedding(LENGTH, WIDTH)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 2, 32, batch_first=True), 1)
        self.head = nn.LazyLinear(4)
        self.future = torch.ones(LENGTH, LENGTH).triu(1).bool()

    def forward(self, tokens, lengths):
        indices = torch.arange(LENGTH)
        embedded = self.words(tokens) + self.positions(indices)
        scores = self.head(self.encoder(embedded, self.future, indices >= lengths[:, None]))
        return Tagging(scores[..., :3], scores[..., 3])


class Endless(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            tokens, length = torch.randint(WORDS, (LENGTH,)), torch.randint(2, LENGTH + 1, ())
            tags = (tokens % 3).masked_fill(torch.arange(LENGTH) >= length, -100)
            yield (tokens, length), {"tags": tags.int(), "values": tokens.double() / WORDS}


def model():
    return Tagger()


def data():
    return Endless()


def loss(output, target):
    errors = (output.values - target["values"]).abs() * SHARES
    return CRITERION(output.tags.flatten(0, 1), target["tags"].flatten()) + errors.mean()
