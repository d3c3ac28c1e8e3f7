"""Compositions of the operators that an inference runtime computes differently from PyTorch.

Each takes the operator and then its arguments. It may call the operator, and `NotImplemented` declines.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...job import BuildReport
from .context import Decompositions
from .window_operators import TorchPools


@dataclass(frozen=True)
class Composition:
    compose: Callable[..., Any]
    workaround: str = ""  # empty if the runtime or its converter would have raised an error


def create_decompositions(compositions: Mapping[Any, Composition], report: BuildReport) -> Decompositions:
    """`compositions` are by operator. One that does not decline adds its workaround to `report`."""
    return {
        operator: _create_decomposition(operator, composition, report)
        for operator, composition in compositions.items()
    }


def _create_decomposition(operator: Any, composition: Composition, report: BuildReport) -> Callable[..., Any]:
    is_active = False

    def decompose(*args: Any, **kwargs: Any) -> Any:
        nonlocal is_active
        if is_active:  # the composition's call of the operator stays in the graph
            return NotImplemented
        is_active = True
        try:
            result = composition.compose(operator, *args, **kwargs)
        finally:
            is_active = False
        if result is not NotImplemented and composition.workaround:
            report.workarounds.add(composition.workaround)
        return result

    return decompose


def compose_attention(
    attend: Any, query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, *args: Any, **kwargs: Any
) -> Any:
    """Return 0 for a query whose keys are all masked."""
    if attn_mask is None:
        return NotImplemented
    is_visible = attn_mask if attn_mask.dtype == torch.bool else attn_mask != -math.inf
    return torch.where(is_visible.any(-1, True), attend(query, key, value, attn_mask, *args, **kwargs), 0)


def compose_average_pool(
    operator: Any,
    x: Tensor,
    kernel_size: Any,
    stride: Any = (),
    padding: Any = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if not (divisor_override or (ceil_mode and count_include_pad)):
        return NotImplemented
    pool = getattr(TorchPools(), operator.overloadpacket.__name__)
    return pool(x, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override)


def compose_remainder(operator: Any, x: Any, other: Any) -> Any:
    """Unlike `x - floor(x / other) * other`, `fmod` is exact."""
    dtype = torch.result_type(x, other)
    if not dtype.is_floating_point:
        return NotImplemented
    remainder = (x if torch.is_tensor(x) else other.new_full((), x, dtype=dtype)).fmod(other)
    return torch.where(remainder * _get_sign(other) < 0, remainder + other, remainder)


def _get_sign(value: Any) -> Any:
    return value.sign() if torch.is_tensor(value) else 1 if value > 0 else -1


def compose_division(operator: Any, x: Tensor, other: Any, *, rounding_mode: str | None = "floor") -> Any:
    """Subtract the remainder before dividing, since a rounded quotient may reach the next integer."""
    if torch.result_type(x, other).is_floating_point:
        if rounding_mode != "floor":
            return NotImplemented
        quotient = x / other
        return torch.where(quotient.isfinite(), ((x - x % other) / other).round(), quotient)
    if rounding_mode is None or operator is torch.ops.aten.floor_divide.default:
        return NotImplemented
    return torch.floor_divide(x if rounding_mode == "floor" else x - x.fmod(other), other)


def compose_log_sigmoid(operator: Any, x: Tensor) -> Tensor:
    return -F.softplus(-x)


def compose_logaddexp(operator: Any, x: Tensor, other: Tensor) -> Tensor:
    difference = torch.where(x == other, 0, x - other)  # of equal infinities too
    return torch.maximum(x, other) + F.softplus(-difference.abs())


def compose_logcumsumexp(operator: Any, x: Tensor, dim: int) -> Tensor:
    """A parallel scan: each pass doubles the number of elements that a result covers."""
    length = x.shape[dim] if x.ndim else 1
    offset = 1
    while offset < length:
        sums = torch.logaddexp(x.narrow(dim, 0, length - offset), x.narrow(dim, offset, length - offset))
        x = torch.cat([x.narrow(dim, 0, offset), sums], dim)
        offset *= 2
    return x.clone()


def compose_log1p(operator: Any, x: Tensor) -> Tensor:
    """The factor corrects for the rounding of `1 + x`."""
    total = 1.0 + x
    corrected = torch.where(total == 1, x, total.log() * (x / (total - 1)))
    return torch.where(x < 1, corrected, total.log())


def compose_expm1(operator: Any, x: Tensor) -> Tensor:
    return (x / 2).tanh() * (x.exp() + 1)


def compose_atan2(atan2: Any, y: Tensor, x: Tensor) -> Tensor:
    """On the negative axis, the sign of a zero `y` selects pi or -pi."""
    angle = atan2(y, x)
    return torch.where(y == 0, angle.abs() * y.reciprocal().sign(), angle)


def compose_scatter_mean(
    scatter: Any,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Any:
    if reduce != "mean":
        return NotImplemented
    total = scatter(x, dim, index, source, "sum", include_self=include_self)
    count = scatter(torch.ones_like(x), dim, index, torch.ones_like(source), "sum", include_self=include_self)
    return total / count if x.is_floating_point() else total // count
