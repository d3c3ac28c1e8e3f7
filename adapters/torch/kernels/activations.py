"""Activations in terms of one exponential, which Inductor 2.16 can inline.

Otherwise each vector calls Sleef, and the loop saves its registers around the call.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor.config
from torch import Tensor
from torch._decomp import get_decompositions

from ..passes.context import Decompositions

aten = torch.ops.aten
# Abramowitz and Stegun's formula 7.1.26, which ATen's vectorized `erf` uses too.
ERF_SCALE = 0.3275911
ERF_COEFFICIENTS = (0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
# Near 0 the exponential form cancels, and the Taylor series is exact to float32.
TANH_SERIES_BOUND = 0.5
TANH_COEFFICIENTS = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075)


def get_inductor_options() -> dict[str, bool]:
    """Return the option for an exponential that is within 2 ULP, if this torch has it."""
    return {"cpp.vec_exp_u20": True} if hasattr(torch._inductor.config.cpp, "vec_exp_u20") else {}


def create_decompositions() -> Decompositions:
    functions: Decompositions = {
        aten.sigmoid.default: _compute_sigmoid,
        aten.tanh.default: _compute_tanh,
        aten.gelu.default: _compute_gelu,
        aten.gelu_backward.default: _compute_gelu_grad,
    }
    composed = get_decompositions([aten.silu, aten.silu_backward])
    return composed | {operator: _restrict_to_float32(each) for operator, each in functions.items()}


def _restrict_to_float32(function: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda x, *args, **kwargs: (
        function(x, *args, **kwargs) if x.dtype == torch.float32 else NotImplemented
    )


def _evaluate_polynomial(coefficients: Sequence[float], x: Tensor) -> Any:
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def _compute_sigmoid(x: Tensor) -> Tensor:
    return (1 + (-x).exp()).reciprocal()


def _compute_tanh(x: Tensor) -> Tensor:
    series = x * _evaluate_polynomial(TANH_COEFFICIENTS, x * x)
    return torch.where(x.abs() < TANH_SERIES_BOUND, series, 1 - 2 / ((2 * x).exp() + 1))


def _compute_normal_distribution(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cumulative probability and the density."""
    gaussian = (x * x * -0.5).exp()
    t = (1 + x.abs() * (ERF_SCALE / math.sqrt(2))).reciprocal()
    tail = gaussian * t * _evaluate_polynomial([value / 2 for value in ERF_COEFFICIENTS], t)
    return torch.where(x < 0, tail, 1 - tail), gaussian * (1 / math.sqrt(2 * math.pi))


def _compute_gelu(x: Tensor, approximate: str = "none") -> Tensor:
    if approximate != "none":
        return torch._decomp.decomposition_table[aten.gelu.default](x, approximate)
    return x * _compute_normal_distribution(x)[0]


def _compute_gelu_grad(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate != "none":
        return torch._decomp.decomposition_table[aten.gelu_backward.default](grad, x, approximate)
    probability, density = _compute_normal_distribution(x)
    return grad * (probability + x * density)
