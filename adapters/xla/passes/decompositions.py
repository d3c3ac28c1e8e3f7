"""Decompositions of the operators that torch_xla 2.9 would run on the CPU."""

from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from ...torch.passes.context import PassContext
from ...torch.passes.decompositions import PORTABLE_DECOMPOSITIONS

aten = torch.ops.aten
DECOMPOSED_OPERATORS = [
    aten.native_layer_norm_backward,
    aten.native_group_norm_backward,
    aten.glu_backward,
    aten.huber_loss,
    aten.huber_loss_backward,
]


def _decompose_scaled_addmm(x: Tensor, left: Tensor, right: Tensor, beta: float = 1, alpha: float = 1) -> Any:
    return NotImplemented if beta == alpha == 1 else (left @ right) * alpha + x * beta


def add_decompositions(context: PassContext) -> None:
    context.decompositions.update(get_decompositions(DECOMPOSED_OPERATORS) | PORTABLE_DECOMPOSITIONS)
    context.decompositions[aten.addmm.default] = _decompose_scaled_addmm
