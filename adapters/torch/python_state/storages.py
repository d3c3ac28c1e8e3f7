"""Identifies the storages that an operator call reads and mutates."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


def get_storage_id(tensor: Tensor) -> int:
    """Return an identifier that views share. So does `from_numpy` of an array at the same address."""
    if tensor.layout != torch.strided:  # a sparse or nested tensor has no single storage
        return id(tensor)
    storage = tensor.untyped_storage()
    with contextlib.suppress(RuntimeError):  # the storage of a wrapper subclass has no data pointer
        return storage.data_ptr() or storage._cdata  # every empty storage has a null pointer
    return storage._cdata


def get_storage_ids(tree: Any) -> set[int]:
    return {get_storage_id(leaf) for leaf in tree_leaves(tree) if torch.is_tensor(leaf)}


def bind_arguments(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call by their names in the schema of `operator`."""
    names = (formal.name for formal in operator._schema.arguments)
    return dict(zip(names, args, strict=False)) | kwargs


def list_mutated_tensors(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tensor]:
    arguments = bind_arguments(operator, args, kwargs)
    formals = operator._schema.arguments
    names = [formal.name for formal in formals if formal.alias_info and formal.alias_info.is_write]
    return [leaf for leaf in tree_leaves([arguments.get(name) for name in names]) if torch.is_tensor(leaf)]
