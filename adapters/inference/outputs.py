"""Rebuilds the structure of the model's output from built-in types."""

from __future__ import annotations

import ast
import collections
import operator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from ..step.batch_tree import TreeBuilder


class Record(dict[Any, Any]):
    """Replaces a mapping whose items are attributes too, such as a `ModelOutput` of transformers."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


CONSTRUCTORS: dict[str, Any] = {
    "dict": dict,
    "record": Record,
    "object": lambda items: SimpleNamespace(**items),
    "list": lambda items: list(items.values()),
    "tuple": lambda items: tuple(items.values()),
    "omitted": lambda _: None,  # a program returns only tensors
}


@dataclass(frozen=True)
class OutputNode:
    kind: str  # tensor, namedtuple, or a key of `CONSTRUCTORS`
    column: int = 0  # a tensor's index in the program's outputs
    children: dict[str, OutputNode] = field(default_factory=dict)  # by the `repr` of the key, index or name


def create_output_builder(node: OutputNode) -> TreeBuilder:
    if node.kind == "tensor":
        return operator.itemgetter(node.column)
    builders = {ast.literal_eval(key): create_output_builder(child) for key, child in node.children.items()}
    if node.kind == "namedtuple":
        output_type: Any = collections.namedtuple("Output", list(builders), rename=True)  # type: ignore[misc]
        return lambda tensors: output_type._make(build(tensors) for build in builders.values())
    construct = CONSTRUCTORS[node.kind]
    return lambda tensors: construct({key: build(tensors) for key, build in builders.items()})
