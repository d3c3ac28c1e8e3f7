"""Recognizes the batches that a program was built for, and extracts their tensors."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...step.batch_signature import BatchSignature
from ...step.batch_tree import ARRAY, CONTAINER, OMITTED, TENSOR, VALUE, Node, flatten_tree
from ..workload.batches import SignedBatch, get_tensor_kind

Matcher = Callable[[Sequence[Any]], list[Tensor] | None]


def flatten_batch(batch: Any) -> SignedBatch:
    """Return copies of its tensors on the CPU."""
    columns, tree = flatten_tree(batch, get_tensor_kind)
    tensors = [torch.as_tensor(column).detach().cpu().contiguous().clone() for column in columns]
    return tensors, BatchSignature(len(tensors), [], None, tree)


def describe_batches(micro_batches: Sequence[Any], includes_shapes: bool = True) -> str:
    """Return the key of the program for `micro_batches`."""
    columns, tree = flatten_tree(list(micro_batches), get_tensor_kind)
    paths = [node.path for node in tree.walk() if node.kind in (TENSOR, ARRAY)]
    sizes = [list(column.shape) if includes_shapes else column.ndim for column in columns]
    return repr(list(zip(paths, sizes, [column.dtype for column in columns], strict=True)))


def create_matcher(tree: Node, micro_batches: Sequence[Any], takes_any_shape: bool) -> Matcher:
    """Return a function from batches to their tensors, or to None unless they are like `micro_batches`.

    It is generated, since it runs in every step.
    """
    scope: dict[str, Any] = {"as_tensor": torch.as_tensor}
    lines: list[str] = []
    results: list[str] = []

    def bind_constant(value: Any) -> str:
        scope[f"constant{len(scope)}"] = value
        return f"constant{len(scope) - 1}"

    def require(*conditions: str) -> None:
        lines.append(f"if not ({' and '.join(conditions)}): return None")

    def add_node(node: Node, expression: str, example: Any) -> None:
        name = f"value{len(lines)}"
        lines.append(f"{name} = {expression}")
        require(f"type({name}) is {bind_constant(type(example))}")
        if node.kind == VALUE:
            require(f"repr({name}) == {node.literal!r}")
        elif node.kind == CONTAINER:
            add_children(node, name, example)
        elif node.kind != OMITTED:
            add_tensor(node, name, example)

    def add_children(node: Node, name: str, example: Any) -> None:
        if node.items:
            require(f"len({name}) == {len(node.items)}")
        for key, child in node.items.items():
            add_node(child, f"{name}[{key}]", example[ast.literal_eval(key)])
        for attribute, child in node.attributes.items():
            add_node(child, f"getattr({name}, {attribute!r})", getattr(example, attribute))

    def add_tensor(node: Node, name: str, example: Any) -> None:
        if node.kind == ARRAY:
            lines.append(f"{name} = as_tensor({name}.copy())")
            example = torch.as_tensor(example.copy())
        size = "ndim" if takes_any_shape else "shape"
        require(
            f"{name}.{size} == {bind_constant(getattr(example, size))}",
            f"{name}.dtype is {bind_constant(example.dtype)}",
            f"not {name}.requires_grad",  # eager would propagate the gradient to its source
        )
        results.append(f"{name}.contiguous()")

    require(f"len(batches) == {len(micro_batches)}")
    for index, batch in enumerate(micro_batches):
        add_node(tree, f"batches[{index}]", batch)
    body = "\n        ".join([*lines, f"return [{', '.join(results)}]"])
    handler = "except (LookupError, AttributeError): return None"
    exec(f"def match_batches(batches):\n    try:\n        {body}\n    {handler}", scope)
    return scope["match_batches"]
