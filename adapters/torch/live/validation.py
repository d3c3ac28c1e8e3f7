"""Decides whether a program computes eager's result for a batch: compiled code does not check indices."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np
from torch import Tensor

from ...arrays import Array
from ...bounds import InvalidBatch
from ...shapes.mix import Shape

UNSIGNED_TYPES = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64}  # by size in bytes

Limit = tuple[int, type, int]  # a tensor's index in a step, its dtype without a sign, and its exclusive limit


class BatchValidator(Protocol):
    counters: dict[str, Array]  # the integer buffers that it tracks

    def validate(self, batch: Sequence[Array]) -> None: ...

    def find_index_limits(self, batch: Sequence[Array]) -> Mapping[int, int] | None: ...


class StepValidator:
    def __init__(
        self, validator: BatchValidator, batch_size: int, read_array: Callable[[str], Array]
    ) -> None:
        """A micro-batch has `batch_size` tensors. `read_array` returns the present value of a buffer."""
        self.validator = validator
        self.batch_size = batch_size
        self.read_array = read_array
        self.limits: dict[Shape | None, list[Limit] | None] = {}

    def is_valid(self, tensors: Sequence[Tensor], shape: Shape | None) -> bool:
        """`shape` is that of `tensors`, or None if the program has only one."""
        limits = self.limits.get(shape)
        if limits is None:
            return self._validate_fully(tensors, shape)
        for index, dtype, limit in limits:  # without a sign, a negative index is large too
            indices = tensors[index].numpy(force=True).view(dtype)
            if indices.item(indices.argmax()) >= limit:
                return self._validate_fully(tensors, shape)
        return True

    def _validate_fully(self, tensors: Sequence[Tensor], shape: Shape | None) -> bool:
        validator = self.validator
        arrays = [tensor.numpy(force=True) for tensor in tensors]
        starts = range(0, len(arrays), self.batch_size)
        validator.counters = {name: self.read_array(name) for name in validator.counters}
        try:
            for start in starts:
                validator.validate(arrays[start : start + self.batch_size])
        except InvalidBatch:  # eager PyTorch then raises its error, or computes in 64 bits
            return False
        if shape not in self.limits:
            self.limits[shape] = self._find_limits(arrays, starts)
        return True

    def _find_limits(self, arrays: list[Array], starts: range) -> list[Limit] | None:
        limits: list[Limit] = []
        for start in starts:
            column_limits = self.validator.find_index_limits(arrays[start : start + self.batch_size])
            if column_limits is None:
                return None
            for column, limit in column_limits.items():
                array = arrays[start + column]
                if array.size:
                    limit = min(limit, np.iinfo(array.dtype).max + 1)
                    limits.append((start + column, UNSIGNED_TYPES[array.itemsize], limit))
        return limits
