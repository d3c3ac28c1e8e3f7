"""The functions of NumPy that the operator table calls, on `Tensor`."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from .tensor import Tensor, align_operands

MAX_BROADCAST_RANK = 5  # of TensorFlow's kernels, after they have merged the axes that they can


def create_elementwise(function: Callable[..., tf.Tensor]) -> Callable[..., Tensor]:
    def apply(*operands: Tensor) -> Tensor:
        data, order = align_operands(operands)
        return Tensor(function(*data), order)

    return apply


cos = create_elementwise(tf.cos)
exp = create_elementwise(tf.exp)
expm1 = create_elementwise(tf.math.expm1)
log = create_elementwise(tf.math.log)
log1p = create_elementwise(tf.math.log1p)
maximum = create_elementwise(tf.maximum)
minimum = create_elementwise(tf.minimum)
sin = create_elementwise(tf.sin)
sqrt = create_elementwise(tf.sqrt)
tanh = create_elementwise(tf.tanh)


def swapaxes(x: Tensor, axis: int, other_axis: int) -> Tensor:
    axes = list(range(x.ndim))
    axes[axis], axes[other_axis] = axes[other_axis], axes[axis]
    return x.transpose(axes)


def expand_dims(x: Tensor, axis: int) -> Tensor:
    return x.reshape((*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Tensor, axis: int) -> Tensor:
    return x.reshape(x.shape[:axis] + x.shape[axis + 1 :])


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    if x.shape == tuple(shape):
        return x
    if len(shape) <= MAX_BROADCAST_RANK:
        return Tensor(tf.broadcast_to(x.arrange(), shape))
    data = x.reshape((1,) * (len(shape) - x.ndim) + x.shape).arrange()
    for axis, size in enumerate(shape):
        if data.shape[axis] != size:
            data = tf.broadcast_to(data, [*shape[: axis + 1], *data.shape[axis + 1 :]])
    return Tensor(data)


def argmax(x: Tensor, axis: int, keepdims: bool) -> Tensor:
    position = x.locate_axis(axis)
    indices = x.map(lambda data: tf.expand_dims(tf.argmax(data, position), position))
    return indices if keepdims else squeeze(indices, axis)


def cumsum(x: Tensor, axis: int) -> Tensor:
    return x.map(lambda data: tf.cumsum(data, x.locate_axis(axis)))
