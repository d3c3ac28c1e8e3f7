"""Modes that run eager PyTorch at another precision than the CPU's float32."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map, tree_map_only

aten = torch.ops.aten
# By operator, the indices of the arguments that a GPU's tensor cores round.
FACTOR_INDICES = {
    **dict.fromkeys((aten.mm, aten.bmm, aten.convolution), (0, 1)),
    **dict.fromkeys((aten.addmm, aten.baddbmm), (1, 2)),
    aten.convolution_backward: (0, 1, 2),
}
NARROWING_CASTS = (torch.Tensor.float, torch.Tensor.bfloat16, torch.Tensor.half)
DROPPED_BIT_COUNT = 13  # TF32 has 10 of float32's 23 mantissa bits


class Float64Mode(TorchFunctionMode):
    """Keeps a model in float64 even if it calls `.float()` or has float32 constants."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(promote_to_float64, (args, kwargs or {}))
        if func is torch.Tensor.float:
            func = torch.Tensor.double
        return promote_to_float64(func(*args, **kwargs))


def promote_to_float64(value: Any) -> Any:
    if value is torch.float32:
        return torch.float64
    return value.double() if torch.is_tensor(value) and value.dtype == torch.float32 else value


class _Float64CastsMode(TorchFunctionMode):
    """Unlike `Float64Mode` it promotes no operand, since an optimizer updates its operands in place."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.dtype, _widen_dtype, (args, kwargs or {}))
        return (torch.Tensor.double if func in NARROWING_CASTS else func)(*args, **kwargs)


def _widen_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype.is_floating_point else dtype


@contextlib.contextmanager
def compute_in_float64() -> Iterator[None]:
    """Keep an update in float64: Muon casts to bfloat16, and Adafactor's epsilon is that of the dtype."""
    get_limits = torch.finfo

    def get_float32_limits(dtype: torch.dtype = torch.float32) -> torch.finfo:
        return get_limits(torch.float32 if dtype == torch.float64 else dtype)

    with _Float64CastsMode(), patch.object(torch, "finfo", get_float32_limits):
        yield


class Tf32Mode(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        factor_indices = FACTOR_INDICES.get(func.overloadpacket, ())
        args = [self.round_factor(arg) if index in factor_indices else arg for index, arg in enumerate(args)]
        return func(*args, **kwargs or {})

    def round_factor(self, factor: torch.Tensor) -> torch.Tensor:
        if factor.dtype != torch.float32:
            return factor
        unit = 2**DROPPED_BIT_COUNT
        rounded_bits = (factor.view(torch.int32) + unit // 2) & -unit
        return rounded_bits.view(torch.float32)
