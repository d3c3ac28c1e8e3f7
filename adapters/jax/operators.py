"""The operator table in JAX."""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from .. import arrays
from ..operators.pools import Sizes
from ..operators.step import ComputeLoss, DifferentiableTable
from ..operators.translate import Tensors

# The manifest's variants.
CONVOLUTION_AS_MATMUL = "convolution_as_matmul"
DECOMPOSED_MAX_POOL = "decomposed_max_pool"

CONVOLUTION_WORKAROUND = "Convolution: rewritten as a matrix product, for speed"
MAX_POOL_WORKAROUND = "Max-pool: composed from slices, for speed"


class Operators(DifferentiableTable):
    xp = jnp
    key: Array  # each call to `rand` splits it

    def _seed(self, key: Array) -> None:
        self.key = jax.random.key(key)

    def _differentiate(
        self, compute_loss: ComputeLoss, parameters: Tensors
    ) -> tuple[tuple[Array, Tensors], Tensors]:
        return jax.value_and_grad(compute_loss, has_aux=True)(parameters)

    def _create_constant(self, array: arrays.Array) -> Array:
        return jnp.asarray(array)

    def detach(self, x: Array) -> Array:
        return lax.stop_gradient(x)

    def where(self, condition: Array, x: Array, other: Array) -> Array:
        return jnp.where(condition, x, other)

    def cat(self, tensors: Sequence[Array], dim: int = 0) -> Array:
        return jnp.concatenate(tensors, dim)

    def relu(self, x: Array) -> Array:
        return jax.nn.relu(x)

    def sigmoid(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)

    def erf(self, x: Array) -> Array:
        return lax.erf(x)

    def softmax(self, x: Array, dim: int) -> Array:
        return jax.nn.softmax(x, dim)

    def log_softmax(self, x: Array, dim: int) -> Array:
        return jax.nn.log_softmax(x, dim)

    def rand(self, size: Sequence[int]) -> Array:
        self.key, subkey = jax.random.split(self.key)
        return jax.random.uniform(subkey, size)

    def _pad(self, x: Array, margins: Sequence[tuple[int, int]], value: float) -> Array:
        return jnp.pad(x, margins, constant_values=value)

    def _take_along(self, x: Array, dim: int, index: Array) -> Array:
        return jnp.take_along_axis(x, index, dim)

    def _convolve(
        self, x: Array, weight: Array, stride: list[int], padding: list[int], dilation: list[int], groups: int
    ) -> Array:
        is_patch_embedding = list(weight.shape[2:]) == list(stride) and max(stride) > 1 and groups == 1
        if self.job.device == "cpu" and (is_patch_embedding or self.job.variant == CONVOLUTION_AS_MATMUL):
            self.job.workarounds.add(CONVOLUTION_WORKAROUND)
            return self._convolve_as_matmul(x, weight, stride, padding, dilation, groups)
        return self._convolve_natively(x, weight, stride, padding, dilation, groups)

    def _convolve_natively(
        self, x: Array, weight: Array, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
    ) -> Array:
        margins = [(pad, pad) for pad in padding]
        return lax.conv_general_dilated(
            x, weight, stride, margins, None, dilation, feature_group_count=groups
        )

    def _reduce_window_max(self, x: Array, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Array:
        is_decomposed = self.job.variant == DECOMPOSED_MAX_POOL
        if is_decomposed:
            self.job.workarounds.add(MAX_POOL_WORKAROUND)
        if max(dilation) > 1 or is_decomposed:  # JAX 0.12 has no gradient with dilation
            return super()._reduce_window_max(x, kernel, stride, dilation)
        return self._reduce_window(x, -math.inf, lax.max, kernel, stride)

    def _reduce_window_sum(self, x: Array, kernel: Sizes, stride: Sizes) -> Array:
        return self._reduce_window(x, 0.0, lax.add, kernel, stride)

    def _reduce_window(
        self, x: Array, initial: float, combine: Callable[..., Array], kernel: Sizes, stride: Sizes
    ) -> Array:
        return lax.reduce_window(
            x, initial, combine, _prepend_ones(x, kernel), _prepend_ones(x, stride), "VALID"
        )


def _prepend_ones(x: Array, sizes: Sizes) -> tuple[int, ...]:
    return (1,) * (x.ndim - len(sizes)) + tuple(sizes)
