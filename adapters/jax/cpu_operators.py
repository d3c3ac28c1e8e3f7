"""The entries that `jax-jit` replaces on the CPU, where XLA's kernels take channels-last images.

JAX 0.12 transposes around each convolution of channels-first images. Here an entry computes on channels-last
data, and returns its transposition. The next one takes the data from before that, which is then dead code.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..job import Job
from ..operators import depthwise
from ..operators.layers import Results
from ..operators.pools import Sizes
from .operators import Operators

LAYOUT_WORKAROUND = "Layout: images stay channels-last through both passes, for speed"


def _keep_channels_last(entry: Callable[..., Array]) -> Any:
    """Wrap the elementwise `entry`, so that its result is channels-last if an operand is."""

    @functools.wraps(entry)
    def apply(table: "CpuOperators", *arguments: Any, **keywords: Any) -> Array:
        tensors = [x for x in (*arguments, *keywords.values()) if getattr(x, "ndim", 0)]
        if not any(map(table._is_channels_last, tensors)) or len({x.ndim for x in tensors}) > 1:
            return entry(table, *arguments, **keywords)

        def convert(x: Any) -> Any:
            return table._to_channels_last(x) if getattr(x, "ndim", 0) else x

        converted = {name: convert(value) for name, value in keywords.items()}
        return table._to_channels_first(entry(table, *map(convert, arguments), **converted))

    return apply


class CpuOperators(Operators):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # By the `id` of a channels-first tensor: that tensor, which keeps the `id` in use, and its data.
        self.transpositions: dict[int, tuple[Array, Array]] = {}

    def _is_channels_last(self, x: Array) -> bool:
        return id(x) in self.transpositions

    def _to_channels_last(self, x: Array) -> Array:
        return self.transpositions[id(x)][1] if self._is_channels_last(x) else jnp.moveaxis(x, 1, -1)

    def _to_channels_first(self, data: Array) -> Array:
        x = jnp.moveaxis(data, -1, 1)
        self.transpositions[id(x)] = x, data
        return x

    add = _keep_channels_last(Operators.add)
    div = _keep_channels_last(Operators.div)
    elu = _keep_channels_last(Operators.elu)
    gelu = _keep_channels_last(Operators.gelu)
    gt = _keep_channels_last(Operators.gt)
    hardtanh = _keep_channels_last(Operators.hardtanh)
    mul = _keep_channels_last(Operators.mul)
    relu = _keep_channels_last(Operators.relu)
    sigmoid = _keep_channels_last(Operators.sigmoid)
    sub = _keep_channels_last(Operators.sub)
    tanh = _keep_channels_last(Operators.tanh)
    to_copy = _keep_channels_last(Operators.to_copy)
    where = _keep_channels_last(Operators.where)

    def _add_bias(self, x: Array, bias: Array | None) -> Array:
        if bias is None or not self._is_channels_last(x):
            return super()._add_bias(x, bias)
        return self._to_channels_first(self._to_channels_last(x) + bias.astype("float32"))

    def _convolve_natively(
        self, x: Array, weight: Array, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
    ) -> Array:
        self.job.workarounds.add(LAYOUT_WORKAROUND)
        data = self._to_channels_last(x)
        if depthwise.is_composable(x, weight, groups):
            self.job.workarounds.add(depthwise.WORKAROUND)
            convolution = depthwise.DepthwiseConvolution(self, weight.shape[2:], stride, padding, dilation)
            output = _convolve_depthwise(convolution, data, depthwise.arrange_filters(weight))
        elif max(*weight.shape[2:], *stride, groups) == 1 and not any(padding):
            rows = data.reshape(-1, x.shape[1]) @ weight.reshape(weight.shape[:2]).T
            output = rows.reshape(*data.shape[:-1], weight.shape[0])
        else:
            axes = "DHW"[2 - x.ndim :]
            layouts = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
            filters = weight.transpose(*range(2, x.ndim), 1, 0)
            margins = [(pad, pad) for pad in padding]
            output = lax.conv_general_dilated(data, filters, stride, margins, None, dilation, layouts, groups)
        return self._to_channels_first(output)

    def _pad(self, x: Array, margins: Sequence[tuple[int, int]], value: float) -> Array:
        if not self._is_channels_last(x):
            return super()._pad(x, margins, value)
        batch, channels, *spatial = margins
        data = super()._pad(self._to_channels_last(x), [batch, *spatial, channels], value)
        return self._to_channels_first(data)

    def _reduce_window(
        self, x: Array, initial: float, combine: Callable[..., Array], kernel: Sizes, stride: Sizes
    ) -> Array:
        if not self._is_channels_last(x) or len(kernel) != x.ndim - 2:
            return super()._reduce_window(x, initial, combine, kernel, stride)
        data = super()._reduce_window(self._to_channels_last(x), initial, combine, (*kernel, 1), (*stride, 1))
        return self._to_channels_first(data)

    def _normalize_rows(self, x: Array, normalize: Callable[[Array], Results]) -> Results:
        """Apply the BatchNorm `normalize`. A channels-last `x` becomes a matrix of pixels by channels."""
        if not self._is_channels_last(x):
            return normalize(x)
        data = self._to_channels_last(x)
        rows, *statistics = normalize(data.reshape(-1, x.shape[1]))
        assert rows is not None
        return [self._to_channels_first(rows.reshape(data.shape)), *statistics]

    def _apply_batch_norm(self, x: Array, *tensors: Array | None, momentum: float, eps: float) -> Results:
        normalize = super()._apply_batch_norm
        return self._normalize_rows(x, lambda rows: normalize(rows, *tensors, momentum=momentum, eps=eps))

    def native_batch_norm_legit_no_training(self, x: Array, *arguments: Any, **keywords: Any) -> Results:
        normalize = super().native_batch_norm_legit_no_training
        return self._normalize_rows(x, lambda rows: normalize(rows, *arguments, **keywords))


def _convolve_depthwise(convolution: depthwise.DepthwiseConvolution, x: Array, filters: Array) -> Array:
    """For the filters' gradient, autodiff would keep a copy of the batch for each position of the kernel."""

    def differentiate(inputs: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
        x, filters = inputs

        def add_example(sums: list[Array], example: tuple[Array, Array]) -> tuple[list[Array], None]:
            image, image_gradient = (tensor[None].astype("float32") for tensor in example)
            taps = convolution.list_taps(image)
            return [total + tap[0] * image_gradient[0] for total, tap in zip(sums, taps, strict=True)], None

        sums, _ = lax.scan(add_example, [jnp.zeros(gradient.shape[1:])] * len(filters), (x, gradient))
        (x_gradient,) = jax.vjp(lambda x: convolution.convolve(x, filters), x)[1](gradient)
        return x_gradient, jnp.stack([total.reshape(-1, x.shape[-1]).sum(0) for total in sums])

    convolve = jax.custom_vjp(convolution.convolve)
    convolve.defvjp(lambda *inputs: (convolution.convolve(*inputs), inputs), differentiate)
    return convolve(x, filters)
