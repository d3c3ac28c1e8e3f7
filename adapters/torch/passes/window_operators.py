"""Pools, convolutions and resampling for compilers that lack a backward: composed before autograd runs.

These passes take effect under the Python dispatcher, which `capture` enables.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._decomp import get_decompositions
from torch._dispatch.python import no_python_dispatcher

from ...arrays import Array
from ...operators.pools import Pools
from .context import PassContext
from .convolution import is_basic_convolution
from .patching import patch_python_kernels

aten = torch.ops.aten
AVERAGE_POOLS = ("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
DECOMPOSED_BY_PYTORCH = (
    "replication_pad1d",
    "replication_pad2d",
    "adaptive_max_pool2d",
    "upsample_bilinear2d",
)


class TorchPools(Pools):
    """The operator table's compositions, on torch's tensors."""

    xp = torch
    cat = staticmethod(torch.cat)
    detach = staticmethod(torch.detach)
    erf = staticmethod(torch.erf)
    flip = staticmethod(torch.flip)
    log_softmax = staticmethod(torch.log_softmax)
    permute = staticmethod(torch.permute)
    rand = staticmethod(torch.rand)
    relu = staticmethod(torch.relu)
    sigmoid = staticmethod(torch.sigmoid)
    softmax = staticmethod(torch.softmax)
    where = staticmethod(torch.where)
    _take_along = staticmethod(torch.gather)
    _convolve = Pools._convolve_as_matmul

    def __init__(self) -> None:
        """Take no job: the compositions in `Pools` do not read `self.job`."""

    def to_copy(self, x: Tensor, dtype: str | None = None) -> Tensor:
        return x

    def _create_constant(self, array: Array) -> Tensor:
        return torch.as_tensor(array.tolist())  # `torch.tensor` calls `detach_`, which an export rejects

    def _pad(self, x: Tensor, margins: Sequence[tuple[int, int]], value: float) -> Tensor:
        return torch.nn.functional.pad(x, [side for pair in reversed(margins) for side in pair], value=value)


def compose_window_operators(context: PassContext) -> None:
    pools = TorchPools()
    context.patch(torch.backends.mkldnn, "enabled", False)  # or an LSTM is traced as one oneDNN operator

    def compose_adaptive_avg_pool2d(x: Tensor, output_size: Sequence[int]) -> Any:
        # On channels-last input, PyTorch's kernel changes the strides of its result in place.
        is_contiguous_mean = x.is_contiguous() and all(side == 1 for side in output_size)
        return NotImplemented if is_contiguous_mean else pools.adaptive_avg_pool2d(x, output_size)

    compositions = {getattr(aten, name).default: getattr(pools, name.lstrip("_")) for name in AVERAGE_POOLS}
    compositions |= get_decompositions([getattr(aten, name).default for name in DECOMPOSED_BY_PYTORCH])
    compositions |= {
        aten.max_pool3d.default: lambda *args: pools.max_pool3d_with_indices(*args)[0],
        aten.adaptive_avg_pool2d.default: compose_adaptive_avg_pool2d,
        aten.upsample_nearest2d.vec: _upsample_nearest,
    }
    for operator, compose in compositions.items():
        _override_autograd_kernel(context, operator, compose)


def compose_general_convolutions(context: PassContext) -> None:
    """Compose the convolutions that `decompose_convolutions` declines."""
    pools = TorchPools()

    def compose(x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, *options: Any) -> Any:
        if is_basic_convolution(weight, *options):
            return NotImplemented
        return pools.convolution(x, weight, bias, stride, padding, *options)

    _override_autograd_kernel(context, aten.convolution.default, compose)


def _override_autograd_kernel(context: PassContext, operator: Any, compose: Callable[..., Any]) -> None:
    """Run `compose` in place of `operator`, unless it returns `NotImplemented`."""

    def run_kernel(*args: Any, **kwargs: Any) -> Any:
        result = compose(*args, **kwargs)
        if result is NotImplemented:
            with no_python_dispatcher():
                return operator(*args, **kwargs)
        context.record_workaround(operator=operator.overloadpacket)
        return result

    kernels = operator.py_kernels | {torch._C.DispatchKey.AutogradCPU: run_kernel}
    context.patches.enter_context(patch_python_kernels(operator, kernels))


def _upsample_nearest(x: Tensor, size: Sequence[int] | None, factors: Sequence[float] | None) -> Tensor:
    """Compute the indices here in float32, as PyTorch does: a compiler may round them differently."""
    for dim, output_length, factor in zip((2, 3), size or (0, 0), factors or (0, 0), strict=True):
        input_length = x.shape[dim]
        output_length = output_length or int(input_length * factor)
        step = np.float32(1 / factor) if factor else np.float32(input_length) / np.float32(output_length)
        indices = (np.arange(output_length, dtype=np.float32) * step).astype(int).clip(max=input_length - 1)
        x = x.index_select(dim, torch.tensor(indices.tolist()))
    return x
