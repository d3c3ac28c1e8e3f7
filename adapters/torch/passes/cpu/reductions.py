"""Sums over rows, such as BatchNorm's statistics and a bias's gradient, in blocks that stay in the cache.

Inductor 2.16 walks through all rows once for each vector of columns, with one chain of dependent additions.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import get_decompositions

from ..context import PassContext

aten = torch.ops.aten
MIN_ELEMENTS = 2**15  # a smaller tensor does not repay the second kernel
BLOCK_ROWS = range(32, 7, -1)  # the first that divides the row count is taken
# Inductor would decompose these later, and their reductions would not be seen.
NORMALIZATIONS = [
    aten._native_batch_norm_legit_functional,
    aten.native_batch_norm_backward,
    aten.native_layer_norm_backward,
]


def sum_rows_in_blocks(context: PassContext) -> None:
    def decompose_sum(x: Tensor, dims: Sequence[int] | None, keepdim: bool = False, dtype: Any = None) -> Any:
        blocks = None if dtype else _view_as_blocks(x, dims)
        if blocks is None or dims is None:
            return NotImplemented
        context.record_workaround()
        total = blocks.sum(1).sum(0)
        for dim in sorted(dim % x.ndim for dim in dims) if keepdim else ():
            total = total.unsqueeze(dim)
        return total

    def decompose_var_mean(
        x: Tensor, dims: Sequence[int] | None = None, *, correction: Any = None, keepdim: bool = False
    ) -> Any:
        if correction != 0 or not keepdim or _view_as_blocks(x, dims) is None:
            return NotImplemented
        mean = x.sum(dims, keepdim=True)
        count = x.numel() // mean.numel()
        mean = mean / count
        return (x - mean).square().sum(dims, keepdim=True) / count, mean

    context.decompositions.update(get_decompositions(NORMALIZATIONS))
    context.decompositions[aten.sum.dim_IntList] = decompose_sum
    context.decompositions[aten.var_mean.correction] = decompose_var_mean


def _view_as_blocks(x: Tensor, dims: Sequence[int] | None) -> Tensor | None:
    """Return `x` as blocks × rows × the other dimensions, or None unless `dims` are outermost in memory."""
    if not dims or x.dtype != torch.float32 or not isinstance(x.numel(), int) or x.numel() < MIN_ELEMENTS:
        return None
    row_dims = sorted(dim % x.ndim for dim in dims)
    rows_first = x.permute(*row_dims, *(dim for dim in range(x.ndim) if dim not in row_dims))
    row_count = math.prod(x.shape[dim] for dim in row_dims)
    block_rows = next((count for count in BLOCK_ROWS if row_count % count == 0 and count < row_count), None)
    if not block_rows or row_count == x.numel() or not rows_first.is_contiguous():
        return None
    return rows_first.reshape(-1, block_rows, *rows_first.shape[len(row_dims) :])
