"""ATen's random operators in terms of one source of uniform samples."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...job import BuildReport
from .context import Decompositions

aten = torch.ops.aten
UniformSampler = Callable[[Sequence[int]], Tensor]

WORKAROUND = (
    "Random layers: a compiled step has no generator here, so they sample from a hash of a key in the state"
)
UINT32_MASK = 2**32 - 1


def create_random_decompositions(sample_uniform: UniformSampler) -> Decompositions:
    def sample_normal(shape: Sequence[int]) -> Tensor:
        # Box-Muller. No factor under the root is negative: MegEngine 1.13 takes the root of each.
        radius = (2 * (1 - sample_uniform(shape)).reciprocal().log()).sqrt()
        return radius * (2 * math.pi * sample_uniform(shape)).cos()

    def dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
        mask = sample_uniform(x.shape) >= p
        scale = 1 / (1 - p) if p < 1 else 0
        return x * mask.to(x.dtype) * scale, mask

    def bernoulli(x: Tensor, p: Any = None, **_: Any) -> Tensor:
        return (sample_uniform(x.shape) < (x if p is None else p)).to(x.dtype)

    def uniform(x: Tensor, low: float = 0, high: float = 1, **_: Any) -> Tensor:
        return (low + (high - low) * sample_uniform(x.shape)).to(x.dtype)

    def normal(x: Tensor, mean: float = 0, std: float = 1, **_: Any) -> Tensor:
        return (mean + std * sample_normal(x.shape)).to(x.dtype)

    return {
        aten.native_dropout.default: dropout,
        **dict.fromkeys((aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor), bernoulli),
        aten.uniform.default: uniform,
        aten.normal_functional.default: normal,
        aten.rand.default: lambda size, dtype=None, **_: sample_uniform(size).to(dtype or torch.float32),
        aten.randn.default: lambda size, dtype=None, **_: sample_normal(size).to(dtype or torch.float32),
        aten.rand_like.default: lambda x, dtype=None, **_: sample_uniform(x.shape).to(dtype or x.dtype),
        aten.randn_like.default: lambda x, dtype=None, **_: sample_normal(x.shape).to(dtype or x.dtype),
    }


class HashedUniform:
    """Uniform samples from the step's key, the number of the call, and each element's index."""

    key: Tensor

    def __init__(self, report: BuildReport) -> None:
        self.report = report
        self.call_count = 0

    def __call__(self, shape: Sequence[int]) -> Tensor:
        self.report.workarounds.add(WORKAROUND)
        self.call_count += 1
        salt = _hash_uint32(_hash_uint32(self.key.long()) + self.call_count)
        bits = _hash_uint32(torch.arange(math.prod(shape), device=self.key.device) ^ salt)
        return ((bits >> 8).float() / 2**24).reshape(shape)


def _hash_uint32(value: Tensor) -> Tensor:
    """`value` holds its 32 bits in int64, so that no product overflows."""
    for _ in range(2):
        value = ((value >> 16) ^ value) * 0x45D9F3B & UINT32_MASK
    return (value >> 16) ^ value
