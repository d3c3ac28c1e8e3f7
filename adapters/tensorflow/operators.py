"""The operator table in TensorFlow."""

import itertools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ..arrays import Array
from ..operators.arithmetic import Operand
from ..operators.reductions import Dims
from ..operators.step import ComputeLoss
from ..operators.translate import Tensors
from . import functions
from .image_operators import ImageOperators
from .tensor import Tensor, align_operands, broadcast_axes, find_common_dtype, select_order

MAXIMUM_WORKAROUND = (
    "Maximum: TensorFlow 2.22 gives the whole gradient to the first of tied operands, so it is shared out"
)


class Operators(ImageOperators):
    xp = functions
    _int64_dtype = "int64"  # TensorFlow keeps int32 tensors in the host's memory, even on a GPU

    def _seed(self, key: Tensor) -> None:
        self.key = tf.cast(key.data, tf.int64)
        self.call_numbers = itertools.count()

    def _differentiate(
        self, compute_loss: ComputeLoss, parameters: Tensors
    ) -> tuple[tuple[Tensor, Tensors], Tensors]:
        sources = [parameter.data for parameter in parameters.values()]
        self.is_differentiating = True
        with tf.GradientTape() as tape:
            tape.watch(sources)
            loss, buffers = compute_loss(parameters)
        self.is_differentiating = False
        gradients = tape.gradient(loss.data, sources, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        # That of an embedding is an `IndexedSlices`, and the optimizer's graph takes dense tensors.
        return (loss, buffers), {
            name: Tensor(tf.convert_to_tensor(gradient), parameter.order)
            for (name, parameter), gradient in zip(parameters.items(), gradients, strict=True)
        }

    def _create_constant(self, array: Array) -> Tensor:
        return Tensor(tf.constant(array))

    def detach(self, x: Tensor) -> Tensor:
        return x.map(tf.stop_gradient)

    def where(self, condition: Tensor, x: Tensor, other: Tensor) -> Tensor:
        order = select_order([condition, x, other])
        dtype = find_common_dtype([x, other])
        operands = (condition, x.astype(dtype), other.astype(dtype))
        return Tensor(tf.where(*(broadcast_axes(operand, order) for operand in operands)), order)

    def cat(self, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
        data, order = align_operands(tensors)
        return Tensor(tf.concat(data, order.index(dim % len(order))), order)

    def split_with_sizes(self, x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
        return [Tensor(part, x.order) for part in tf.split(x.data, split_sizes, x.locate_axis(dim))]

    def index(self, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
        return self._index_rows(x, indices)

    def _pad(self, x: Tensor, margins: Sequence[tuple[int, int]], value: float) -> Tensor:
        paddings = [margins[axis] for axis in x.order]
        return x.map(lambda data: tf.pad(data, paddings, constant_values=x.dtype.type(value)))

    def relu(self, x: Tensor) -> Tensor:
        return x.map(tf.nn.relu)

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.map(tf.sigmoid)

    def erf(self, x: Tensor) -> Tensor:
        return x.map(tf.math.erf)

    def abs(self, x: Tensor) -> Tensor:
        return x if x.tf_dtype.is_unsigned else x.map(tf.abs)

    def floor(self, x: Tensor) -> Tensor:
        return x.map(tf.floor) if x.tf_dtype.is_floating else x

    def pow(self, x: Operand, exponent: Operand) -> Tensor:
        is_constant = isinstance(exponent, int | float) and exponent == 0  # `Pow` has a NaN gradient at 0
        return super().pow(self.detach(x) if is_constant else x, exponent)

    def amax(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self.any(x, dim, keepdim) if x.tf_dtype.is_bool else super().amax(x, dim, keepdim)

    def rsqrt(self, x: Tensor) -> Tensor:
        return x.map(tf.math.rsqrt)

    def softmax(self, x: Tensor, dim: int) -> Tensor:
        return _apply_to_rows(tf.nn.softmax, x, dim)

    def log_softmax(self, x: Tensor, dim: int) -> Tensor:
        return _apply_to_rows(tf.nn.log_softmax, x, dim)

    def maximum(self, x: Tensor, other: Tensor) -> Tensor:
        return self._share_tied_gradient(super().maximum(x, other), x, other)

    def minimum(self, x: Tensor, other: Tensor) -> Tensor:
        return self._share_tied_gradient(super().minimum(x, other), x, other)

    def _share_tied_gradient(self, extremum: Tensor, x: Tensor, other: Tensor) -> Tensor:
        if not (self.is_differentiating and x.tf_dtype.is_floating):
            return extremum
        self.job.workarounds.add(MAXIMUM_WORKAROUND)
        return super()._share_tied_gradient(extremum, x, other)

    def rand(self, size: Sequence[int]) -> Tensor:
        return Tensor(tf.random.stateless_uniform(size, seed=tf.stack([self.key, next(self.call_numbers)])))

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """One matrix product and `bias_add`, which Grappler fuses."""
        if bias is not None and (weight.ndim == 1 or bias.shape != weight.shape[:1]):
            return self.linear(x, weight) + bias.astype("float32")
        if weight.ndim == 1:
            return self.linear(x, weight.reshape(1, -1)).reshape(x.shape[:-1])
        product = x.reshape(-1, x.shape[-1]) @ weight.T
        return self._add_bias(product, bias).reshape(*x.shape[:-1], weight.shape[0])


def _apply_to_rows(function: Callable[[tf.Tensor], tf.Tensor], x: Tensor, dim: int) -> Tensor:
    """Apply `function`, which reduces over the last axis, over `dim`."""
    dim %= x.ndim
    order = (*(axis for axis in x.order if axis != dim), dim)
    return Tensor(function(x.arrange(order)), order)
