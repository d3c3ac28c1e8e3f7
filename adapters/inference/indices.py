"""Validates a predictor's indices on the host, also at a shape that has no exported graph."""

import itertools
from collections.abc import Sequence

from ..arrays import Array
from ..bounds import IndexRange, InvalidBatch
from ..operators.graph_validator import GraphValidator
from ..shapes.mix import Shape, get_shape


def find_common_ranges(validator: GraphValidator) -> dict[int, list[IndexRange]] | None:
    """Return the ranges of each input that is an index, or None if one is computed or varies by shape."""
    ranges, *others = (each.find_index_ranges() for each in validator.validators.values())
    return ranges if all(other == ranges for other in others) else None


class IndexValidator:
    """For a backend with 64-bit integers, whose program may have dynamic shapes."""

    def __init__(self, validator: GraphValidator, input_paths: Sequence[str]) -> None:
        self.validator = validator
        self.input_paths = input_paths
        self.ranges = find_common_ranges(validator)
        self.has_indices = any(each.nodes for each in validator.validators.values())
        flat_shapes = (itertools.chain(*shape) for shape in validator.validators)
        self.max_sizes = list(map(max, zip(*flat_shapes, strict=True)))

    def validate(self, inputs: Sequence[Array]) -> None:
        """Raise `InvalidBatch`, which is `UnknownShape` if the indices cannot be validated at this shape."""
        shape = get_shape(inputs)
        if self.ranges is None or shape in self.validator.validators or self._may_exceed_table(shape):
            self.validator.validate(inputs)
            return
        for column, column_ranges in self.ranges.items():
            for index_range in column_ranges:
                if violation := index_range.find_violation(inputs[column]):
                    raise InvalidBatch(f"{violation} in {self.input_paths[column]}")

    def _may_exceed_table(self, shape: Shape) -> bool:
        """The positions in a longer sequence are indices too, and no graph has shown that they are valid."""
        sizes = zip(itertools.chain(*shape), self.max_sizes, strict=True)
        return self.has_indices and any(size > max_size for size, max_size in sizes)
