"""torch_xla 2.9 divides integers in float32, so its kernels for rounded division are replaced."""

import warnings

import torch
from torch import Tensor

from ...torch.passes.context import PassContext
from ...torch.passes.integer_division import divide_integers

aten = torch.ops.aten


def register_exact_division(context: PassContext) -> None:
    def divide(x: Tensor, other: Tensor, *, rounding_mode: str | None = "floor") -> Tensor:
        quotient = divide_integers(x, other, rounding_mode=rounding_mode)
        if quotient is not NotImplemented:
            context.record_workaround()
            return quotient
        return getattr(torch, rounding_mode)(x / other) if rounding_mode else x / other

    library = torch.library.Library("aten", "IMPL")
    context.patches.callback(library._destroy)  # which restores the overridden kernels
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        # An overload object must exist, whereas `impl` accepts any name.
        for overload in (aten.div.Tensor_mode, aten.floor_divide.default):
            library.impl(overload, divide, "XLA", allow_override=True)  # another backend's may be there
