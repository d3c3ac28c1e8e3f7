"""Several optimizers behind the interface of one."""

import collections
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ...errors import BadWorkload

FUSIBLE_CLASSES = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW, torch.optim.Adagrad)


class CombinedOptimizer:
    def __init__(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self.optimizers = optimizers

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    @property
    def state(self) -> dict[Any, Any]:
        return dict(collections.ChainMap(*(dict(optimizer.state) for optimizer in self.optimizers)))

    def zero_grad(self) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def step(self) -> None:
        for optimizer in self.optimizers:
            optimizer.step()


Optimizer: TypeAlias = torch.optim.Optimizer | CombinedOptimizer


def combine_optimizers(returned: Any, function_name: str) -> Optimizer:
    """Validate what the workload's function `function_name` returned."""
    optimizers = list(returned) if isinstance(returned, list | tuple) and returned else [returned]
    for optimizer in optimizers:
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise BadWorkload(
                f"{function_name}() must return an Optimizer or a list of them, "
                f"not {type(optimizer).__name__}"
            )
        if isinstance(optimizer, torch.optim.LBFGS):
            raise BadWorkload("LBFGS needs a closure, and a step evaluates the loss once")
    if len(optimizers) == 1:
        return optimizers[0]
    parameter_sets = [set(list_parameters(optimizer)) for optimizer in optimizers]
    if len(set().union(*parameter_sets)) < sum(map(len, parameter_sets)):
        raise BadWorkload(f"{function_name}() gives one parameter to two optimizers")
    return CombinedOptimizer(optimizers)


def list_optimizers(optimizer: Optimizer) -> Sequence[torch.optim.Optimizer]:
    return optimizer.optimizers if isinstance(optimizer, CombinedOptimizer) else [optimizer]


def list_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def enable_fused(optimizer: Optimizer) -> None:
    """Select PyTorch's fused kernel for each member that has one, as `fused=True` would have."""
    for member in list_optimizers(optimizer):
        if type(member) not in FUSIBLE_CLASSES or member.defaults["differentiable"]:
            continue
        for options in (member.defaults, *member.param_groups):
            options.update(fused=True, foreach=None)
        for parameter, slots in member.state.items():
            if "step" in slots:  # the other kernels keep it on the host
                slots["step"] = slots["step"].to(parameter.device)


def disable_capturable(optimizer: Optimizer) -> None:
    """Select the usual form of the same update, for parameters on which `capturable=True` raises."""
    for member in list_optimizers(optimizer):
        for options in (member.defaults, *member.param_groups):
            if options.get("capturable"):
                # A tensor as the learning rate then has to be on the CPU, and excludes `foreach=True`.
                options.update({key: value.cpu() for key, value in options.items() if torch.is_tensor(value)})
                options.update({key: False for key in ("capturable", "foreach") if options.get(key)})
