"""A two-layer LSTM that classifies sequences of 32 tokens, with Adam and clipping."""

import torch
from torch import nn

BATCH_SIZE = 32
MAX_GRAD_NORM = 1.0
VOCABULARY_SIZE = 5000


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY_SIZE, 128)
        self.lstm = nn.LSTM(128, 192, num_layers=2, batch_first=True)
        self.head = nn.Linear(192, 5)

    def forward(self, tokens):
        states, _ = self.lstm(self.embedding(tokens))
        return self.head(states[:, -1])


def model():
    return Classifier()


def data():
    return torch.randint(VOCABULARY_SIZE, (1024, 32)), torch.randint(5, (1024,))


def optimizer(parameters):
    return torch.optim.Adam(parameters, lr=1e-3)
