"""Many products with one weight, which a library may first copy into its blocked layout."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from .selection import select_fastest

Linear = Callable[[Tensor], Tensor]
TIMED_CALL_COUNT = 16  # for each copy


def _create_plain(weight: Tensor, bias: Tensor | None, row_count: int) -> Linear:
    return lambda x: F.linear(x, weight, bias)


def _pack_for_mkl(weight: Tensor, bias: Tensor | None, row_count: int) -> Linear:
    weight = weight.contiguous()
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, row_count)
    multiply = torch.ops.mkl._mkl_linear.default
    return lambda x: multiply(x, packed, weight, bias, row_count)


def _pack_for_onednn(weight: Tensor, bias: Tensor | None, row_count: int) -> Linear:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, row_count)
    multiply = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: multiply(x, packed, bias, "none", [], "")


LIBRARIES = {"plain": _create_plain, "onednn": _pack_for_onednn}
if torch.backends.mkl.is_available():
    LIBRARIES["mkl"] = _pack_for_mkl


def create_linear(library: str, weight: Tensor, bias: Tensor | None, row_count: int) -> Linear:
    return LIBRARIES[library](weight, bias, row_count)


def select_library(x: Tensor, weight: Tensor) -> str:
    def multiply_repeatedly(library: str, x: Tensor, weight: Tensor) -> None:
        linear = create_linear(library, weight, None, len(x))
        for _ in range(TIMED_CALL_COUNT):
            linear(x)

    candidates = {library: partial(multiply_repeatedly, library) for library in LIBRARIES}
    return select_fastest("packed_linear", candidates, x.contiguous(), weight)
