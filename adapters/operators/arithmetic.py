"""Elementwise entries."""

import math
from typing import Any

import numpy as np

from ..backend import Tensor
from .primitives import Primitives

Operand = Any  # a tensor or a Python number


class Arithmetic(Primitives):
    def to_copy(self, x: Tensor, dtype: str | None = None) -> Tensor:
        return x if dtype is None else x.astype(self._int64_dtype if dtype == "int64" else dtype)

    def _to_tensor(self, value: Operand, like: Tensor) -> Tensor:
        is_number = isinstance(value, int | float)
        return self._create_constant(np.array(value, like.dtype)) if is_number else value

    # Binary

    def add(self, x: Operand, other: Operand, alpha: float = 1) -> Tensor:
        return x + (other if alpha == 1 else self.mul(other, alpha))

    def sub(self, x: Operand, other: Operand, alpha: float = 1) -> Tensor:
        return x - (other if alpha == 1 else self.mul(other, alpha))

    def mul(self, x: Operand, other: Operand) -> Tensor:
        return x * other

    def div(self, x: Operand, other: Operand) -> Tensor:
        return x / other

    def floor_divide(self, x: Operand, other: Operand) -> Tensor:
        """In MegEngine and TensorFlow, `//` rounds a float quotient first: `1 // 0.1` is 10, and not 9."""
        x, other = (value if isinstance(value, int | float) else self.detach(value) for value in (x, other))
        quotient = x // other
        if quotient.dtype != "float32":
            return quotient
        remainder = x % other  # with the sign of either operand
        exact = (x - remainder) / other - (self.sign(remainder) * other < 0).astype("float32")
        rounded = self.floor(exact) + (exact - self.floor(exact) > 0.5).astype("float32")
        return self.where(self.abs(rounded) < math.inf, rounded, quotient)

    def remainder(self, x: Operand, other: Operand) -> Tensor:
        return x - self.mul(self.floor_divide(x, other), other)

    def pow(self, x: Operand, exponent: Operand) -> Tensor:
        return self.mul(x, x) if isinstance(exponent, int | float) and exponent == 2 else x**exponent

    def maximum(self, x: Tensor, other: Tensor) -> Tensor:
        return self.xp.maximum(x, other)

    def minimum(self, x: Tensor, other: Tensor) -> Tensor:
        return self.xp.minimum(x, other)

    def _share_tied_gradient(self, extremum: Tensor, x: Tensor, other: Tensor) -> Tensor:
        """Return the value of `extremum`, whose gradient is halved between equal operands, as in PyTorch."""
        return self.where(x == other, x / 2 + other / 2, extremum)

    def _clamp(self, x: Tensor, min: Operand = None, max: Operand = None) -> Tensor:
        if min is not None:
            x = self.where(x < min, self._to_tensor(min, x), x)
        return x if max is None else self.where(x > max, self._to_tensor(max, x), x)

    # Comparisons and logic

    def eq(self, x: Tensor, other: Operand) -> Tensor:
        return x == other

    def ne(self, x: Tensor, other: Operand) -> Tensor:
        return x != other

    def lt(self, x: Tensor, other: Operand) -> Tensor:
        return x < other

    def le(self, x: Tensor, other: Operand) -> Tensor:
        return x <= other

    def gt(self, x: Tensor, other: Operand) -> Tensor:
        return x > other

    def ge(self, x: Tensor, other: Operand) -> Tensor:
        return x >= other

    def logical_and(self, x: Tensor, other: Tensor) -> Tensor:
        return x & other

    def logical_or(self, x: Tensor, other: Tensor) -> Tensor:
        return x | other

    def logical_not(self, x: Tensor) -> Tensor:
        return ~x

    # Unary

    def neg(self, x: Tensor) -> Tensor:
        return -x

    def abs(self, x: Tensor) -> Tensor:
        # At zero, `abs` has a nonzero gradient in JAX and MegEngine, and a zero gradient in PyTorch.
        return self.mul(x, self.sign(x))

    def sign(self, x: Tensor) -> Tensor:
        return (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)

    def floor(self, x: Tensor) -> Tensor:
        return self.xp.floor(x)

    def reciprocal(self, x: Tensor) -> Tensor:
        return 1 / x

    def sqrt(self, x: Tensor) -> Tensor:
        return self.xp.sqrt(x)

    def rsqrt(self, x: Tensor) -> Tensor:
        return x**-0.5

    def exp(self, x: Tensor) -> Tensor:
        return self.xp.exp(x)

    def expm1(self, x: Tensor) -> Tensor:
        return self.xp.expm1(x)

    def log(self, x: Tensor) -> Tensor:
        return self.xp.log(x)

    def log1p(self, x: Tensor) -> Tensor:
        return self.xp.log1p(x)

    def sin(self, x: Tensor) -> Tensor:
        return self.xp.sin(x)

    def cos(self, x: Tensor) -> Tensor:
        return self.xp.cos(x)

    # Activations. PyTorch's decompositions of these have other gradients at a kink, or after an overflow.

    def tanh(self, x: Tensor) -> Tensor:
        return self.xp.tanh(x)

    def gelu(self, x: Tensor, approximate: str = "none") -> Tensor:
        if approximate == "tanh":
            return x * (1 + self.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))) / 2
        return x * (1 + self.erf(x * math.sqrt(0.5))) / 2

    def hardtanh(self, x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
        return self.where((x > min_val) & (x < max_val), x, self.detach(self._clamp(x, min_val, max_val)))

    def elu(self, x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
        return self.where(x > 0, x, self.expm1(self._clamp(x, max=0) * input_scale) * alpha) * scale

    def softplus(self, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
        smooth = self.log1p(self.exp(self._clamp(x * beta, max=threshold))) / beta
        return self.where(x * beta > threshold, x, smooth)
