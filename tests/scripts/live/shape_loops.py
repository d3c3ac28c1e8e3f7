"""A loop for a backend that was adopted with variable shapes."""

import torch
from torch import nn


def run_variable_lengths(create_step):
    model = nn.Sequential(nn.Embedding(7, 6), nn.Tanh(), nn.Linear(6, 7))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    def compute_loss(model, tokens):
        return nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())

    step = create_step(model, optimizer, compute_loss)
    shapes = [(4, length) for length in range(9, 49)] + [(3, 9), (4, 2), (4, 60)]
    return [step(torch.randint(7, shape)) for shape in shapes], model.state_dict()
