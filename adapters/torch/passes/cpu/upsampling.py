"""The gradient of upsampling without a scatter.

PyTorch 2.16 traces upsampling as indexing, whose gradient Inductor scatters one element at a time.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from ...kernels.selection import select_fastest
from ..context import PassContext
from ..patching import patch_python_kernels

aten = torch.ops.aten
BILINEAR_BACKWARD = aten.upsample_bilinear2d_backward.default


def keep_native_upsampling(context: PassContext) -> None:
    for packet in (aten.upsample_nearest2d, aten.upsample_bilinear2d):
        for operator in (packet.vec, packet.default):
            kernels = {
                key: kernel for key, kernel in operator.py_kernels.items() if key == torch.DispatchKey.Meta
            }
            context.patches.install(patch_python_kernels, operator, kernels)


def select_bilinear_gradients(context: PassContext) -> None:
    def decompose(grad: Tensor, output_size: Sequence[Any], input_size: Sequence[Any], *options: Any) -> Any:
        if grad.dtype != torch.float32 or not all(
            isinstance(size, int) for size in (*output_size, *input_size)
        ):
            return NotImplemented
        candidates = {"native": BILINEAR_BACKWARD, "matmul": _compute_input_grad}
        args: Any = grad, output_size, input_size, *options
        is_native = select_fastest(str(BILINEAR_BACKWARD), candidates, *args) == "native"
        return NotImplemented if is_native else _compute_input_grad(*args)

    context.decompositions[BILINEAR_BACKWARD] = decompose


def _compute_input_grad(
    grad: Tensor,
    output_size: Sequence[int],
    input_size: Sequence[int],
    aligns_corners: bool,
    row_scale: float | None = None,
    column_scale: float | None = None,
) -> Tensor:
    """Along each axis, interpolation is a product with the interpolated identity matrix."""
    row_matrix, column_matrix = (
        aten.upsample_linear1d(torch.eye(size, dtype=grad.dtype)[None], [new_size], aligns_corners, scale)
        for size, new_size, scale in zip(input_size[2:], output_size, (row_scale, column_scale), strict=True)
    )
    pixels = grad.permute(0, 2, 3, 1)
    rows = (row_matrix @ pixels.flatten(2)).unflatten(2, pixels.shape[2:])
    return (column_matrix @ rows).permute(0, 3, 1, 2).contiguous(memory_format=suggest_memory_format(grad))
