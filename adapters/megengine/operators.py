"""The operator table in MegEngine."""

import functools
from collections.abc import Sequence

import megengine.functional as F
import numpy as np
from megengine import Tensor
from megengine.core._imperative_rt.core2 import apply
from megengine.core.ops.builtin import Elemwise

from ..arrays import Array
from ..operators import batch_norm
from ..operators.arithmetic import Operand
from ..operators.pools import Sizes
from ..operators.reductions import Dims
from ..operators.table import OperatorTable
from .samples import SAMPLES_WORKAROUND

MAX_POOL_WORKAROUND = (
    "Max-pool: MegEngine 1.13 gives the whole gradient to every tied maximum, "
    "so it is composed from argmax and indexing"
)
MAXIMUM_WORKAROUND = (
    "Maximum: MegEngine 1.13 gives the whole gradient to each of tied values, so it is shared out"
)
BFLOAT16_WORKAROUND = "bfloat16: MegEngine 1.13 has no kernels for it, so the optimizer computes in float32"
CONVOLUTION_WORKAROUND = (
    "Convolution: rewritten as a matrix product, for speed (MegEngine 1.13's native backward is slow)"
)


def _apply_elementwise(mode: Elemwise.Mode, *tensors: Tensor) -> Tensor:
    return apply(Elemwise(mode), *tensors)[0]


class Operators(OperatorTable):
    xp = F
    generator: np.random.Generator  # of the current step

    def _create_constant(self, array: Array) -> Tensor:
        return Tensor(array, is_const=True) if array.size == 1 else Tensor(array, no_cache=True)

    def detach(self, x: Tensor) -> Tensor:
        return x.detach()

    def where(self, condition: Tensor, x: Tensor, other: Tensor) -> Tensor:
        if x.dtype == bool:
            return condition & x | ~condition & other
        # `F.where` does not broadcast in its gradient.
        mask = condition.astype(x.dtype)
        switch = Elemwise.Mode.SWITCH_GT0
        return _apply_elementwise(switch, mask, x) + _apply_elementwise(switch, 1 - mask, other)

    def cat(self, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
        return F.concat(tensors, dim % tensors[0].ndim)

    def relu(self, x: Tensor) -> Tensor:
        return F.relu(x)

    def sigmoid(self, x: Tensor) -> Tensor:
        return F.sigmoid(x)

    def erf(self, x: Tensor) -> Tensor:
        return _apply_elementwise(Elemwise.Mode.ERF, x)

    def gelu(self, x: Tensor, approximate: str = "none") -> Tensor:
        return F.gelu(x) if approximate == "none" else super().gelu(x, approximate)

    def softmax(self, x: Tensor, dim: int) -> Tensor:
        return F.softmax(x, dim % x.ndim)

    def log_softmax(self, x: Tensor, dim: int) -> Tensor:
        return F.logsoftmax(x, dim % x.ndim)

    def mul(self, x: Operand, other: Operand) -> Tensor:
        tensor = x if isinstance(x, Tensor) else other
        if tensor.dtype != "int32":
            return x * other
        # On x86, MegEngine 1.13 multiplies int32 in float32, which is exact only to 2**24. `prod` is exact.
        factors = [self._to_tensor(x, tensor), self._to_tensor(other, tensor)]
        shape = np.broadcast_shapes(*(tuple(factor.shape) for factor in factors))
        return F.concat([F.broadcast_to(factor, (1, *shape)) for factor in factors]).prod(0)

    def pow(self, x: Operand, exponent: Operand) -> Tensor:
        if isinstance(exponent, int) and exponent > 0 and x.dtype == "int32":  # `**` gives float32
            return functools.reduce(self.mul, [x] * exponent)
        return super().pow(x, exponent)

    def argmax(self, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        if x.dtype == "int32" and dim is not None:  # `F.argmax` compares in float32
            x = (x == self.amax(x, dim, keepdim=True)).astype("float32")
        return super().argmax(x, dim, keepdim)

    def maximum(self, x: Tensor, other: Tensor) -> Tensor:
        return self._share_tied_gradient(F.maximum(x, other), x, other)

    def minimum(self, x: Tensor, other: Tensor) -> Tensor:
        return self._share_tied_gradient(F.minimum(x, other), x, other)

    def _share_tied_gradient(self, extremum: Tensor, x: Tensor, other: Tensor) -> Tensor:
        if x.dtype != "float32":
            return extremum
        self.job.workarounds.add(MAXIMUM_WORKAROUND)
        return super()._share_tied_gradient(extremum, x, other)

    def amax(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        if x.dtype != "float32":
            return super().amax(x, dim, keepdim)
        self.job.workarounds.add(MAXIMUM_WORKAROUND)
        tied = x == super().amax(x.detach(), dim, keepdim=True)
        count = self.sum(tied.astype(x.dtype), dim, keepdim=True)
        return self.sum(self.where(tied, x / count, self._to_tensor(0, x)), dim, keepdim)

    def rand(self, size: Sequence[int]) -> Tensor:
        self.job.workarounds.add(SAMPLES_WORKAROUND)
        return Tensor(self.generator.random(size, np.float32), no_cache=True)

    def _apply_dropout(self, x: Tensor, p: float) -> Tensor:
        threshold, scale = self._to_tensor(p, x), self._to_tensor(1 / (1 - p), x)
        return x * _apply_elementwise(Elemwise.Mode.COND_LEQ_MOV, threshold, self.rand(x.shape), scale)

    def _pad(self, x: Tensor, margins: Sequence[tuple[int, int]], value: float) -> Tensor:
        return F.pad(x, margins, constant_value=value)

    def _take_along(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        if index.shape[dim] == 1 and x.ndim > 1:
            # `indexing_one_hot` accepts only contiguous tensors, and `+ 0` makes a contiguous copy.
            return F.indexing_one_hot(x + 0, F.squeeze(index, dim) + 0, dim, keepdims=True)
        return super()._take_along(x, dim, index)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return F.linear(x, weight, bias)

    def _extract_windows(self, x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Tensor:
        if x.ndim != 4 or len(kernel) != 2:
            return super()._extract_windows(x, kernel, stride, dilation)
        return F.flatten(F.sliding_window(x, tuple(kernel), 0, tuple(stride), tuple(dilation)), 4)

    def _reduce_window_max(self, x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Tensor:
        self.job.workarounds.add(MAX_POOL_WORKAROUND)
        windows = self._extract_windows(x, kernel, stride, dilation)
        window_dim = x.ndim
        return F.indexing_one_hot(windows, F.argmax(windows.detach(), window_dim), window_dim)

    def _convolve(
        self,
        x: Tensor,
        weight: Tensor,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        groups: int,
    ) -> Tensor:
        self.job.workarounds.add(CONVOLUTION_WORKAROUND)
        return self._convolve_as_matmul(x, weight, stride, padding, dilation, groups)

    def layer_norm(
        self,
        x: Tensor,
        normalized_shape: Sequence[int],
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
    ) -> Tensor:
        if weight is None or bias is None:
            return super().layer_norm(x, normalized_shape, weight, bias, eps)
        return F.layer_norm(x, normalized_shape, True, weight, bias, eps)

    def _apply_batch_norm(
        self, x: Tensor, *tensors: Tensor | None, momentum: float, eps: float
    ) -> list[Tensor]:
        if workaround := self.get_batch_norm_workaround(x):
            self.job.workarounds.add(workaround)
            return super()._apply_batch_norm(x, *tensors, momentum=momentum, eps=eps)
        weight, bias, mean, var = tensors
        batch, channels, *_ = shape = x.shape
        results = F.batch_norm(
            x.reshape(batch, channels, -1, 1),
            mean,
            var,
            weight,
            bias,
            training=True,
            momentum=1 - momentum,  # MegEngine's is the weight of the old statistics, PyTorch's of the new
            eps=eps,
            inplace=False,  # in place, MegEngine 1.13 silently leaves one-dimensional statistics as they were
        )
        output, *statistics = [results] if mean is None else results
        return [output.reshape(shape), *(tensor.reshape(channels) for tensor in statistics)]

    def get_batch_norm_workaround(self, x: Tensor) -> str | None:
        """Return the reason to avoid MegEngine's native BatchNorm on `x`, if there is one."""
        loses_precision = batch_norm.count_channel_values(x) > batch_norm.MAX_CHANNEL_VALUES
        return batch_norm.WORKAROUND if loses_precision else None


class UpdateOperators(Operators):
    """The reference ignores an optimizer's casts too, as Muon's. It keeps those of a model."""

    def to_copy(self, x: Tensor, dtype: str | None = None) -> Tensor:
        if dtype == "bfloat16":
            self.job.workarounds.add(BFLOAT16_WORKAROUND)
            dtype = "float32"
        return super().to_copy(x, dtype)
