"""`clamp` from `where` and `maximum`, with the reference's gradient for an input that equals a bound.

torch 2.9 passes all of that gradient. 2.16 passes none, or half if the bound is a tensor.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


def measure_bound_gradients() -> list[float]:
    """Return this torch's gradient on a bound that is a number, and on one that is a tensor."""
    x = torch.zeros((), requires_grad=True)
    return [torch.autograd.grad(x.clamp(min=bound), x)[0].item() for bound in (0, torch.zeros(()))]


@dataclass(frozen=True)
class ComposedClamp:
    """The methods take the arguments of the torch functions with the same names."""

    number_gradient: float
    tensor_gradient: float

    def clamp(self, input: Tensor, min: Any = None, max: Any = None) -> Tensor:
        return self.clamp_max(self.clamp_min(input, min), max)

    def clamp_min(self, input: Tensor, min: Any) -> Tensor:
        if min is None:
            return input
        gradient = self.tensor_gradient if torch.is_tensor(min) else self.number_gradient
        if gradient == 0.5:
            return torch.maximum(input, min)
        return torch.where(input < min if gradient else input <= min, min, input)

    def clamp_max(self, input: Tensor, max: Any) -> Tensor:
        return input if max is None else -self.clamp_min(-input, -max)
