"""The values that eager PyTorch accepts in an integer operand, and the error for a batch that has others."""

from collections.abc import Iterable
from dataclasses import dataclass

from .arrays import Array
from .step.batch_signature import BatchSignature


class InvalidBatch(ValueError):
    """Eager PyTorch raises on this batch, or the backend would compute another result from it."""


@dataclass(frozen=True)
class IndexRange:
    size: int
    allows_negative: bool = False  # counted from the end, as in `x[index]`
    ignore_index: int | None = None

    def find_violation(self, indices: Array) -> str | None:
        lowest = -self.size if self.allows_negative else 0
        if not indices.size or (lowest <= int(indices.min()) and int(indices.max()) < self.size):
            return None
        indices = indices.astype("int64")
        invalid = indices[(indices < lowest) | (indices >= self.size)]
        if self.ignore_index is not None:
            invalid = invalid[invalid != self.ignore_index]
        return f"index {invalid[0]} is out of range [{lowest}, {self.size - 1}]" if invalid.size else None


class NonzeroDivisor:
    def find_violation(self, divisors: Array) -> str | None:
        return None if divisors.all() else "an integer divisor is 0"


Constraint = IndexRange | NonzeroDivisor


def describe_violation(
    violation: str, operator: str, signature: BatchSignature, columns: Iterable[int]
) -> str:
    """`columns` are the positions in the batch of the tensors that the operand is computed from."""
    names = [signature.get_column_name(column) for column in sorted(columns)]
    sources = " and ".join(names) or "a buffer or constant of the model"
    return f"{violation} in {operator}, computed from {sources}"
