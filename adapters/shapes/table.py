"""Looks up what was built for a shape."""

from typing import TypeVar

from ..bounds import InvalidBatch
from .mix import Shape

Value = TypeVar("Value")


class UnknownShape(InvalidBatch):
    """No program was built for the shape of this batch."""


class ShapeTable(dict[Shape, Value]):
    def __missing__(self, shape: Shape) -> Value:
        raise UnknownShape(f"its tensors have the shapes {list(shape)}, for which no program was built")
