"""Runs any number of rows on a program with a fixed batch size, by splitting and padding them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..arrays import Array
from ..bounds import InvalidBatch
from ..shapes.mix import Shape, get_shape

Axes = list[int | None]  # the batch dimension of each tensor; None for a tensor that all rows share


@dataclass(frozen=True)
class RowLayout:
    """The batch dimensions of a model whose rows are independent."""

    input_axes: Axes
    output_axes: Axes  # a row may have several consecutive entries there, as in flattened logits

    def count_rows(self, shape: Shape) -> int:
        counts = [sizes[axis] for sizes, axis in zip(shape, self.input_axes, strict=True) if axis is not None]
        if len(set(counts)) > 1:
            raise InvalidBatch(f"the inputs differ in batch size: {counts}")
        return counts[0]

    def choose_chunk_size(self, shape: Shape, built_shapes: Sequence[Shape]) -> int:
        """Return the smallest built batch size that holds the rows of `shape`, or else the largest."""
        matches = [built for built in built_shapes if self._omit_rows(built) == self._omit_rows(shape)]
        sizes = sorted(map(self.count_rows, matches or built_shapes))
        return next((size for size in sizes if size >= self.count_rows(shape)), sizes[-1])

    def take_rows(self, inputs: Sequence[Array], indices: Sequence[int] | Array) -> list[Array]:
        """An index past the end selects the last row, which is valid input where zeros may not be."""
        pairs = zip(inputs, self.input_axes, strict=True)
        return [array if axis is None else _take_clipped(array, indices, axis) for array, axis in pairs]

    def split_inputs(self, inputs: Sequence[Array], chunk_size: int) -> list[list[Array]]:
        """No rows give one chunk too, whose outputs have the other dimensions of the result."""
        starts = range(0, self.count_rows(get_shape(inputs)) or 1, chunk_size)
        return [self.take_rows(inputs, np.arange(start, start + chunk_size)) for start in starts]

    def merge_outputs(
        self, chunks: Sequence[Sequence[Array]], chunk_size: int, row_count: int
    ) -> list[Array]:
        outputs = []
        for parts, axis in zip(zip(*chunks, strict=True), self.output_axes, strict=True):
            if axis is None:
                outputs.append(parts[0])
                continue
            length = parts[0].shape[axis] // chunk_size * row_count
            outputs.append(np.concatenate(parts, axis).take(np.arange(length), axis))
        return outputs

    def _omit_rows(self, shape: Shape) -> Shape:
        pairs = zip(shape, self.input_axes, strict=True)
        return tuple(sizes if axis is None else sizes[:axis] + sizes[axis + 1 :] for sizes, axis in pairs)


def _take_clipped(array: Array, indices: Sequence[int] | Array, axis: int) -> Array:
    if not array.shape[axis]:
        array = np.zeros((*array.shape[:axis], 1, *array.shape[axis + 1 :]), array.dtype)
    return array.take(indices, axis, mode="clip")
