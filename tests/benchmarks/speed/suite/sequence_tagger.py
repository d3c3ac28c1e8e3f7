"""A bidirectional LSTM with dropout that tags each of 40 tokens, with AdamW."""

import torch
from torch import nn
from torch.nn import functional as F

BATCH_SIZE = 32
VOCABULARY_SIZE = 10_000
TAG_COUNT = 17


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Sequential(nn.Embedding(VOCABULARY_SIZE, 100), nn.Dropout(0.25))
        self.lstm = nn.LSTM(100, 128, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Dropout(0.25), nn.Linear(256, TAG_COUNT))

    def forward(self, tokens):
        states, _ = self.lstm(self.embedding(tokens))
        return self.head(states)


def model():
    return Tagger()


def data():
    return torch.randint(VOCABULARY_SIZE, (1024, 40)), torch.randint(TAG_COUNT, (1024, 40))


def loss(scores, tags):
    return F.cross_entropy(scores.flatten(0, 1), tags.flatten())


def optimizer(parameters):
    return torch.optim.AdamW(parameters, lr=1e-3)
