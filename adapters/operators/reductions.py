"""Entries that reduce over dimensions. No dimension, or an empty list of them, means all."""

import math
from collections.abc import Sequence

from ..backend import Tensor
from .shapes import Shapes

Dims = Sequence[int] | int | None

# IREE 3.14 adds float32 values in sequence. Over 2 million squares, as in clipping, the norm is 0.02% off.
MAX_NORM_VALUES = 2**14
NORM_WORKAROUND = "Norms: IREE 3.14 loses precision in a long sum, so that of a large tensor is taken by rows"


def is_long_norm(x: Tensor, ord: float, dim: Dims, keepdim: bool) -> bool:
    return (
        ord == 2 and not (dim or dim == 0 or keepdim) and x.ndim > 1 and math.prod(x.shape) > MAX_NORM_VALUES
    )


def _normalize_axes(x: Tensor, dim: Dims) -> tuple[int, ...]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(sorted(axis % x.ndim for axis in dims)) if x.ndim else ()


def _reverse_order(x: Tensor) -> Tensor:
    """Negation would wrap around for an unsigned integer."""
    if x.dtype == "uint8":
        return (255 - x.astype("int32")).astype("uint8")
    return ~x if x.dtype == "bool" else -x


class Reductions(Shapes):
    def _reduce(self, name: str, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
        return getattr(x, name)(_normalize_axes(x, dim), keepdims=keepdim) if x.ndim else x

    def sum(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("sum", x, dim, keepdim)

    def mean(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("mean", x, dim, keepdim)

    def var(
        self, x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
    ) -> Tensor:
        centered = x - self.mean(x, dim, keepdim=True)
        count = math.prod(x.shape[axis] for axis in _normalize_axes(x, dim))
        degrees_of_freedom = count - (1 if correction is None else correction)
        return self.sum(centered * centered, dim, keepdim) / degrees_of_freedom

    def amax(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self._reduce("max", x, dim, keepdim)

    def amin(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return _reverse_order(self.amax(_reverse_order(x), dim, keepdim))

    def any(self, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return self.sum(x.astype("bool").astype("int32"), dim, keepdim) > 0

    def argmax(self, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        if dim is None:
            return self.argmax(x.reshape(-1), 0).reshape([1] * x.ndim if keepdim else [])
        return self.xp.argmax(self.detach(x), dim % x.ndim, keepdims=keepdim)

    def max(self, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
        """The gradient goes to the first of tied maxima."""
        index = self.argmax(x, dim, keepdim=True)
        results = [self.gather(x, dim, index), index]
        return results if keepdim else [self.xp.squeeze(tensor, dim % x.ndim) for tensor in results]

    def min(self, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
        values, index = self.max(_reverse_order(x), dim, keepdim)
        return [_reverse_order(values), index]

    def cumsum(self, x: Tensor, dim: int) -> Tensor:
        return self.xp.cumsum(x, dim % x.ndim)

    def linalg_vector_norm(
        self, x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False
    ) -> Tensor:
        if math.isinf(ord):
            return (self.amax if ord > 0 else self.amin)(self.abs(x), dim, keepdim)
        if ord in (0, 1):
            return self.sum(self.abs(x) if ord else (x != 0).astype(x.dtype), dim, keepdim)
        total = self.sum(x * x if ord == 2 else self.abs(x) ** ord, dim, keepdim)
        is_zero = total == 0  # where the root has no gradient, and PyTorch returns zero
        return self.where(is_zero, total, (total + is_zero.astype(x.dtype)) ** (1 / ord))
