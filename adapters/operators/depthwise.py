"""A depthwise convolution as shifted multiply-adds, on any framework's channels-last tensors."""

import functools
import math
import operator
from dataclasses import dataclass

from ..backend import Tensor
from .pools import Pools, Sizes

WORKAROUND = "Depthwise convolution: composed from shifted multiply-adds, for speed"
MAX_TAP_COUNT = 49  # the program has operations for each position of the kernel


def is_composable(x: Tensor, weight: Tensor, groups: int) -> bool:
    """Return whether each channel of `x` has one filter of its own, and that is small."""
    return groups == x.shape[1] == weight.shape[0] > 1 and math.prod(weight.shape[2:]) <= MAX_TAP_COUNT


def arrange_filters(weight: Tensor) -> Tensor:
    """Return a row for each position of the kernel, in float32."""
    return weight.reshape(weight.shape[0], -1).T.astype("float32")


@dataclass(frozen=True)
class DepthwiseConvolution:
    table: Pools
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    def list_taps(self, x: Tensor) -> list[Tensor]:
        """Return, for each position of the kernel, the values of `x` that it multiplies."""
        x = self.table._pad_if_needed(x, [(0, 0), *((pad, pad) for pad in self.padding), (0, 0)], 0)
        taps = [x]
        for dim, (width, step, gap) in enumerate(
            zip(self.kernel, self.stride, self.dilation, strict=True), 1
        ):
            starts = range(0, width * gap, gap)
            span = x.shape[dim] - starts[-1]
            taps = [self.table.slice(tap, dim, start, start + span, step) for tap in taps for start in starts]
        return taps

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        """`filters` is the result of `arrange_filters`. The sum is in float32, as that of a kernel is."""
        products = (tap * filters[index] for index, tap in enumerate(self.list_taps(x.astype("float32"))))
        return functools.reduce(operator.add, products).astype(x.dtype)
