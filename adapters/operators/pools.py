"""Entries that slide a window: pools and convolutions, in one to three dimensions."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..backend import Tensor
from .reductions import Reductions

Sizes = Sequence[int]


def expand_sizes(sizes: Sizes, dim_count: int) -> list[int]:
    """Return a size for each spatial dimension. ATen accepts one number for all of them."""
    return list(sizes) * (dim_count // len(sizes))


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def _compute_margins(
    shape: Sizes, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> list[tuple[int, int]]:
    """Return `padding` for every dimension, extended under `ceil_mode` to fit a partial last window."""
    margins = []
    spatial_shape = shape[-len(kernel) :]
    for size, width, step, pad, gap in zip(spatial_shape, kernel, stride, padding, dilation, strict=True):
        max_start = size + 2 * pad - gap * (width - 1) - 1
        last_start = _divide_rounding_up(max_start, step) * step
        overhang = last_start - max_start if ceil_mode and last_start < size + pad else 0
        margins.append((pad, pad + overhang))
    return [(0, 0)] * (len(shape) - len(kernel)) + margins


class Pools(Reductions):
    def _extract_windows(self, x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Tensor:
        """Return the values under each position of the kernel, in a new last dimension."""
        x = x.reshape(*x.shape, 1)
        for dim in range(-1, -len(kernel) - 1, -1):
            starts = range(0, kernel[dim] * dilation[dim], dilation[dim])
            span = x.shape[dim - 1] - starts[-1]
            x = self.cat([self.slice(x, dim - 1, start, start + span, stride[dim]) for start in starts], -1)
        return x

    def _reduce_window_max(self, x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Tensor:
        return self.max(self._extract_windows(x, kernel, stride, dilation), -1)[0]

    def _reduce_window_sum(self, x: Tensor, kernel: Sizes, stride: Sizes) -> Tensor:
        return self.sum(self._extract_windows(x, kernel, stride, [1] * len(kernel)), -1)

    def _apply_max_pool(
        self,
        dim_count: int,
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        dilation: Sizes = (1,),
        ceil_mode: bool = False,
    ) -> list[Tensor | None]:
        kernel, stride, padding, dilation = (
            expand_sizes(sizes, dim_count)
            for sizes in (kernel_size, stride or kernel_size, padding, dilation)
        )
        margins = _compute_margins(x.shape, kernel, stride, padding, dilation, ceil_mode)
        padded = self._pad_if_needed(x, margins, -math.inf)
        return [self._reduce_window_max(padded, kernel, stride, dilation), None]

    max_pool2d_with_indices = functools.partialmethod(_apply_max_pool, 2)
    max_pool3d_with_indices = functools.partialmethod(_apply_max_pool, 3)

    def _apply_avg_pool(
        self,
        dim_count: int,
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        kernel, stride, padding = (
            expand_sizes(sizes, dim_count) for sizes in (kernel_size, stride or kernel_size, padding)
        )
        margins = _compute_margins(x.shape, kernel, stride, padding, [1] * dim_count, ceil_mode)
        sums = self._reduce_window_sum(self._pad_if_needed(x, margins, 0), kernel, stride)
        counts = np.ones(())
        for dim in range(-dim_count, 0):
            starts = np.arange(sums.shape[dim]) * stride[dim] - padding[dim]
            counted_padding = padding[dim] if count_include_pad else 0
            ends = np.clip([starts, starts + kernel[dim]], -counted_padding, x.shape[dim] + counted_padding)
            counts = np.multiply.outer(counts, ends[1] - ends[0])
        if divisor_override or counts.min() == counts.max():
            return sums / float(divisor_override or counts.max())
        return sums / self._create_constant(counts.astype(np.float32))

    avg_pool2d = functools.partialmethod(_apply_avg_pool, 2)
    avg_pool3d = functools.partialmethod(_apply_avg_pool, 3)

    def adaptive_avg_pool2d(self, x: Tensor, output_size: Sizes) -> Tensor:
        for dim, count in enumerate(output_size, x.ndim - len(output_size)):
            size = x.shape[dim]
            if size % count:
                parts = (
                    self.slice(x, dim, index * size // count, _divide_rounding_up((index + 1) * size, count))
                    for index in range(count)
                )
                x = self.cat([self.mean(part, dim, keepdim=True) for part in parts], dim)
            elif size > count:
                x = self.mean(x.reshape(*x.shape[:dim], count, -1, *x.shape[dim + 1 :]), dim + 1)
        return x

    adaptive_avg_pool3d = adaptive_avg_pool2d

    def convolution(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        transposed: bool,
        output_padding: Sizes,
        groups: int,
    ) -> Tensor:
        dim_count = x.ndim - 2
        stride, padding, dilation = (expand_sizes(sizes, dim_count) for sizes in (stride, padding, dilation))
        if transposed:
            output_padding = expand_sizes(output_padding, dim_count)
            x = self._dilate_input(x, weight.shape[2:], stride, padding, dilation, output_padding)
            inputs, outputs, *kernel = weight.shape
            weight = self.permute(weight.reshape(groups, inputs // groups, outputs, -1), (0, 2, 1, 3))
            weight = self.flip(weight, [-1]).reshape(groups * outputs, inputs // groups, *kernel)
            stride, padding = [1] * dim_count, [0] * dim_count
        return self._add_bias(self._convolve(x, weight, stride, padding, dilation, groups), bias)

    def _add_bias(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Add `bias` along axis 1. In float32, so that its gradient is summed in float32 too."""
        return x if bias is None else x + self.to_copy(bias, "float32").reshape(1, -1, *[1] * (x.ndim - 2))

    def _dilate_input(
        self, x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, output_padding: Sizes
    ) -> Tensor:
        """Insert zeros into `x`, so that a convolution with the flipped kernel equals the transposed one."""
        pad: list[int] = []
        for index, step in enumerate(stride):
            shape = tuple(x.shape)
            dim = index + 2
            if step > 1:
                gaps = [(0, 0), (0, step - 1), (0, 0)]
                x = self._pad(x.reshape(math.prod(shape[: dim + 1]), 1, -1), gaps, 0)
                x = x.reshape(*shape[:dim], -1, *shape[dim + 1 :])
            before = dilation[index] * (kernel[index] - 1) - padding[index]
            pad[:0] = [before, before + output_padding[index] - (step - 1)]
        return self.constant_pad_nd(x, pad)

    def _pad_if_needed(self, x: Tensor, margins: list[tuple[int, int]], value: float) -> Tensor:
        return self._pad(x, margins, value) if any(map(any, margins)) else x

    def _convolve_as_matmul(
        self,
        x: Tensor,
        weight: Tensor,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        groups: int,
    ) -> Tensor:
        filters, _, *kernel = weight.shape
        x = self._pad_if_needed(x, [(0, 0), (0, 0), *((pad, pad) for pad in padding)], 0)
        windows = self._extract_windows(x, kernel, stride, dilation)
        batch, channels, *positions, size = windows.shape
        rows = self.permute(windows.reshape(batch, groups, channels // groups, -1, size), (1, 0, 3, 2, 4))
        group_shape = [groups] if groups > 1 else []
        rows = rows.reshape(*group_shape, batch * math.prod(positions), -1)
        columns = weight.reshape(*group_shape, filters // groups, -1)
        product = rows @ self.xp.swapaxes(columns, rows.ndim - 1, rows.ndim - 2)
        product = self.permute(product.reshape(groups, batch, -1, filters // groups), (1, 0, 3, 2))
        return product.reshape(batch, filters, *positions)
