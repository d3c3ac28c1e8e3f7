"""Decomposes the exported graph into operators that OpenVINO 2026.5 computes as PyTorch does.

PyTorch reduces it to the core ATen operators, except for `NATIVE_OPERATORS`. `COMPOSITIONS` replace the calls
whose results would otherwise differ.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decompositions as torch_decompositions
from torch.utils._python_dispatch import _disable_current_modes

from ..job import BuildReport
from ..torch.passes import compositions
from ..torch.passes.compositions import Composition
from ..torch.passes.context import Decompositions
from ..torch.passes.decompositions import PORTABLE_DECOMPOSITIONS

aten = torch.ops.aten
# The CPU plugin has a kernel for each, or fuses it into the preceding one.
NATIVE_OPERATORS = (
    aten.linear.default,
    aten.matmul.default,
    aten.scaled_dot_product_attention.default,
    aten.lstm.input,
    aten.gru.input,
    aten.layer_norm.default,
    aten.group_norm.default,
    aten.max_pool2d.default,
    aten.silu.default,
    aten.mish.default,
    aten.hardswish.default,
    aten.hardsigmoid.default,
    aten.prelu.default,
    aten.pixel_shuffle.default,
    aten.reflection_pad2d.default,
)
NARROW_INTEGER_DTYPES = (torch.uint8, torch.int8, torch.int16)


def create_decompositions(report: BuildReport) -> Decompositions:
    table = torch.export.default_decompositions().materialize()
    table = {operator: function for operator, function in table.items() if operator not in NATIVE_OPERATORS}
    return table | compositions.create_decompositions(COMPOSITIONS, report)


def _compose_extreme_with_index(operator: Any, x: Tensor, dim: int, keepdim: bool = False) -> Any:
    scores = x.int() if x.dtype == torch.bool else x
    index = scores.argmax(dim, True) if operator is aten.max.dim else scores.argmin(dim, True)
    extreme = x.gather(dim, index)
    return (extreme, index) if keepdim else (extreme.squeeze(dim), index.squeeze(dim))


def _compose_extreme(reduce: Any, x: Tensor, dim: Any = (), keepdim: bool = False) -> Any:
    if not (x.is_floating_point() and x.ndim):
        return NotImplemented
    identity = -math.inf if reduce is aten.amax.default else math.inf
    dims = list(dim or range(x.ndim))
    return torch.where((x != identity).sum(dims, keepdim) > 0, reduce(x, dims, keepdim), identity)


def _compose_interpolation(operator: Any, x: Tensor, size: Any, align_corners: bool, factors: Any) -> Any:
    sizes = size or [int(length * factor) for length, factor in zip(x.shape[2:], factors, strict=True)]
    if 1 not in sizes:
        return NotImplemented
    return torch_decompositions.upsample_bilinear2d(x, sizes, align_corners, *(factors or ()))


def _compose_antialiased_interpolation(
    resample: Any, x: Tensor, size: list[int], align_corners: bool, *scales: float | None
) -> Tensor:
    """Resampling is linear along each axis, so its result for the identity is its matrix."""
    for output_length, scale in zip(size, (*scales, None, None), strict=False):
        matrix_shape = [int(x.shape[-2]), int(output_length)]
        with _disable_current_modes():
            identity = torch.eye(matrix_shape[0])[None, None]
            matrix = resample(identity, matrix_shape, align_corners, None, scale)[0, 0].tolist()
        x = x.mT @ torch.as_tensor(matrix, dtype=x.dtype)
    return x


def _compose_log1p(operator: Any, x: Tensor) -> Tensor:
    """The `where` keeps `log(1 + exp(y))` from becoming SoftPlus, whose error for y < 0 is an ulp of y."""
    return compositions.compose_log1p(operator, torch.where(x == 0, 0, x))


def _compose_rounding(operator: Any, x: Tensor, *, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    return (x * scale).round() / scale if decimals >= 0 else (x / scale).round() * scale


def _compose_range(arange: Any, *bounds: Any, dtype: Any = None, **options: Any) -> Any:
    if dtype or not any(isinstance(bound, float) for bound in bounds):
        return NotImplemented
    return arange(*bounds, dtype=torch.get_default_dtype(), **options)


def _compose_clamp(clamp: Any, x: Tensor, min: Any = None, max: Any = None) -> Any:
    is_promoted = not x.is_floating_point() and (isinstance(min, float) or isinstance(max, float))
    return clamp(x.float(), min, max) if is_promoted else NotImplemented


def _compose_distances(operator: Any, x: Tensor, other: Tensor, p: float, compute_mode: Any) -> Tensor:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - other.unsqueeze(-3), p, -1)


def _compose_narrow_arithmetic(operator: Any, x: Any, other: Any, **options: Any) -> Any:
    dtype = torch.result_type(x, other)
    if dtype not in NARROW_INTEGER_DTYPES:
        return NotImplemented
    operands = (operand.int() if torch.is_tensor(operand) else operand for operand in (x, other))
    return operator(*operands, **options).to(dtype)


def _compose_gather(gather: Any, x: Tensor, dim: int, index: Tensor, **options: Any) -> Tensor:
    """The converter requires equal sizes in the other dimensions, and it would remove a slice here."""
    for axis in range(x.ndim):
        if axis != dim % x.ndim and index.shape[axis] != x.shape[axis]:
            x = x.index_select(axis, torch.arange(index.shape[axis]))
    return gather(x, dim, index)


def _compose_projected_lstm(operator: Any, x: Tensor, hidden: list[Tensor], *options: Any) -> Any:
    """The converter takes no `proj_size`."""
    has_projection = hidden[0].shape[-1] != hidden[1].shape[-1]
    return torch_decompositions.lstm_impl(x, hidden, *options) if has_projection else NotImplemented


_ENTRIES: list[tuple[list[Any], Callable[..., Any], str]] = [
    (
        [aten.scaled_dot_product_attention.default],
        compositions.compose_attention,
        "Attention: OpenVINO 2026.5 gives NaN for a fully masked query, so that is set to 0",
    ),
    (
        [aten.max.dim, aten.min.dim],
        _compose_extreme_with_index,
        "max and min: OpenVINO 2026.5 returns any index of tied values, so argmax finds the first",
    ),
    (
        [aten.amax.default, aten.amin.default],
        _compose_extreme,
        "amax and amin: OpenVINO 2026.5 makes an infinite result finite, so that is restored",
    ),
    (
        [aten.isnan.default, aten.isinf.default],
        lambda operator, x: PORTABLE_DECOMPOSITIONS[operator](x),
        "isnan and isinf: OpenVINO 2026.5's corrupt a fused kernel, so they become comparisons",
    ),
    (
        [aten.avg_pool2d.default, aten.avg_pool3d.default],
        compositions.compose_average_pool,
        "Average pool: OpenVINO 2026.5 miscounts padding under ceil_mode, "
        "so with that or divisor_override it is composed from slices",
    ),
    (
        [aten.upsample_bilinear2d.vec],
        _compose_interpolation,
        "Interpolation: to a size of 1, OpenVINO 2026.5 takes the first pixel, so it is composed",
    ),
    (
        [aten._upsample_bilinear2d_aa.default, aten._upsample_bicubic2d_aa.default],
        _compose_antialiased_interpolation,
        "Antialiasing: OpenVINO 2026.5 has other weights, so it is composed from matrix products",
    ),
    (
        [aten.log1p.default],
        _compose_log1p,
        "log1p: OpenVINO 2026.5 computes log(1 + x), so that is corrected near 0",
    ),
    (
        [aten.expm1.default],
        compositions.compose_expm1,
        "expm1: OpenVINO 2026.5 computes exp(x) - 1, so it is composed from tanh",
    ),
    (
        [aten.round.decimals],
        _compose_rounding,
        "round: OpenVINO 2026.5 ignores decimals, so the operand is scaled",
    ),
    (
        [aten.arange.start_step],
        _compose_range,
        "arange: OpenVINO 2026.5 infers an integer dtype from some float bounds, so the dtype is given",
    ),
    (
        [aten.clamp.default],
        _compose_clamp,
        "clamp: OpenVINO 2026.5 truncates the float bounds of integers, so those are converted first",
    ),
    (
        [aten._cdist_forward.default],
        _compose_distances,
        "cdist: OpenVINO 2026.5's is wrong for p=1, so it is composed from the differences",
    ),
    (
        [aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor],
        _compose_narrow_arithmetic,
        "8- and 16-bit integers: OpenVINO 2026.5 saturates where PyTorch wraps, so they are widened",
    ),
    ([aten.gather.default], _compose_gather, ""),
    ([aten.lstm.input], _compose_projected_lstm, ""),
]
COMPOSITIONS = {
    operator: Composition(compose, workaround)
    for operators, compose, workaround in _ENTRIES
    for operator in operators
}
