"""BatchNorm composed from primitives, on any framework's tensors."""

import math

from ..backend import Tensor

# MegEngine 1.13, IREE 3.14 and torch_xla 2.9 lose digits in the statistics of a channel with many values.
# Gradients on `mnist` are then 1e-4 off at batch 16, and up to 3% at batch 256.
MAX_CHANNEL_VALUES = 512
WORKAROUND = "BatchNorm: the native operator loses precision over many values, so it is composed from means"


def count_channel_values(x: Tensor) -> int:
    """Return the number of values that each channel's statistics are computed from."""
    return math.prod(x.shape) // x.shape[1]


def compose_batch_norm(x: Tensor, *tensors: Tensor | None, momentum: float, eps: float) -> list[Tensor]:
    """Return the output, followed by the new running statistics if there are any."""
    weight, bias, running_mean, running_var = tensors
    mean = _compute_channel_means(x)
    centered = x - mean
    var = _compute_channel_means(centered * centered)
    output = normalize_centered(centered, var, weight, bias, eps)
    if running_mean is None or running_var is None:
        return [output]
    value_count = count_channel_values(x)
    bessel_correction = value_count / (value_count - 1)
    return [
        output,
        running_mean * (1 - momentum) + mean.reshape(-1) * momentum,
        running_var * (1 - momentum) + var.reshape(-1) * (momentum * bessel_correction),
    ]


def normalize_centered(
    centered: Tensor, var: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    scale = (var + eps) ** -0.5
    output = centered * (scale if weight is None else scale * weight.reshape(var.shape))
    return output if bias is None else output + bias.reshape(var.shape)


def _compute_channel_means(x: Tensor) -> Tensor:
    for axis in [*range(x.ndim - 1, 1, -1), 0]:
        x = x.mean(axis, keepdims=True)
    return x
