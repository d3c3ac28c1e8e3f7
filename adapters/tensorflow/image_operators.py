"""The entries that have channels-last kernels in TensorFlow: convolutions, pools and BatchNorm."""

import math
from collections.abc import Callable

import tensorflow as tf

from ..job import Job
from ..operators import batch_norm, depthwise
from ..operators.pools import Sizes, expand_sizes
from ..operators.step import DifferentiableTable
from .layouts import get_channels_last_order, get_filter_order
from .tensor import Tensor

# The CPU kernel of TensorFlow 2.22 adds a channel's values in sequence. The variance of an image with a plain
# background is then 1e-5 off over 3,000 values, and 2e-4 over 50,000.
MAX_CHANNEL_VALUES = 2**12
CONVOLUTION_WORKAROUND = (
    "Convolution: TensorFlow 2.22 cannot run these groups or dilations here, "
    "so it is rewritten as a matrix product"
)
PATCH_WORKAROUND = "Convolution over patches: rewritten as a matrix product, for speed"
MAX_POOL_WORKAROUND = (
    "Max-pool: in three dimensions, TensorFlow 2.22 gives the whole gradient to every tied maximum, "
    "so it is composed from argmax and indexing"
)


class ImageOperators(DifferentiableTable):
    def __init__(self, job: Job, uses_xla: bool) -> None:
        super().__init__(job)
        self.uses_cpu_kernels = job.device == "cpu" and not uses_xla
        self.composes_depthwise = job.device == "cpu" and uses_xla  # XLA's grouped kernel is slow
        self.is_differentiating = False

    def _add_bias(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if bias is None:
            return x
        vector = bias.astype("float32")
        return _apply_channels_last(lambda data: tf.nn.bias_add(data, vector.data), x.astype("float32"))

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
        if transposed and x.ndim == 4 and groups == max(dilation) == 1:
            options = (expand_sizes(sizes, 2) for sizes in (stride, padding, output_padding))
            return self._add_bias(_convolve_transposed(x, weight, *options), bias)
        return super().convolution(
            x, weight, bias, stride, padding, dilation, transposed, output_padding, groups
        )

    def _convolve(
        self,
        x: Tensor,
        weight: Tensor,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        groups: int,
    ) -> Tensor:
        if x.ndim == 3:  # `tf.nn.conv1d` does the same, and has no explicit padding
            x, weight = self.xp.expand_dims(x, 2), self.xp.expand_dims(weight, 2)
            return self.xp.squeeze(
                self._convolve(x, weight, [1, *stride], [0, *padding], [1, *dilation], groups), 2
            )
        is_dilated = max(dilation) > 1
        has_patches = x.ndim == 4 and list(weight.shape[2:]) == stride and min(stride) > 1
        if self.job.device == "cpu" and has_patches and groups == 1 and not (is_dilated or any(padding)):
            self.job.workarounds.add(PATCH_WORKAROUND)
            return self._multiply_patches(x, weight)
        if self.composes_depthwise and depthwise.is_composable(x, weight, groups):
            self.job.workarounds.add(depthwise.WORKAROUND)
            convolution = depthwise.DepthwiseConvolution(self, weight.shape[2:], stride, padding, dilation)
            rows = depthwise.arrange_filters(weight)
            return _apply_channels_last(lambda data: convolution.convolve(Tensor(data), rows).arrange(), x)
        is_depthwise = x.ndim == 4 and groups == x.shape[1] > 1 and stride[0] == stride[1] and not is_dilated
        is_plain = is_depthwise or (groups == 1 and not is_dilated)
        # The CPU has no gradient of the others, nor a fused kernel. `conv3d` infers a wrong dilated shape.
        if (self.uses_cpu_kernels and not is_plain) or (is_dilated and x.ndim == 5):
            self.job.workarounds.add(CONVOLUTION_WORKAROUND)
            return self._convolve_as_matmul(x, weight, stride, padding, dilation, groups)
        filters = weight.arrange(get_filter_order(x.ndim))
        strides, dilations = [1, *stride, 1], [1, *dilation, 1]
        if x.ndim == 4 and not is_depthwise:
            margins = _list_margins(padding)
            return _apply_channels_last(
                lambda data: tf.nn.conv2d(data, filters, strides, margins, dilations=dilations), x
            )
        # `conv3d` has no explicit padding. With oneDNN, that of a depthwise convolution aborts Grappler.
        x = self._pad_if_needed(x, [(0, 0), (0, 0), *((pad, pad) for pad in padding)], 0)
        if is_depthwise:
            filters = tf.reshape(filters, [*weight.shape[2:], groups, -1])
        convolve = tf.nn.depthwise_conv2d if is_depthwise else tf.nn.conv3d
        return _apply_channels_last(lambda data: convolve(data, filters, strides, "VALID"), x)

    def _multiply_patches(self, x: Tensor, weight: Tensor) -> Tensor:
        """With oneDNN, which some processors have by default, that convolution can take 100 times as long."""
        filter_count, channel_count, height, width = weight.shape
        row_count, column_count = x.shape[2] // height, x.shape[3] // width
        if x.shape[2] % height or x.shape[3] % width:
            x = self.slice(self.slice(x, 2, 0, row_count * height), 3, 0, column_count * width)
        patches = x.reshape(-1, channel_count, row_count, height, column_count, width)
        rows = patches.transpose((0, 2, 4, 3, 5, 1)).reshape(-1, height * width * channel_count)
        product = rows @ weight.transpose(get_filter_order(4)).reshape(-1, filter_count)
        return product.reshape(-1, row_count, column_count, filter_count).transpose((0, 3, 1, 2))

    def _reduce_window_max(self, x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Tensor:
        if len(kernel) == 3 and self.is_differentiating and self.uses_cpu_kernels:
            self.job.workarounds.add(MAX_POOL_WORKAROUND)
        elif max(dilation) == 1:  # TensorFlow's pools have no dilation
            return _apply_pool(tf.nn.max_pool, x, kernel, stride)
        return super()._reduce_window_max(x, kernel, stride, dilation)

    def _reduce_window_sum(self, x: Tensor, kernel: Sizes, stride: Sizes) -> Tensor:
        return _apply_pool(tf.nn.avg_pool, x, kernel, stride) * math.prod(kernel)

    def _apply_batch_norm(
        self, x: Tensor, *tensors: Tensor | None, momentum: float, eps: float
    ) -> list[Tensor]:
        if workaround := self.get_batch_norm_workaround(x):
            self.job.workarounds.add(workaround)
            return super()._apply_batch_norm(x, *tensors, momentum=momentum, eps=eps)
        weight, bias, *running = tensors
        channel_count = x.shape[1]
        order = get_channels_last_order(x.ndim)
        data = x.arrange(order)
        output, *statistics = tf.raw_ops.FusedBatchNormV3(
            x=data if x.ndim == 4 else tf.reshape(data, [x.shape[0], -1, 1, channel_count]),
            scale=tf.ones(channel_count) if weight is None else weight.data,
            offset=tf.zeros(channel_count) if bias is None else bias.data,
            mean=tf.zeros(0),
            variance=tf.zeros(0),
            epsilon=eps,
        )[:3]
        # Like PyTorch, it normalizes by the biased variance, and returns the unbiased one.
        return [
            Tensor(output if x.ndim == 4 else tf.reshape(output, data.shape), order),
            *(
                old * (1 - momentum) + Tensor(new) * momentum
                for old, new in zip(running, statistics, strict=True)
                if old is not None
            ),
        ]

    def get_batch_norm_workaround(self, x: Tensor) -> str | None:
        """Return the reason to avoid TensorFlow's fused BatchNorm on `x`, if there is one."""
        loses_precision = self.uses_cpu_kernels and batch_norm.count_channel_values(x) > MAX_CHANNEL_VALUES
        return batch_norm.WORKAROUND if loses_precision else None


def _apply_channels_last(function: Callable[[tf.Tensor], tf.Tensor], x: Tensor) -> Tensor:
    order = get_channels_last_order(x.ndim)
    return Tensor(function(x.arrange(order)), order)


def _apply_pool(pool: Callable[..., tf.Tensor], x: Tensor, kernel: Sizes, stride: Sizes) -> Tensor:
    if x.ndim == len(kernel) + 1:
        output = _apply_pool(pool, x.reshape(1, *x.shape), kernel, stride)
        return output.reshape(output.shape[1:])
    data_format = "NHWC" if len(kernel) == 2 else "NDHWC"
    return _apply_channels_last(lambda data: pool(data, kernel, stride, "VALID", data_format), x)


def _list_margins(padding: Sizes) -> list[list[int]]:
    return [[pad, pad] for pad in (0, *padding, 0)]


def _convolve_transposed(
    x: Tensor, weight: Tensor, stride: Sizes, padding: Sizes, output_padding: Sizes
) -> Tensor:
    options = zip(x.shape[2:], weight.shape[2:], stride, padding, output_padding, strict=True)
    sizes = [(size - 1) * step + width - 2 * pad + extra for size, width, step, pad, extra in options]
    shape = [x.shape[0], *sizes, weight.shape[1]]
    filters = weight.arrange(get_filter_order(weight.ndim))
    return _apply_channels_last(
        lambda data: tf.nn.conv2d_transpose(data, filters, shape, stride, _list_margins(padding)), x
    )
