"""The one definition of the update. The eager backends and the reference run it, and the others trace it."""

from collections.abc import Sequence
from typing import Any

import torch

from ...step.options import Hyperparameter, StepOptions
from .optimizers import Optimizer, list_parameters


class Update:
    def __init__(self, optimizer: Optimizer, options: StepOptions) -> None:
        self.optimizer = optimizer
        self.options = options
        self.max_grad_norm: Any = options.max_grad_norm
        write_hyperparameters(optimizer, options.initialized, [each.low for each in options.initialized])

    def set_hyperparameters(self, values: Sequence[Any]) -> None:
        write_hyperparameters(self.optimizer, self.options.scheduled, values)
        if self.max_grad_norm is not None:
            self.max_grad_norm = values[-1]

    def apply(self) -> None:
        """Update the parameters from their gradients."""
        if self.max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(list_parameters(self.optimizer), self.max_grad_norm)
        self.optimizer.step()


def write_hyperparameters(
    optimizer: Optimizer, hyperparameters: Sequence[Hyperparameter], values: Sequence[Any]
) -> None:
    groups = optimizer.param_groups
    for hyperparameter, value in zip(hyperparameters, values, strict=False):
        group = groups[hyperparameter.group]
        if (index := hyperparameter.element) is not None:
            elements = group[hyperparameter.key]
            value = (*elements[:index], value, *elements[index + 1 :])
        group[hyperparameter.key] = value
