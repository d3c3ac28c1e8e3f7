"""Every dense optimizer of torch.optim and two hand-written ones, each on a layer, under a schedule.

`OPTIMIZERS=Adam,Muon` selects some of them.
"""

import math
import os

import torch
from torch import nn

MAX_GRAD_NORM = 0.5


class Lion(torch.optim.Optimizer):
    def __init__(self, parameters, lr, betas=(0.9, 0.99), weight_decay=0.1):
        super().__init__(parameters, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                state = self.state[parameter]
                if not state:
                    state["exp_avg"] = torch.zeros_like(parameter)
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                direction = state["exp_avg"] * beta1 + parameter.grad * (1 - beta1)
                parameter.add_(direction.sign_(), alpha=-group["lr"])
                state["exp_avg"].mul_(beta2).add_(parameter.grad, alpha=1 - beta2)


class PythonAdam(torch.optim.Optimizer):
    """Written as before tensors held the step count: with an int, `math`, `.data` and `*=` on the rate."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                gradient = parameter.grad.data
                state = self.state[parameter]
                if len(state) == 0:
                    state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
                state["step"] += 1
                state["mean"].mul_(0.9).add_(gradient, alpha=0.1)
                state["square"].mul_(0.9999).addcmul_(gradient, gradient, value=0.0001)
                rate = group["lr"]
                rate *= math.sqrt(1 - 0.9999 ** state["step"]) / (1 - 0.9 ** state["step"])
                rate = min(float(rate), 1.0)
                parameter.data = parameter.data.addcdiv(
                    state["mean"], state["square"].sqrt() + 1e-8, value=-rate
                )


OPTIMIZERS = {
    "Adadelta": lambda parameters: torch.optim.Adadelta(parameters, lr=5.0, weight_decay=0.01),
    "Adafactor": lambda parameters: torch.optim.Adafactor(parameters, lr=0.05, weight_decay=0.1),
    "Adagrad": lambda parameters: torch.optim.Adagrad(parameters, lr=0.02, lr_decay=0.01),
    "Adam": lambda parameters: torch.optim.Adam(parameters, lr=0.01, amsgrad=True, weight_decay=0.01),
    "AdamW": lambda parameters: torch.optim.AdamW(parameters, lr=0.01),
    "Adamax": lambda parameters: torch.optim.Adamax(parameters, lr=0.01),
    "ASGD": lambda parameters: torch.optim.ASGD(parameters, lr=0.1, t0=4),
    "Muon": lambda parameters: torch.optim.Muon(parameters, lr=0.02),
    "NAdam": lambda parameters: torch.optim.NAdam(parameters, lr=0.01),
    "RAdam": lambda parameters: torch.optim.RAdam(parameters, lr=0.01),
    "RMSprop": lambda parameters: torch.optim.RMSprop(parameters, lr=0.002, momentum=0.5, centered=True),
    "Rprop": lambda parameters: torch.optim.Rprop(parameters, lr=0.01),
    "SGD": lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9, nesterov=True),
    "Lion": lambda parameters: Lion(parameters, lr=0.003),
    "PythonAdam": lambda parameters: PythonAdam(parameters, lr=0.01),
}
NAMES = os.environ.get("OPTIMIZERS", ",".join(OPTIMIZERS)).split(",")


class Ensemble(nn.ModuleDict):
    def forward(self, x):
        return sum(layer(x).tanh() for layer in self.values())


def model():
    # Muon takes only matrices.
    return Ensemble({name: nn.Linear(8, 4, bias=name != "Muon") for name in NAMES})


def data():
    inputs = torch.randn(512, 8)
    return inputs, inputs[:, :4].argmax(1)


def configure_optimizer(model):
    return [OPTIMIZERS[name](layer.parameters()) for name, layer in model.items()]


def scheduler(optimizer):
    has_momentum = "momentum" in optimizer.defaults or "betas" in optimizer.defaults
    return torch.optim.lr_scheduler.OneCycleLR(
        optimizer, optimizer.defaults["lr"], total_steps=1000, div_factor=3, cycle_momentum=has_momentum
    )
