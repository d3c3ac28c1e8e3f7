"""Convolution and its backward as matrix products, for compilers that have far better code for those."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .context import Decompositions, PassContext

aten = torch.ops.aten
Sizes = Sequence[int]  # for height and width, or one value for both


def is_basic_convolution(
    weight: Tensor, dilation: Sizes, transposed: bool, output_padding: Sizes, groups: int
) -> bool:
    """Return whether the convolution is 2-D, and neither dilated, transposed nor grouped."""
    return weight.ndim == 4 and set(dilation) == {1} and not transposed and groups == 1


def has_patches(weight: Tensor, stride: Sizes) -> bool:
    """Return whether the windows tile the image, and are larger than a pixel."""
    return tuple(weight.shape[2:]) == (stride[0], stride[-1]) != (1, 1)


def decompose_convolutions(context: PassContext) -> None:
    context.decompositions.update(
        create_matmul_decompositions(_compute_input_grad, context.record_workaround)
    )


def create_matmul_decompositions(
    compute_input_grad: Callable[..., Tensor], record_use: Callable[[], None] = lambda: None
) -> Decompositions:
    """They take each basic convolution."""

    def decompose_forward(
        x: Tensor, weight: Tensor, bias: Tensor | None, stride: Sizes, padding: Sizes, *options: Any
    ) -> Any:
        if not is_basic_convolution(weight, *options):
            return NotImplemented
        record_use()
        output = _convolve(x, weight, stride, padding)
        return output if bias is None else output + bias[:, None, None]

    def decompose_backward(
        grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, stride: Sizes, padding: Sizes, *rest: Any
    ) -> Any:
        *options, (needs_input_grad, _, needs_bias_grad) = rest
        if not is_basic_convolution(weight, *options):
            return NotImplemented
        input_grad = compute_input_grad(grad, weight, x.shape, stride, padding) if needs_input_grad else None
        columns = _extract_windows(x, weight.shape[2:], stride, padding).flatten(0, 2)
        weight_grad = (grad.transpose(0, 1).flatten(1) @ columns).reshape(weight.shape)
        bias_grad = grad.sum((0, 2, 3)) if needs_bias_grad else None
        return input_grad, weight_grad, bias_grad

    return {
        aten.convolution.default: decompose_forward,
        aten.convolution_backward.default: decompose_backward,
    }


def _compute_input_grad(
    grad: Tensor, weight: Tensor, input_shape: Sequence[int], stride: Sizes, padding: Sizes
) -> Tensor:
    """Convolve the flipped kernel with `grad`, after inserting zeros at the positions that `stride` skips."""
    margins: list[int] = []
    for dim, step, pad in ((3, stride[-1], padding[-1]), (2, stride[0], padding[0])):
        if step > 1:
            grad = F.pad(grad.unsqueeze(dim + 1), [0, 0] * (3 - dim) + [0, step - 1])
            grad = grad.flatten(dim, dim + 1)
        before = weight.shape[dim] - 1 - pad
        after = input_shape[dim] + pad - grad.shape[dim]
        margins += [before, after]
    return _convolve(F.pad(grad, margins), weight.flip(2, 3).transpose(0, 1), stride=[1], padding=[0])


def _convolve(x: Tensor, weight: Tensor, stride: Sizes, padding: Sizes) -> Tensor:
    windows = _extract_windows(x, weight.shape[2:], stride, padding)
    product = windows.flatten(0, 2) @ weight.flatten(1).T
    return product.reshape(*windows.shape[:3], -1).permute(0, 3, 1, 2).contiguous()


def _extract_windows(x: Tensor, kernel_size: Sizes, stride: Sizes, padding: Sizes) -> Tensor:
    """Return the input under each position of the kernel: batch × height × width × (channels · kernel)."""
    kernel_height, kernel_width = kernel_size
    row_stride, column_stride = stride[0], stride[-1]
    if any(padding):
        x = F.pad(x, (padding[-1], padding[-1], padding[0], padding[0]))
    height = (x.shape[2] - kernel_height) // row_stride + 1
    width = (x.shape[3] - kernel_width) // column_stride + 1
    if (kernel_height, kernel_width) == (row_stride, column_stride):  # patches need only a reshape
        x = x[:, :, : height * kernel_height, : width * kernel_width]
        x = x.reshape(*x.shape[:2], height, kernel_height, width, kernel_width)
    else:
        row_span = (height - 1) * row_stride + 1
        column_span = (width - 1) * column_stride + 1
        x = torch.stack([x[:, :, i : i + row_span : row_stride] for i in range(kernel_height)], 3)
        x = torch.stack([x[..., j : j + column_span : column_stride] for j in range(kernel_width)], 5)
    return x.permute(0, 2, 4, 1, 3, 5).flatten(3)
