"""Correct backends that round otherwise than eager PyTorch."""

import torch
from stepbench_adapters.torch.eager import Eager
from torch import nn


class ReorderedSums(Eager):
    """Adds each product's terms in reverse order, and takes the log-softmax as `x - logsumexp(x)`."""

    def __init__(self, job):
        super().__init__(job)
        self.objective.modes.append(ReorderingMode())


class ReorderingMode(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (nn.functional.linear, torch.conv2d):
            inputs, weight, *others = args
            dimension = -1 if func is nn.functional.linear else 1
            output = func(inputs.flip(dimension), weight.flip(1) * 1.25, None, *others[1:]) / 1.25
            return output + others[0].to(output.dtype).reshape(-1, *[1] * (weight.ndim - 2))
        if func is nn.functional.cross_entropy:
            logits, target = args
            return nn.functional.nll_loss(logits.float() - logits.float().logsumexp(1, keepdim=True), target)
        return func(*args, **kwargs or {})
