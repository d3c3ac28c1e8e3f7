"""PyTorch's gradients for the activations where torch_xla 2.9's differ."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ...torch.passes.context import PassContext

SELU_ALPHA = 1.6732632423543772
SELU_SCALE = 1.0507009873554805


def compose_elu(context: PassContext) -> None:
    if not context.config.is_training:
        return
    record_workaround = context.create_traceable_recorder()

    def elu(
        input: Tensor, alpha: float = 1.0, inplace: bool = False, scale: float = 1.0, slope: float = 1.0
    ) -> Tensor:
        def activate(x: Tensor) -> Tensor:
            return scale * torch.where(x > 0, x, alpha * (slope * x.clamp(max=0)).expm1())

        record_workaround()
        return _apply_activation(activate, input, inplace)

    def selu(input: Tensor, inplace: bool = False) -> Tensor:
        return elu(input, SELU_ALPHA, inplace, scale=SELU_SCALE)

    def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
        return elu(input, alpha, inplace, slope=1 / alpha)

    for function in (elu, selu, celu):
        context.patch(F, function.__name__, function)


def compose_hardtanh(context: PassContext) -> None:
    if not context.config.is_training:
        return
    record_workaround = context.create_traceable_recorder()

    def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
        is_inside = (input > min_val) & (input < max_val)

        def activate(x: Tensor) -> Tensor:
            return torch.where(is_inside, x, x.detach().clamp(min_val, max_val))

        record_workaround()
        return _apply_activation(activate, input, inplace)

    def relu6(input: Tensor, inplace: bool = False) -> Tensor:
        return hardtanh(input, 0.0, 6.0, inplace)

    for function in (hardtanh, relu6):
        context.patch(F, function.__name__, function)


def _apply_activation(activate: Callable[[Tensor], Tensor], x: Tensor, inplace: bool) -> Tensor:
    return x.copy_(activate(x.clone())) if inplace else activate(x)
