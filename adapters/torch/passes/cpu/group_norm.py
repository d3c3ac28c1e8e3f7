"""GroupNorm of channels-last images, from sums for each channel.

PyTorch's decomposition views a group as one run of memory, so Inductor transposes the images around it.
"""

from typing import Any

import torch
from torch import Tensor
from torch._inductor.inductor_prims import force_stride_order

from ..context import PassContext

aten = torch.ops.aten


def compose_group_norms(context: PassContext) -> None:
    context.decompositions[aten.native_group_norm.default] = _normalize
    context.decompositions[aten.native_group_norm_backward.default] = _compute_gradients


def _is_supported(x: Tensor) -> bool:
    return x.dtype == torch.float32 and x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last)


def _sum_pixels(image: Tensor) -> Tensor:
    return image.sum(3).sum(2)


def _average_groups(sums: Tensor, group_count: int, pixel_count: int) -> Tensor:
    return sums.unflatten(1, (group_count, -1)).mean(2) / pixel_count


def _spread_groups(values: Tensor, channel_count: int) -> Tensor:
    return values.repeat_interleave(channel_count // values.shape[1], dim=1)


def _broadcast(values: Tensor) -> Tensor:
    """Store batch × channels values, or Inductor would compute them again for each pixel."""
    return force_stride_order(values, (values.shape[1], 1))[:, :, None, None]


def _normalize(
    x: Tensor,
    weight: Any,
    bias: Any,
    _: int,
    channel_count: int,
    pixel_count: int,
    group_count: int,
    eps: float,
) -> Any:
    if not _is_supported(x):
        return NotImplemented
    mean = _average_groups(_sum_pixels(x), group_count, pixel_count)
    centered = x - _broadcast(_spread_groups(mean, channel_count))
    variance = _average_groups(_sum_pixels(centered.square()), group_count, pixel_count)
    inverse_deviation = (variance + eps).rsqrt()
    scale = _spread_groups(inverse_deviation, channel_count)
    output = centered * _broadcast(scale if weight is None else scale * weight)
    return output if bias is None else output + bias[:, None, None], mean, inverse_deviation


def _compute_gradients(
    grad: Tensor, x: Tensor, mean: Tensor, inverse_deviation: Tensor, weight: Any, *options: Any
) -> Any:
    if not _is_supported(x):
        return NotImplemented
    _, channel_count, pixel_count, group_count, output_mask = options
    scale = _spread_groups(inverse_deviation, channel_count)
    centered = x - _broadcast(_spread_groups(mean, channel_count))
    bias_grads, weight_grads = _sum_pixels(grad), _sum_pixels(grad * centered) * scale
    gain = 1 if weight is None else weight
    offset, slope = (
        _spread_groups(_average_groups(sums * gain, group_count, pixel_count), channel_count) * scale
        for sums in (bias_grads, weight_grads)
    )
    input_grad = grad * _broadcast(scale * gain) - centered * _broadcast(slope * scale) - _broadcast(offset)
    gradients = input_grad, weight_grads.sum(0), bias_grads.sum(0)
    return tuple(value if is_used else None for value, is_used in zip(gradients, output_mask, strict=True))
