"""Dropout masks from a 32-bit hash of each element's index, with two keys from PyTorch's generator.

Inductor 2.16 runs ten rounds of Philox for each element, which takes longer than a linear layer.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._inductor.inductor_prims import force_stride_order

from ..context import PassContext
from ..random_samples import create_random_decompositions

MULTIPLIERS = (0x45D9F3B, 0x7FEB352D, 0x31848BAB)  # odd, so each round is a permutation
MANTISSA_BITS = 24


def hash_dropout_masks(context: PassContext) -> None:
    def sample_and_record(shape: Sequence[int]) -> Tensor:
        context.record_workaround()
        return sample_uniform(shape)

    operator = torch.ops.aten.native_dropout.default
    context.decompositions[operator] = create_random_decompositions(sample_and_record)[operator]


def sample_uniform(shape: Sequence[int]) -> Tensor:
    """Products wrap around, so their high bits are the best mixed."""
    # Unless they are stored, Inductor generates the keys again in the innermost loop.
    first_key, second_key = force_stride_order(torch.randint(2**31, (2,), dtype=torch.int32), (1,))
    bits = (torch.arange(math.prod(shape), dtype=torch.int32) ^ first_key) * MULTIPLIERS[0]
    bits = (bits ^ _shift_right(bits, 16) ^ second_key) * MULTIPLIERS[1]
    bits = (bits ^ _shift_right(bits, 15)) * MULTIPLIERS[2]
    return (_shift_right(bits, 32 - MANTISSA_BITS).float() * 2.0**-MANTISSA_BITS).reshape(shape)


def _shift_right(bits: Tensor, count: int) -> Tensor:
    """Shift in zeros, where `>>` repeats the sign."""
    return (bits >> count) & (2 ** (32 - count) - 1)
