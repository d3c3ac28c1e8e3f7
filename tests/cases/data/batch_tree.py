"""`compute_loss` on a tree with every kind of container and leaf, and with a trained global."""

import collections
import dataclasses

import numpy as np
import torch
from torch import nn

Edges = collections.namedtuple("Edges", ["index", "count"])
temperature = nn.Parameter(torch.ones(()))


@dataclasses.dataclass(frozen=True)
class Graph:
    features: dict
    edges: Edges
    mask: None
    names: list


def model():
    return nn.Linear(4, 3)


def data():
    for index in range(12):
        features = {0: torch.randn(8, 2), ("node", 1): [np.random.rand(8, 2)]}
        edges = Edges(torch.randint(8, (2, 5)), torch.tensor(5.0 + index))
        graph = Graph(features, edges, None, [f"{index}-{row}.png" for row in range(8)])
        yield collections.UserDict(graph=graph, reduction="sum", index=index)


def compute_loss(model, batch):
    graph = batch["graph"]
    assert type(batch) is collections.UserDict
    assert type(graph.features["node", 1]) is list
    assert graph.mask is None
    hidden = model(torch.cat([graph.features[0], torch.from_numpy(graph.features["node", 1][0])], 1))
    source, target = hidden[graph.edges.index[0]], hidden[graph.edges.index[1]]
    loss = nn.functional.mse_loss(source / temperature, target.tanh(), reduction=batch["reduction"])
    return loss / graph.edges.count


def configure_optimizer(model):
    return torch.optim.SGD([*model.parameters(), temperature], lr=0.01)
