"""The primitives that each framework's table implements. The other entries are composed from these."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ..arrays import Array
from ..backend import Tensor
from ..job import Job


class Primitives(ABC):
    xp: Any  # the framework's module of functions that have NumPy's names
    _int64_dtype = "int32"  # replaces int64: neither JAX nor MegEngine computes in 64 bits

    def __init__(self, job: Job) -> None:
        self.job = job

    @abstractmethod
    def _create_constant(self, array: Array) -> Tensor: ...

    @abstractmethod
    def detach(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def where(self, condition: Tensor, x: Tensor, other: Tensor) -> Tensor: ...

    @abstractmethod
    def cat(self, tensors: Sequence[Tensor], dim: int = 0) -> Tensor: ...

    @abstractmethod
    def relu(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def sigmoid(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def erf(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def softmax(self, x: Tensor, dim: int) -> Tensor: ...

    @abstractmethod
    def log_softmax(self, x: Tensor, dim: int) -> Tensor: ...

    @abstractmethod
    def rand(self, size: Sequence[int]) -> Tensor: ...

    @abstractmethod
    def _pad(self, x: Tensor, margins: Sequence[tuple[int, int]], value: float) -> Tensor:
        """Pad `x`. `margins` has a pair for every dimension, and none is negative."""

    @abstractmethod
    def _convolve(
        self,
        x: Tensor,
        weight: Tensor,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        groups: int,
    ) -> Tensor:
        """Convolve `x`. `stride`, `padding` and `dilation` have a value for every spatial dimension."""
