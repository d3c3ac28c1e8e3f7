"""Compositions of the entries whose StableHLO, or that of their gradient, IREE 3.14 does not get right."""

from collections.abc import Sequence

import numpy as np

from ..backend import Tensor
from .pools import Sizes
from .reductions import NORM_WORKAROUND, Dims, is_long_norm
from .table import OperatorTable

MAX_POOL_WORKAROUND = (
    "Max-pool: IREE 3.14 has its backward only for windows that tile, so it is composed from slices"
)
VOLUME_POOL_WORKAROUND = "3-D pools: IREE 3.14 fails to compile some, so they are composed from slices"
STRIDED_SLICE_WORKAROUND = (
    "Strided slices: IREE 3.14 can compute their gradient wrongly, so they are composed from reshapes"
)


class IreeCompositions(OperatorTable):
    """It precedes a framework's table in a list of base classes."""

    def index(self, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
        return self._index_rows(x, indices)  # IREE lowers the gradient only if the indices have one dimension

    def slice(
        self, x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
    ) -> Tensor:
        if step == 1 or not self.job.config.is_training:
            return super().slice(x, dim, start, end, step)
        dim %= x.ndim
        x = super().slice(x, dim, start, end)
        self.job.workarounds.add(STRIDED_SLICE_WORKAROUND)
        margins = [(0, -size % step if axis == dim else 0) for axis, size in enumerate(x.shape)]
        x = self._pad(x, margins, 0)
        return self.select(x.reshape(*x.shape[:dim], -1, step, *x.shape[dim + 1 :]), dim + 1, 0)

    def linalg_vector_norm(
        self, x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False
    ) -> Tensor:
        if is_long_norm(x, ord, dim, keepdim):
            self.job.workarounds.add(NORM_WORKAROUND)
            x = super().linalg_vector_norm(x.reshape(x.shape[0], -1), dim=1)
        return super().linalg_vector_norm(x, ord, dim, keepdim)

    def _take_along(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        if index.shape[dim] > 1 or x.dtype == np.bool_:
            return OperatorTable._take_along(self, x, dim, index)
        positions = np.arange(x.shape[dim], dtype=np.int32).reshape(-1, *[1] * (x.ndim - 1 - dim))
        selected = self.where(index == self._create_constant(positions), x, self._to_tensor(0, x))
        return self.sum(selected, dim, keepdim=True)

    def _reduce_window_max(self, x: Tensor, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Tensor:
        if len(kernel) == 3:
            self.job.workarounds.add(VOLUME_POOL_WORKAROUND)
            return OperatorTable._reduce_window_max(self, x, kernel, stride, dilation)
        spatial = x.shape[-len(kernel) :]
        is_tiled = kernel == stride and not any(
            size % width for size, width in zip(spatial, kernel, strict=True)
        )
        if is_tiled or not self.job.config.is_training:
            return super()._reduce_window_max(x, kernel, stride, dilation)
        self.job.workarounds.add(MAX_POOL_WORKAROUND)
        return OperatorTable._reduce_window_max(self, x, kernel, stride, dilation)

    def _reduce_window_sum(self, x: Tensor, kernel: Sizes, stride: Sizes) -> Tensor:
        if len(kernel) < 3:
            return super()._reduce_window_sum(x, kernel, stride)
        self.job.workarounds.add(VOLUME_POOL_WORKAROUND)
        return OperatorTable._reduce_window_sum(self, x, kernel, stride)
