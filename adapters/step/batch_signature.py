"""How a batch, which is a flat list of tensors, is passed to the user's functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .batch_tree import ARRAY, TENSOR, Node, TreeBuilder, create_tree_builder


@dataclass(frozen=True)
class BatchSignature:
    input_count: int  # the model's inputs come first, and the targets follow
    input_keywords: list[str]  # empty if the inputs are positional
    target_keys: list[str] | None  # a dict's keys, empty for a tuple, and None for one tensor
    # The structure of the argument of `compute_loss`, if the file has that. All tensors are then inputs.
    tree: Node | None = None
    is_model_call: bool = False  # in inference, `tree` is instead a dict of the model's `args` and `kwargs`
    is_prebatched: bool = False  # the batches of an iterator are used as they come, whatever their row count

    def build_target(self, tensors: Sequence[Any]) -> Any:
        if self.target_keys is None:
            return tensors[0]
        return dict(zip(self.target_keys, tensors, strict=True)) if self.target_keys else tuple(tensors)

    @cached_property
    def build_tree(self) -> TreeBuilder:
        assert self.tree
        return create_tree_builder(self.tree)

    @cached_property
    def has_arrays(self) -> bool:
        return bool(self.tree and any(node.kind == ARRAY for node in self.tree.walk()))

    def get_column_name(self, column: int) -> str:
        """Return the name in messages of the tensor at index `column` of a micro-batch."""
        if self.tree:
            return [node.path for node in self.tree.walk() if node.kind in (TENSOR, ARRAY)][column]
        if column < self.input_count:
            return f"input {self.input_keywords[column]!r}" if self.input_keywords else f"input {column}"
        if self.target_keys is None:
            return "the target"
        position = column - self.input_count
        return f"target {self.target_keys[position]!r}" if self.target_keys else f"target {position}"
