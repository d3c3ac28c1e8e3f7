"""Optimizers with the options that are meant for a GPU: `capturable`, `fused` and a tensor as the rate."""

import torch
from torch import nn

OPTIMIZERS = {
    "capturable_adam": lambda parameters: torch.optim.Adam(parameters, lr=0.01, capturable=True),
    "capturable_nadam": lambda parameters: torch.optim.NAdam(parameters, lr=0.01, capturable=True),
    "capturable_rmsprop": lambda parameters: torch.optim.RMSprop(
        [{"params": parameters, "capturable": True}]
    ),
    "tensor_rate": lambda parameters: torch.optim.AdamW(
        parameters, lr=torch.tensor(0.01), capturable=True, foreach=True
    ),
    "fused_adamw": lambda parameters: torch.optim.AdamW(parameters, lr=0.01, fused=True, capturable=True),
    "fused_sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9, fused=True),
}


class Ensemble(nn.ModuleDict):
    def forward(self, x):
        return sum(layer(x).tanh() for layer in self.values())


def model():
    return Ensemble({name: nn.Linear(8, 4) for name in OPTIMIZERS})


def data():
    inputs = torch.randn(512, 8)
    return inputs, inputs[:, :4].argmax(1)


def configure_optimizer(model):
    return [OPTIMIZERS[name](list(layer.parameters())) for name, layer in model.items()]
