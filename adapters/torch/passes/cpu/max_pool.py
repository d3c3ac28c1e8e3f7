"""The gradient of a max-pool whose windows tile the image, as a pointwise operator.

Inductor 2.16 scatters it through int64 indices, one element at a time.
"""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch._inductor.inductor_prims import force_stride_order

from ..context import PassContext
from ..convolution import Sizes

MAX_WINDOW_SIZE = 16


def compose_max_pool_gradients(context: PassContext) -> None:
    context.decompositions[torch.ops.aten.max_pool2d_with_indices_backward.default] = _compute_input_grad


def _compute_input_grad(
    grad: Tensor, x: Tensor, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, *_: Any
) -> Any:
    height, width = kernel_size[0], kernel_size[-1]
    has_tiles = (not stride or (stride[0], stride[-1]) == (height, width)) and not any(padding)
    is_small = x.ndim == 4 and isinstance(x.numel(), int) and height * width <= MAX_WINDOW_SIZE
    if not (has_tiles and is_small and set(dilation) == {1}) or x.shape[2] % height or x.shape[3] % width:
        return NotImplemented
    if not x.is_contiguous(memory_format=torch.channels_last):
        return NotImplemented
    windows = x.permute(0, 2, 3, 1).unflatten(2, (-1, width)).unflatten(1, (-1, height))
    first, *others = (windows[:, :, i, :, j] for i, j in itertools.product(range(height), range(width)))
    maximum, position = first, torch.zeros_like(first)
    for index, value in enumerate(others, start=1):
        is_greater = (value > maximum) | value.isnan()  # as in ATen, the first of tied values is taken
        maximum, position = torch.where(is_greater, value, maximum), torch.where(is_greater, index, position)
    position, grad = (each[:, :, None, :, None] for each in (position, grad.permute(0, 2, 3, 1)))
    positions = torch.arange(height * width, dtype=x.dtype).view(height, 1, width, 1)
    # Stored, or its readers would divide their indices by the window's size, which prevents vector loads.
    window_grads = force_stride_order(torch.where(position == positions, grad, 0), windows.stride())
    return window_grads.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
