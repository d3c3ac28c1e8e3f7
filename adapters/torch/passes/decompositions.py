"""Operators that PyTorch does not decompose, in terms of ones that every compiler and operator table has."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .context import Decompositions

aten = torch.ops.aten
PORTABLE_DECOMPOSITIONS: Decompositions = {}


def _register_decomposition(*operators: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        PORTABLE_DECOMPOSITIONS.update(dict.fromkeys(operators, function))
        return function

    return register


def create_indices(x: Tensor, dim: int) -> Tensor:
    """Return the indices along `dim`, in a shape that broadcasts against `x`."""
    return torch.arange(x.shape[dim], device=x.device).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))


def _convert_fill_value(value: Any, like: Tensor) -> Tensor:
    return value.to(like.dtype) if torch.is_tensor(value) else like.new_full((), value)


@_register_decomposition(aten.copy.default)
def _copy(x: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return source.to(x.dtype).expand(x.shape).clone(memory_format=torch.contiguous_format)


@_register_decomposition(aten.slice_scatter.default)
def _slice_scatter(
    x: Tensor, source: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    size = x.shape[dim]
    start, end, _ = slice(start, end).indices(size)
    if step == 1:
        parts = [x.narrow(dim, 0, start), source, x.narrow(dim, end, size - end)]
        return torch.cat([part for part in parts if part.shape[dim]], dim)
    offsets = create_indices(x, dim) - start
    rows = (offsets.flatten() // step).clamp(0, source.shape[dim] - 1)
    is_written = (offsets >= 0) & (offsets < end - start) & (offsets % step == 0)
    return torch.where(is_written, source.index_select(dim, rows), x)


@_register_decomposition(aten.select_scatter.default)
def _select_scatter(x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    index %= x.shape[dim]
    return _slice_scatter(x, source.unsqueeze(dim), dim, index, index + 1)


@_register_decomposition(aten.scatter.value, aten.scatter.src)
def _scatter_one_index(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """Decompose a scatter with one index along `dim`, as in a one-hot target."""
    shape = list(x.shape)
    shape[dim] = 1
    if list(index.shape) != shape or (torch.is_tensor(value) and value.shape != index.shape):
        return NotImplemented
    return torch.where(create_indices(x, dim) == index, _convert_fill_value(value, x), x)


@_register_decomposition(aten.index_put.default)
def _put_under_mask(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False) -> Any:
    """Decompose `x[mask] = number`."""
    if accumulate or len(indices) != 1 or indices[0].dtype != torch.bool or values.numel() != 1:
        return NotImplemented
    mask = indices[0].reshape(*indices[0].shape, *[1] * (x.ndim - indices[0].ndim))
    return torch.where(mask, values.reshape(()), x)


@_register_decomposition(aten.repeat.default)
def _repeat(x: Tensor, repeats: list[int]) -> Tensor:
    x = x.reshape([1] * (len(repeats) - x.ndim) + list(x.shape))
    for dim, count in enumerate(repeats):
        if count != 1:
            x = x.unsqueeze(dim).expand(*x.shape[:dim], count, *x.shape[dim:]).flatten(dim, dim + 1)
    return x.clone()


@_register_decomposition(aten.max.default)
def _max(x: Tensor) -> Tensor:
    return x.amax(list(range(x.ndim)))  # given no dimension, torch_xla 2.9 reduces none


@_register_decomposition(aten.min.default)
def _min(x: Tensor) -> Tensor:
    return x.amin(list(range(x.ndim)))


@_register_decomposition(aten.argmin.default)
def _argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    return (-x).argmax(dim, keepdim)


@_register_decomposition(aten.ceil.default)
def _ceil(x: Tensor) -> Tensor:
    return -(-x).floor()


@_register_decomposition(aten.isnan.default)
def _isnan(x: Tensor) -> Tensor:
    return x != x


@_register_decomposition(aten.isinf.default)
def _isinf(x: Tensor) -> Tensor:
    return x.abs() == torch.inf


@_register_decomposition(aten.roll.default)
def _roll(x: Tensor, shifts: list[int], dims: Any = ()) -> Tensor:
    if not dims:
        return _roll(x.flatten(), shifts, [0]).reshape(x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        if split_index := -shift % x.shape[dim]:
            tail = x.narrow(dim, split_index, x.shape[dim] - split_index)
            x = torch.cat([tail, x.narrow(dim, 0, split_index)], dim)
    return x.clone()
