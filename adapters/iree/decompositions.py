"""Decompositions of what IREE 3.14 cannot lower."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import core_aten_decompositions, get_decompositions

from ..operators.reductions import NORM_WORKAROUND, Dims, is_long_norm
from ..torch.passes.context import PassContext
from ..torch.passes.decompositions import PORTABLE_DECOMPOSITIONS, create_indices
from ..torch.passes.integer_division import divide_integers

aten = torch.ops.aten

# In addition to what PyTorch decomposes for every compiler.
DECOMPOSED_OPERATORS = [
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._native_batch_norm_legit_no_training,
    aten.native_group_norm,
    aten.squeeze,
]
DIVISIONS = [aten.floor_divide.default, aten.floor_divide.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode]


def add_decompositions(context: PassContext) -> None:
    table = dict(core_aten_decompositions()) | get_decompositions(DECOMPOSED_OPERATORS)
    table |= PORTABLE_DECOMPOSITIONS
    table |= {
        aten.constant_pad_nd.default: _pad,
        aten.slice_backward.default: _slice_backward,
        aten.scatter_add.default: _scatter_add,
        aten.empty_like.default: torch.zeros_like,
    }
    table |= {operator: _create_exact_division(table.get(operator)) for operator in DIVISIONS}
    norm = aten.linalg_vector_norm.default
    table[norm] = functools.partial(_decompose_norm, context, table.get(norm))
    context.decompositions.update(table)


def _decompose_norm(
    context: PassContext,
    stock_decomposition: Callable[..., Any] | None,
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    **options: Any,
) -> Any:
    if x.dtype == torch.float32 and is_long_norm(x, ord, dim, keepdim):
        context.report.workarounds.add(NORM_WORKAROUND)
        return (x * x).flatten(1).sum(1).sum().sqrt()
    return stock_decomposition(x, ord, dim, keepdim, **options) if stock_decomposition else NotImplemented


def _create_exact_division(float_decomposition: Callable[..., Any] | None) -> Callable[..., Any]:
    """IREE divides integers in float32."""

    def divide(x: Tensor, other: Any, **options: Any) -> Any:
        quotient = divide_integers(x, other, **options)
        if quotient is NotImplemented and float_decomposition:
            return float_decomposition(x, other, **options)
        return quotient

    return divide


def _pad(x: Tensor, pad: list[int], value: float = 0) -> Any:
    """IREE accepts no negative padding."""
    if min(pad, default=0) >= 0:
        return NotImplemented
    for index, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), start=1):
        length = x.shape[-index] + min(before, 0) + min(after, 0)
        x = x.narrow(-index, max(-before, 0), length)
    return aten.constant_pad_nd(x, [max(side, 0) for side in pad], value)


def _slice_backward(grad: Tensor, sizes: list[int], dim: int, start: int, end: int, step: int) -> Tensor:
    dim %= grad.ndim
    trailing_pad = [0, 0] * (grad.ndim - 1 - dim)
    start, _, _ = slice(start, end).indices(sizes[dim])
    if step > 1:
        grad = aten.constant_pad_nd(grad.unsqueeze(dim + 1), [*trailing_pad, 0, step - 1])
        grad = grad.flatten(dim, dim + 1)
    return aten.constant_pad_nd(grad, [*trailing_pad, start, sizes[dim] - start - grad.shape[dim]])


def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """The gradient of `gather` compiles only for some shapes, but always as one-dimensional indexing."""
    flat_index = torch.zeros_like(index)
    for axis, size in enumerate(index.shape):
        axis_index = index if axis == dim % x.ndim else create_indices(index, axis)
        flat_index = flat_index * x.shape[axis] + axis_index
        source = source.narrow(axis, 0, size)
    return x.flatten().index_put([flat_index.flatten()], source.flatten(), accumulate=True).reshape(x.shape)
