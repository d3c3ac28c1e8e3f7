"""Replaces the operators that onnxscript 0.7 translates wrongly, or to ones that ONNX Runtime 1.32 lacks."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.onnx._internal.exporter import _decomp

from ..job import BuildReport
from ..torch.passes import compositions
from ..torch.passes.compositions import Composition, create_decompositions
from ..torch.passes.context import Decompositions
from ..torch.passes.patching import patch_attribute
from ..torch.passes.window_operators import TorchPools

aten = torch.ops.aten
# Read before an export, which overrides the kernels that these call.
_DEFAULT_DECOMPOSITIONS = torch.export.default_decompositions()
_decompose_attention = _DEFAULT_DECOMPOSITIONS[aten.scaled_dot_product_attention.default]
_decompose_cross_entropy = _DEFAULT_DECOMPOSITIONS[aten.cross_entropy_loss.default]


def _compose_attention(
    attend: Any, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """onnxscript takes only 4 dimensions."""
    arguments = (query, key, value, *args)
    if query.ndim == key.ndim == value.ndim == 4:
        return compositions.compose_attention(attend, *arguments, **kwargs)
    result = compositions.compose_attention(_decompose_attention, *arguments, **kwargs)
    return _decompose_attention(*arguments, **kwargs) if result is NotImplemented else result


def _compose_boolean_where(operator: Any, condition: Tensor, x: Tensor, other: Tensor) -> Any:
    return (condition & x) | (~condition & other) if x.dtype == other.dtype == torch.bool else NotImplemented


def _compose_boolean_fill(operator: Any, x: Tensor, mask: Tensor, value: Any) -> Any:
    if x.dtype != torch.bool:
        return NotImplemented
    return x | mask if value else x & ~mask


_ENTRIES: list[tuple[list[Any], Callable[..., Any], str]] = [
    (
        [aten.scaled_dot_product_attention.default],
        _compose_attention,
        "Attention: onnxscript 0.7 gives NaN or a mean for a fully masked query, so that is set to 0",
    ),
    (
        [aten.avg_pool2d.default, aten.avg_pool3d.default],
        compositions.compose_average_pool,
        "Average pool: onnxscript 0.7 ignores divisor_override, "
        "so with that or ceil_mode it is composed from slices",
    ),
    (
        [aten.cross_entropy_loss.default],
        lambda _, *args, **kwargs: _decompose_cross_entropy(*args, **kwargs),
        "Cross entropy: onnxscript 0.7 ignores label_smoothing, so it is composed from log_softmax",
    ),
    (
        [aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor],
        compositions.compose_remainder,
        "Remainder: onnxscript 0.7 takes it from a rounded quotient, so it is composed from fmod",
    ),
    (
        [aten.div.Tensor_mode, aten.div.Scalar_mode, aten.floor_divide.default],
        compositions.compose_division,
        "Floor division: onnxscript 0.7 rounds a float32 quotient, so the remainder is subtracted first",
    ),
    (
        [aten.log_sigmoid.default],
        compositions.compose_log_sigmoid,
        "logsigmoid: onnxscript 0.7's is -inf below -18, so it is composed from softplus",
    ),
    (
        [aten.logaddexp.default],
        compositions.compose_logaddexp,
        "logaddexp: onnxscript 0.7's overflows, so it is composed from softplus",
    ),
    (
        [aten.logcumsumexp.default],
        compositions.compose_logcumsumexp,
        "logcumsumexp: onnxscript 0.7's underflows, so it is composed from logaddexp",
    ),
    (
        [aten.log1p.default],
        compositions.compose_log1p,
        "log1p: onnxscript 0.7 computes log(1 + x), so that is corrected near 0",
    ),
    (
        [aten.expm1.default],
        compositions.compose_expm1,
        "expm1: onnxscript 0.7 computes exp(x) - 1, so it is composed from tanh",
    ),
    (
        [aten.atan2.default],
        compositions.compose_atan2,
        "atan2: onnxscript 0.7 returns -pi for pi, so the sign is corrected",
    ),
    (
        [aten.scatter_reduce.two],
        compositions.compose_scatter_mean,
        "scatter_reduce: onnxscript 0.7 takes the last value for a mean, so it is composed from sums",
    ),
    ([aten.adaptive_avg_pool3d.default], lambda _, *args: TorchPools().adaptive_avg_pool3d(*args), ""),
    ([aten.where.self], _compose_boolean_where, ""),
    ([aten.masked_fill.Scalar], _compose_boolean_fill, ""),
]
COMPOSITIONS = {
    operator: Composition(compose, workaround)
    for operators, compose, workaround in _ENTRIES
    for operator in operators
}


@contextlib.contextmanager
def patch_decompositions(report: BuildReport) -> Iterator[None]:
    """Extend the exporter's table. A separate pass would miss the operators that its decompositions call."""
    create_table = _decomp.create_onnx_friendly_decomposition_table

    def create_extended_table(registered_operators: Any) -> Decompositions:
        return create_table(registered_operators) | create_decompositions(COMPOSITIONS, report)

    with patch_attribute(_decomp, "create_onnx_friendly_decomposition_table", create_extended_table):
        yield
