"""A TensorFlow tensor with the methods of NumPy that the operator table calls, and PyTorch's axes.

A transposition only changes `order`, and most operations keep it. So an image stays channels-last from one
convolution to the next, while the translated graph sees it channels-first.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..operators.arithmetic import Operand
from . import layouts
from .layouts import Order, get_plain_order

FLOAT_DTYPES = (tf.float32, tf.bfloat16)


def _create_operator(operation: Callable[..., tf.Tensor], is_reflected: bool = False) -> Any:
    def apply(x: Tensor, other: Operand) -> Tensor:
        (left, right), order = align_operands((other, x) if is_reflected else (x, other))
        if is_reflected:  # in a graph, the first operand determines the dtype
            left = tf.constant(left, right.dtype)
        return Tensor(operation(x=left, y=right), order)

    return apply


def _create_reduction(reduce: Callable[..., tf.Tensor]) -> Any:
    def apply(x: Tensor, axis: int | Sequence[int], keepdims: bool = False) -> Tensor:
        axes = [axis] if isinstance(axis, int) else axis
        data = reduce(x.data, [x.locate_axis(each) for each in axes], keepdims)
        return Tensor(data, x.order if keepdims else _remove_axes(x.order, axes))

    return apply


class Tensor:
    __slots__ = ("data", "ndim", "order", "shape", "tf_dtype")

    def __init__(self, data: tf.Tensor, order: Order | None = None) -> None:
        sizes = data._shape_tuple()  # `shape` would build a `TensorShape`
        self.data = data
        self.tf_dtype: tf.DType = data.dtype
        self.ndim = len(sizes)
        self.order = order or get_plain_order(self.ndim)
        self.shape = layouts.restore_shape(sizes, self.order)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.tf_dtype.as_numpy_dtype)

    @property
    def T(self) -> Tensor:
        return self.transpose(range(self.ndim)[::-1])

    def locate_axis(self, axis: int) -> int:
        """Return the position of `axis` in `data`."""
        return self.order.index(axis % self.ndim)

    def arrange(self, order: Order | None = None) -> tf.Tensor:
        """Return the data in `order`, which is the plain one by default."""
        order = order or get_plain_order(self.ndim)
        if order == self.order:
            return self.data
        if layouts.is_same_layout(self.shape, self.order, order):
            return tf.reshape(self.data, [self.shape[axis] for axis in order])
        return tf.transpose(self.data, [self.order.index(axis) for axis in order])

    def map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Tensor:
        """Apply `function`, which keeps every axis in its position."""
        return Tensor(function(self.data), self.order)

    def astype(self, dtype: Any) -> Tensor:
        return self if tf.as_dtype(dtype) is self.tf_dtype else Tensor(tf.cast(self.data, dtype), self.order)

    def transpose(self, axes: Sequence[int]) -> Tensor:
        return Tensor(self.data, tuple(axes.index(axis) for axis in self.order))

    def reshape(self, *sizes: Any) -> Tensor:
        is_sequence = len(sizes) == 1 and not isinstance(sizes[0], int)
        shape = layouts.resolve_shape(self.shape, tuple(sizes[0]) if is_sequence else sizes)
        if shape == self.shape:
            return self
        order = layouts.find_view_order(self.shape, self.order, shape)
        if order is None:
            return Tensor(tf.reshape(self.arrange(), shape))
        return Tensor(tf.reshape(self.data, tf.constant([shape[axis] for axis in order], tf.int32)), order)

    def __getitem__(self, key: Any) -> Tensor:
        """`key` indexes one axis, with an integer, a slice or a vector, after full slices of those before."""
        *leading, index = key if isinstance(key, tuple) else (key,)
        position = self.locate_axis(len(leading))
        if isinstance(index, Tensor):
            return Tensor(tf.gather(self.data, tf.cast(index.data, tf.int64), axis=position), self.order)
        order = _remove_axes(self.order, [len(leading)]) if isinstance(index, int) else self.order
        return Tensor(self.data[(slice(None),) * position + (index,)], order)

    def __matmul__(self, other: Tensor) -> Tensor:
        dtype = find_common_dtype([self, other])
        (left, transpose_a), (right, transpose_b) = (_get_matrices(x.astype(dtype)) for x in (self, other))
        return Tensor(tf.matmul(left, right, transpose_a, transpose_b))

    def __neg__(self) -> Tensor:
        return 0 - self if self.tf_dtype.is_unsigned else self.map(tf.negative)

    def __invert__(self) -> Tensor:
        return self.map(tf.logical_not)

    sum = _create_reduction(tf.reduce_sum)
    mean = _create_reduction(tf.reduce_mean)
    max = _create_reduction(tf.reduce_max)

    # In eager mode, the raw operations skip the Python dispatch of TensorFlow's operators.
    __add__ = _create_operator(tf.raw_ops.AddV2)
    __radd__ = _create_operator(tf.raw_ops.AddV2, is_reflected=True)
    __sub__ = _create_operator(tf.raw_ops.Sub)
    __rsub__ = _create_operator(tf.raw_ops.Sub, is_reflected=True)
    __mul__ = _create_operator(tf.raw_ops.Mul)
    __rmul__ = _create_operator(tf.raw_ops.Mul, is_reflected=True)
    __truediv__ = _create_operator(tf.raw_ops.RealDiv)
    __rtruediv__ = _create_operator(tf.raw_ops.RealDiv, is_reflected=True)
    __floordiv__ = _create_operator(tf.raw_ops.FloorDiv)
    __rfloordiv__ = _create_operator(tf.raw_ops.FloorDiv, is_reflected=True)
    __mod__ = _create_operator(tf.raw_ops.FloorMod)
    __rmod__ = _create_operator(tf.raw_ops.FloorMod, is_reflected=True)
    __pow__ = _create_operator(tf.raw_ops.Pow)
    __rpow__ = _create_operator(tf.raw_ops.Pow, is_reflected=True)
    __eq__ = _create_operator(tf.raw_ops.Equal)
    __ne__ = _create_operator(tf.raw_ops.NotEqual)
    __lt__ = _create_operator(tf.raw_ops.Less)
    __le__ = _create_operator(tf.raw_ops.LessEqual)
    __gt__ = _create_operator(tf.raw_ops.Greater)
    __ge__ = _create_operator(tf.raw_ops.GreaterEqual)
    __and__ = _create_operator(tf.raw_ops.LogicalAnd)
    __or__ = _create_operator(tf.raw_ops.LogicalOr)


def align_operands(operands: Sequence[Operand]) -> tuple[list[Any], Order]:
    """Return the data of `operands` in one dtype and one order, and that order."""
    dtype = find_common_dtype(operands)
    order = select_order([x for x in operands if isinstance(x, Tensor)])
    return [
        broadcast_axes(x.astype(dtype), order) if isinstance(x, Tensor) else _convert_number(x, dtype)
        for x in operands
    ], order


def select_order(tensors: Sequence[Tensor]) -> Order:
    """Return the order of the largest tensor; of several, that of the last, as in `x + layer(x)`."""
    return max(reversed(tensors), key=lambda x: (x.ndim, math.prod(x.shape))).order


def broadcast_axes(x: Tensor, order: Order) -> tf.Tensor:
    """Return the data of `x`, which broadcasts against a tensor in `order` as `x` does in PyTorch."""
    missing_count = len(order) - x.ndim
    if missing_count and x.ndim and order != get_plain_order(len(order)):
        return x.reshape((1,) * missing_count + x.shape).arrange(order)
    return x.arrange(None if missing_count else order)


def _convert_number(value: float, dtype: tf.DType) -> float:
    return bool(value) if dtype is tf.bool else float(value) if dtype in FLOAT_DTYPES else int(value)


def find_common_dtype(operands: Sequence[Operand]) -> tf.DType:
    dtype = functools.reduce(_promote_dtypes, (x.tf_dtype for x in operands if isinstance(x, Tensor)))
    return dtype if float not in map(type, operands) or dtype in FLOAT_DTYPES else tf.float32


@functools.cache
def _promote_dtypes(dtype: tf.DType, other: tf.DType) -> tf.DType:
    return max(dtype, other, key=lambda each: (each.is_floating, each.is_integer, each.size))


def _remove_axes(order: Order, axes: Sequence[int]) -> Order:
    removed = {axis % len(order) for axis in axes}
    kept = [axis for axis in range(len(order)) if axis not in removed]
    return tuple(kept.index(axis) for axis in order if axis not in removed)


def _get_matrices(x: Tensor) -> tuple[tf.Tensor, bool]:
    """Return an operand of `tf.matmul`, and whether its matrices are transposed."""
    *batch_axes, row_axis, column_axis = range(x.ndim)
    is_transposed = x.locate_axis(column_axis) < x.locate_axis(row_axis)
    return x.arrange((*batch_axes, column_axis, row_axis) if is_transposed else None), is_transposed
