"""The operator table in NumPy, which computes int64 in 64 bits."""

import math
from collections.abc import Sequence

import numpy as np

from ..arrays import Array
from ..job import Job
from .pools import Pools
from .table import OperatorTable


class HostOperators(OperatorTable):
    xp = np
    _int64_dtype = "int64"
    _convolve = Pools._convolve_as_matmul

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.generator = np.random.default_rng(job.config.seed)

    def _create_constant(self, array: Array) -> Array:
        return array

    def detach(self, x: Array) -> Array:
        return x

    def where(self, condition: Array, x: Array, other: Array) -> Array:
        return np.where(condition, x, other)

    def cat(self, tensors: Sequence[Array], dim: int = 0) -> Array:
        return np.concatenate(tensors, dim)

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def sigmoid(self, x: Array) -> Array:
        return 1 / (1 + np.exp(-x))

    def erf(self, x: Array) -> Array:
        return np.vectorize(math.erf, [x.dtype])(x)

    def softmax(self, x: Array, dim: int) -> Array:
        return np.exp(self.log_softmax(x, dim))

    def log_softmax(self, x: Array, dim: int) -> Array:
        return x - np.logaddexp.reduce(x, dim, keepdims=True)

    def rand(self, size: Sequence[int]) -> Array:
        return self.generator.random(size, np.float32)

    def _pad(self, x: Array, margins: Sequence[tuple[int, int]], value: float) -> Array:
        return np.pad(x, margins, constant_values=value)
