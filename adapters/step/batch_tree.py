"""Flattens any tree of tensors, and rebuilds it with the same types from a description that JSON can hold."""

from __future__ import annotations

import ast
import collections
import dataclasses
import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NoReturn

from ..errors import BadWorkload

# The kinds of node.
CONTAINER = "container"
TENSOR = "tensor"
ARRAY = "array"  # a NumPy array, which is passed as a tensor
VALUE = "value"  # any other leaf
OMITTED = "omitted"  # a value that the loss does not read

MAX_TREE_DEPTH = 32
TreeBuilder = Callable[[Sequence[Any]], Any]


@dataclass(frozen=True)
class Node:
    kind: str
    path: str  # an expression, such as `batch['ids']`
    column: int = 0  # a tensor's index in the flat batch
    type_name: str = ""  # a container's, as `module:qualified name`
    items: dict[str, Node] = field(default_factory=dict)  # by the `repr` of the key or index
    attributes: dict[str, Node] = field(default_factory=dict)
    fields: list[str] = field(default_factory=list)  # of a namedtuple
    literal: str | None = None  # a value's `repr`, if it is a Python literal
    value: Any = field(default=None, compare=False)  # the value itself; None in a saved tree

    def walk(self) -> Iterator[Node]:
        yield self
        for child in (*self.items.values(), *self.attributes.values()):
            yield from child.walk()

    def list_values(self) -> list[Node]:
        return [node for node in self.walk() if node.kind == VALUE]

    def map_values(self, convert: Callable[[Node], Node]) -> Node:
        if self.kind == VALUE:
            return convert(self)
        return replace(
            self,
            items={key: child.map_values(convert) for key, child in self.items.items()},
            attributes={name: child.map_values(convert) for name, child in self.attributes.items()},
        )

    def omit_values(self, paths: Sequence[str]) -> Node:
        return self.map_values(lambda node: Node(OMITTED, node.path) if node.path in paths else node)


class OmittedValue:
    """Replaces a leaf that is not an input of the program, so that it cannot become a constant of it."""

    def __init__(self, path: str) -> None:
        self._path = path

    def refuse_read(self, *_: Any) -> NoReturn:
        raise BadWorkload(describe_varying_value(self._path))

    __bool__ = __len__ = __iter__ = __getitem__ = __contains__ = __str__ = __format__ = refuse_read
    __int__ = __float__ = __index__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = refuse_read
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = refuse_read


def describe_varying_value(path: str) -> str:
    return (
        f"the loss reads {path}, which is not a tensor and may differ between batches, so a compiled step "
        "would keep its first value. Make it a tensor"
    )


def flatten_tree(
    root: Any, get_tensor_kind: Callable[[Any], str | None], root_path: str = "batch"
) -> tuple[list[Any], Node]:
    """Return the tensors and the tree. `get_tensor_kind` returns `TENSOR`, `ARRAY` or None for any value."""
    columns: list[Any] = []

    def describe_node(value: Any, path: str, ancestors: tuple[int, ...]) -> Node:
        if kind := get_tensor_kind(value):
            columns.append(value)
            return Node(kind, path, column=len(columns) - 1)
        if len(ancestors) > MAX_TREE_DEPTH:
            raise BadWorkload(f"a batch may be nested {MAX_TREE_DEPTH} levels deep, and {path} is deeper")
        first_column = len(columns)
        items, attributes = ({}, {}) if id(value) in ancestors else _get_children(value)
        ancestors = (*ancestors, id(value))
        item_nodes = {
            repr(key): describe_node(item, f"{path}[{key!r}]", ancestors) for key, item in items.items()
        }
        attribute_nodes = {
            name: describe_node(item, _format_attribute_path(value, path, name), ancestors)
            for name, item in attributes.items()
        }
        has_literal_keys = all(map(is_literal, items))
        # A list without tensors, such as file names, is one leaf: its length may vary.
        if len(columns) == first_column and not (type(value) is dict and items and has_literal_keys):
            return Node(VALUE, path, literal=repr(value) if is_literal(value) else None, value=value)
        if not has_literal_keys:
            raise BadWorkload(f"the keys of {path} must be strings, numbers or tuples of those")
        return Node(
            CONTAINER,
            path,
            type_name=f"{type(value).__module__}:{type(value).__qualname__}",
            items=item_nodes,
            attributes=attribute_nodes,
            fields=list(getattr(value, "_fields", ())) if isinstance(value, tuple) else [],
        )

    return columns, describe_node(root, root_path, ())


def _get_children(value: Any) -> tuple[dict[Any, Any], dict[str, Any]]:
    """Return the items and the attributes of `value`."""
    if isinstance(value, tuple | list):
        is_flat = all(type(item) in (str, int, float) for item in value)  # it may be a whole dataset's
        return ({} if is_flat else dict(enumerate(value))), {}
    if isinstance(value, type | ModuleType) or inspect.isroutine(value):
        return {}, {}
    attributes = dict(getattr(value, "__dict__", {}))
    if dataclasses.is_dataclass(value):  # it may have `__slots__`
        attributes |= {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    return (dict(value) if isinstance(value, dict) else {}), attributes


def _format_attribute_path(container: Any, path: str, name: str) -> str:
    return path if isinstance(container, collections.UserDict) and name == "data" else f"{path}.{name}"


def is_literal(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(is_literal, value))
    if type(value) is dict:
        return is_literal(list(value.items()))
    return (
        math.isfinite(value) if type(value) is float else type(value) in (type(None), bool, int, str, bytes)
    )


def find_tree_difference(expected: Node, actual: Node) -> str | None:
    """Describe the first difference in structure. Values may differ."""

    def list_parts(tree: Node) -> list[str]:
        kinds = {CONTAINER: "", TENSOR: "a tensor", ARRAY: "a tensor", VALUE: "not a tensor"}
        kinds[OMITTED] = kinds[VALUE]
        return [f"{node.path} ({kinds[node.kind] or node.type_name.split(':')[1]})" for node in tree.walk()]

    expected_parts, actual_parts = list_parts(expected), list_parts(actual)
    if expected_parts == actual_parts:
        return None
    unmatched = [
        part for part in expected_parts + actual_parts if (part in expected_parts) != (part in actual_parts)
    ]
    return f"only some have {unmatched[0]}" if unmatched else "their keys differ in order"


def create_tree_builder(node: Node) -> TreeBuilder:
    """Types and keys are resolved here, since the builder runs in every timed step."""
    if node.kind in (TENSOR, ARRAY):
        return operator.itemgetter(node.column)
    if node.kind != CONTAINER:
        value = OmittedValue(node.path) if node.kind == OMITTED else node.value
        if value is None and node.literal:
            value = ast.literal_eval(node.literal)
        return lambda _: value

    container_type = _resolve_type(node)
    items = [(ast.literal_eval(key), create_tree_builder(child)) for key, child in node.items.items()]
    attributes = [(name, create_tree_builder(child)) for name, child in node.attributes.items()]
    if container_type is dict:
        return lambda tensors: {key: build_item(tensors) for key, build_item in items}
    if issubclass(container_type, tuple | list):
        create_sequence = functools.partial(tuple.__new__, container_type) if node.fields else container_type
        return lambda tensors: create_sequence([build_item(tensors) for _, build_item in items])

    def build_object(tensors: Sequence[Any]) -> Any:
        instance = container_type.__new__(container_type)  # `__init__` has already run on these values
        for name, build_attribute in attributes:
            object.__setattr__(instance, name, build_attribute(tensors))
        for key, build_item in items:
            instance[key] = build_item(tensors)
        return instance

    return build_object


def _resolve_type(node: Node) -> Any:
    module_name, qualified_name = node.type_name.split(":")
    try:
        __import__(module_name)
        return operator.attrgetter(qualified_name)(sys.modules[module_name])
    except (AttributeError, ImportError):
        if node.fields:
            return collections.namedtuple(qualified_name.rpartition(".")[2], node.fields, rename=True)
        raise BadWorkload(
            f"{node.path} is a {qualified_name}, which another process cannot import. "
            "Define that class at the top level of its module"
        ) from None
