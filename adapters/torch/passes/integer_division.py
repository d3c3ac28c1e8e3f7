"""Exact integer division, for compilers that divide integers in float32, which is exact only to 2**24."""

from typing import Any

import torch
from torch import Tensor

REFINEMENT_COUNT = 3  # each gives at least 21 more bits of the quotient


def divide_integers(x: Tensor, other: Any, *, rounding_mode: str | None = "floor") -> Any:
    """Compute `torch.div`. Return `NotImplemented`, as a decomposition does, if the result is a float."""
    dtype = torch.result_type(x, other)
    if rounding_mode is None or dtype.is_floating_point:
        return NotImplemented
    dividend = x.long()
    divisor = other.to(x.device, torch.int64) if torch.is_tensor(other) else dividend.new_full((), other)
    remainder = dividend % divisor if rounding_mode == "floor" else dividend.fmod(divisor)
    residual = dividend - remainder  # a multiple of the divisor
    quotient = torch.zeros_like(residual)
    for _ in range(REFINEMENT_COUNT):
        estimate = (residual.float() / divisor.float()).round().long()
        quotient = quotient + estimate
        residual = residual - estimate * divisor
    return quotient.to(dtype)
