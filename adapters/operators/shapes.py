"""Entries that rearrange or select elements."""

import builtins
import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..backend import Tensor
from .arithmetic import Arithmetic

ALL = slice(None)


def _index_along(x: Tensor, dim: int, index: object) -> Tensor:
    return x[(ALL,) * (dim % x.ndim) + (index,)]


class Shapes(Arithmetic):
    def getitem(self, x: Sequence[Tensor], index: int) -> Tensor:
        return x[index]

    def clone(self, x: Tensor) -> Tensor:
        return x  # the graph changes no tensor in place, and each framework chooses the layouts

    def view(self, x: Tensor, size: Sequence[int]) -> Tensor:
        return x.reshape(size)

    def expand(self, x: Tensor, size: Sequence[int]) -> Tensor:
        return self.xp.broadcast_to(x, size)

    def permute(self, x: Tensor, dims: Sequence[int]) -> Tensor:
        return x.transpose([dim % x.ndim for dim in dims])

    def select(self, x: Tensor, dim: int, index: int) -> Tensor:
        return _index_along(x, dim, index)

    def slice(
        self, x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
    ) -> Tensor:
        return _index_along(x, dim, builtins.slice(*builtins.slice(start, end, step).indices(x.shape[dim])))

    def split_with_sizes(self, x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
        ends = itertools.accumulate(split_sizes, initial=0)
        return [self.slice(x, dim, start, end) for start, end in itertools.pairwise(ends)]

    def flip(self, x: Tensor, dims: Sequence[int]) -> Tensor:
        for dim in dims:
            x = _index_along(x, dim, builtins.slice(None, None, -1))
        return x

    def constant_pad_nd(self, x: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
        pairs = list(zip(pad[::2], pad[1::2], strict=True))  # ATen lists the last dimension first
        margins = [(0, 0)] * (x.ndim - len(pairs)) + pairs[::-1]
        for dim, (before, after) in enumerate(margins):
            if min(before, after) < 0:
                x = self.slice(x, dim, -min(before, 0), x.shape[dim] + min(after, 0))
        return self._pad(x, [(max(before, 0), max(after, 0)) for before, after in margins], value)

    def index(self, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
        return x[tuple(ALL if index is None else index for index in indices)]

    def _index_rows(self, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
        """Act as `index`, with a single vector of indices into the first dimension."""
        dims = [dim for dim, index in enumerate(indices) if index is not None]
        row_dims = [dim for dim in range(x.ndim) if dim not in dims]
        row_shape = [x.shape[dim] for dim in row_dims]
        flat: Tensor = 0
        for dim in dims:
            index = self.to_copy(indices[dim], "int64")
            flat = self.where(index < 0, index + x.shape[dim], index) + flat * x.shape[dim]
        rows = self.permute(x, dims + row_dims).reshape(-1, *row_shape)[flat.reshape(-1)]
        # As in NumPy, the indexed dimensions keep their position only if they are adjacent.
        position = dims[0] if dims[-1] - dims[0] < len(dims) else 0
        order = list(range(flat.ndim, flat.ndim + len(row_dims)))
        order[position:position] = range(flat.ndim)
        return self.permute(rows.reshape((*flat.shape, *row_shape)), order)

    def index_select(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        return _index_along(x, dim, index.reshape(-1))

    def _take_along(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        """Gather along `dim`. `index` has the shape of `x` in every other dimension."""
        outer = math.prod(x.shape[:dim])
        inner = math.prod(x.shape[dim + 1 :])
        offsets = np.add.outer(np.arange(outer) * x.shape[dim] * inner, np.arange(inner)).astype(np.int32)
        flat = self.mul(index.reshape(outer, -1, inner), inner) + self._create_constant(offsets[:, None])
        return x.reshape(-1)[flat.reshape(-1)].reshape(index.shape)

    def gather(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        for other in range(x.ndim):
            if other != dim % x.ndim and index.shape[other] < x.shape[other]:
                x = self.slice(x, other, 0, index.shape[other])
        return self._take_along(x, dim % x.ndim, index)

    # PyTorch's decompositions of these two compare where eager indexes, which would hide the index's bounds.

    def one_hot(self, x: Tensor, num_classes: int) -> Tensor:
        classes = self._create_constant(np.arange(num_classes, dtype=np.int32))
        return self.to_copy(x.reshape(*x.shape, 1) == classes, "int64")

    def scatter(
        self, x: Tensor, dim: int, index: Tensor, value: float | None = None, src: Tensor | None = None
    ) -> Tensor:
        """`index` has size 1 along `dim`, as for a one-hot target."""
        positions = np.arange(x.shape[dim], dtype=np.int32).reshape(-1, *[1] * (x.ndim - 1 - dim % x.ndim))
        return self.where(
            index == self._create_constant(positions), self._to_tensor(value, x) if src is None else src, x
        )

    def embedding(self, weight: Tensor, indices: Tensor, padding_idx: int = -1) -> Tensor:
        flat = indices.reshape(-1)
        rows = weight[flat]
        if padding_idx >= 0:
            rows = self.where((flat == padding_idx).reshape(-1, 1), self.detach(rows), rows)
        return rows.reshape(*indices.shape, weight.shape[1])
