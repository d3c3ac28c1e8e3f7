"""Each kind of recurrent layer, with their options, and a head that reads the last token."""

import torch
from torch import nn

BATCH_SIZE = 4


class RecurrentLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 6, num_layers=2, batch_first=True, bidirectional=True, dropout=0.1)
        self.gru = nn.GRU(12, 9, bias=False, bidirectional=True)
        self.initial = nn.Parameter(torch.randn(2, 1, 9))
        self.head = nn.Sequential(nn.LayerNorm(18), nn.Linear(18, 12), nn.GELU())

    def forward(self, sequences):
        features, (_, memory) = self.lstm(sequences)
        features, _ = self.gru(features.transpose(0, 1), self.initial.expand(-1, len(sequences), -1))
        return self.head(features.transpose(0, 1))[:, -1] + memory[1:3].transpose(0, 1).flatten(1)


def model():
    return RecurrentLayers()


def data():
    return torch.randn(64, 4, 5), torch.randint(12, (64,))
