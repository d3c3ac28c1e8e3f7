"""A loss that differentiates the gradient of a recurrent layer."""

import torch
import torch.nn.functional as F
from torch import nn

BATCH_SIZE = 4


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, batch_first=True)

    def forward(self, sequences):
        return self.lstm(sequences)[0][:, -1]


def model():
    return Critic()


def data():
    return torch.randn(64, 2, 3), torch.randint(4, (64,))


def compute_loss(model, batch):
    sequences, classes = batch
    sequences = sequences.detach().requires_grad_()
    scores = model(sequences)
    (gradient,) = torch.autograd.grad(scores.sum(), sequences, create_graph=True)
    return F.cross_entropy(scores, classes) + gradient.square().sum()
