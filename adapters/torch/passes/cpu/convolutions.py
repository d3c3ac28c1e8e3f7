"""Takes each plain 2-D convolution, and its backward, by the algorithm that is fastest on this machine.

Besides oneDNN's direct one, those are Winograd's and matrix products over windows.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from ...kernels import winograd
from ...kernels.selection import get_hint, select_fastest
from ..context import PassContext
from ..convolution import Sizes, create_matmul_decompositions, has_patches, is_basic_convolution
from .layout import CHANNELS_LAST_OPERATORS

aten = torch.ops.aten
FORWARD, BACKWARD = aten.convolution.default, aten.convolution_backward.default
DIRECT = "direct"
# A smaller convolution does not repay the compilation of Winograd's transforms.
MIN_WINOGRAD_FLOPS = 5e7
MIN_WINOGRAD_CHANNELS = 24


def select_convolutions(context: PassContext, has_winograd: bool = False) -> None:
    as_matmul = create_matmul_decompositions(_compute_input_grad)
    by_winograd = {FORWARD: _convolve_by_winograd, BACKWARD: _compute_gradients_by_winograd}

    def decompose(operator: Any, *args: Any) -> Any:
        if operator is FORWARD:
            x, weight, _, stride, padding, *options = args
        else:
            _, x, weight, _, stride, padding, *options, _ = args
        if x.dtype != torch.float32 or not is_basic_convolution(weight, *options):
            return NotImplemented
        if not weight.is_contiguous():  # `channels_last` has converted it, after this function declined
            return NotImplemented
        candidates: dict[str, Callable[..., Any]] = {DIRECT: CHANNELS_LAST_OPERATORS[operator]}
        if _has_few_windows(x, weight, stride) or has_patches(weight, stride):
            candidates["as matrix products"] = as_matmul[operator]
        if has_winograd and _suits_winograd(x, weight, stride, padding):
            candidates["by Winograd's algorithm"] = by_winograd[operator]
        algorithm = select_fastest(str(operator), candidates, *args)
        if algorithm == DIRECT:
            return NotImplemented
        context.record_workaround(algorithm=algorithm)
        return candidates[algorithm](*args)

    for operator in (FORWARD, BACKWARD):
        context.decompositions[operator] = functools.partial(decompose, operator)


def select_convolutions_with_winograd(context: PassContext) -> None:
    select_convolutions(context, has_winograd=True)


def _has_few_windows(x: Tensor, weight: Tensor, stride: Sizes) -> bool:
    """oneDNN reorders the weights in each call, which may then take longer than the arithmetic."""
    return isinstance(x.numel(), int) and x.numel() // x.shape[1] <= len(weight) * stride[0] * stride[-1]


def _suits_winograd(x: Tensor, weight: Tensor, stride: Sizes, padding: Sizes) -> bool:
    flop_count = 2 * get_hint(x.numel()) // x.shape[1] * weight.numel()
    is_large = flop_count >= MIN_WINOGRAD_FLOPS and min(weight.shape[:2]) >= MIN_WINOGRAD_CHANNELS
    return is_large and {*stride, *padding} == {1} and winograd.supports_weight(weight)


def _convolve_by_winograd(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    output = _restore_layout(winograd.convolve_by_winograd(_view_as_pixels(x), weight), x)
    return output if bias is None else output + bias[:, None, None]


def _compute_gradients_by_winograd(grad: Tensor, x: Tensor, weight: Tensor, *options: Any) -> Any:
    input_grad, weight_grad = winograd.compute_winograd_gradients(
        _view_as_pixels(grad), _view_as_pixels(x), weight
    )
    _, _, needs_bias_grad = options[-1]
    return _restore_layout(input_grad, x), weight_grad, grad.sum((0, 2, 3)) if needs_bias_grad else None


def _view_as_pixels(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).contiguous()


def _restore_layout(pixels: Tensor, like: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2).contiguous(memory_format=suggest_memory_format(like))


def _compute_input_grad(
    grad: Tensor, weight: Tensor, input_shape: Sequence[int], stride: Sizes, padding: Sizes
) -> Tensor:
    """Compute each window's gradient, and add those that overlap. The weight is read in its own layout."""
    pixels = grad.permute(0, 2, 3, 1)
    windows = (pixels.flatten(0, 2) @ weight.flatten(1)).reshape(*pixels.shape[:3], *weight.shape[1:])
    for dim, step, margin in ((2, stride[-1], padding[-1]), (1, stride[0], padding[0])):
        size, span = input_shape[dim + 1], step * (windows.shape[dim] - 1) + 1
        parts = windows.unbind(-1)
        zeros = windows.new_zeros(*windows.shape[:dim], size + 2 * margin, *parts[0].shape[dim + 1 :])
        shifted = [
            zeros.slice_scatter(part, dim, start, start + span, step) for start, part in enumerate(parts)
        ]
        windows = sum(shifted[1:], shifted[0]).narrow(dim, margin, size)
    return windows.permute(0, 3, 1, 2).contiguous()
