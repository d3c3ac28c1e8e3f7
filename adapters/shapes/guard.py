"""The conditions on the input shapes of a program that has dynamic shapes."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from .mix import Shape
from .table import UnknownShape


class ShapeGuard:
    """`conditions` are Python expressions in `shapes[tensor][dimension]`, `math` and `names`."""

    def __init__(self, conditions: Iterable[str], names: Mapping[str, Any] | None = None) -> None:
        self.conditions = list(dict.fromkeys(conditions))
        self.names = {"math": math, **(names or {})}
        self.accepted_shapes: set[Shape] = set()

    def validate_shape(self, shape: Shape) -> None:
        if shape in self.accepted_shapes:
            return
        for condition in self.conditions:
            if not eval(condition, self.names | {"shapes": shape}):
                raise UnknownShape(f"the program requires {condition}, and the shapes are {list(shape)}")
        self.accepted_shapes.add(shape)
