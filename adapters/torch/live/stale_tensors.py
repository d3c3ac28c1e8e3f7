"""Intercepts the first use of a tensor whose value is out of date, by changing its class until then."""

import gc
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from torch import Tensor

METADATA_ATTRIBUTES = ("shape", "ndim", "dtype", "device", "layout", "is_cuda", "is_leaf", "requires_grad")
# A loop calls these in every step, as `zero_grad()` does, and none of them depends on the value.
METADATA_FUNCTIONS = frozenset(
    [getattr(Tensor, name).__get__ for name in (*METADATA_ATTRIBUTES, "grad")]
    + [Tensor.grad.__set__, Tensor.__hash__, Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point]
)


class StaleTensors:
    def __init__(self, on_use: Callable[[], None]) -> None:
        """`on_use` is called before any use of a marked tensor. It must call `unmark_all`, or raise."""
        self.on_use = on_use
        self.marked: list[tuple[Tensor, type]] = []  # each with its original class
        self.subclasses: dict[type, type] = {}

    def mark(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            base = type(tensor)
            if base in self.subclasses.values():
                continue
            if base not in self.subclasses:
                self.subclasses[base] = _create_subclass(base, self.on_use)
            self.marked.append((tensor, base))
            tensor.__class__ = self.subclasses[base]

    def unmark_all(self) -> None:
        for tensor, base in self.marked:
            tensor.__class__ = base
        self.marked = []


def _create_subclass(base: type, on_use: Callable[[], None]) -> type:
    def intercept_function(cls: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in METADATA_FUNCTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs or {})
        on_use()
        return func(*args, **kwargs or {})

    def intercept_method(name: str) -> Callable[..., Any]:
        def call_method(tensor: Tensor, *args: Any) -> Any:
            on_use()
            return getattr(tensor, name)(*args)

        return call_method

    # These read the class before the value, so the copy would have the subclass.
    methods = {name: intercept_method(name) for name in ("__deepcopy__", "__reduce_ex__")}
    return type(base.__name__, (base,), {"__torch_function__": classmethod(intercept_function), **methods})


def _count_storage_users(tensor: Tensor) -> int:
    storage = tensor.untyped_storage()
    return torch._C._storage_Use_Count(storage._cdata)


MIN_STORAGE_USER_COUNT = _count_storage_users(torch.empty(1))


def has_aliases(tensor: Tensor) -> bool:
    """Return whether another tensor shares its memory, as an entry of an earlier `state_dict()` does."""
    return _count_storage_users(tensor) > MIN_STORAGE_USER_COUNT


def find_aliases(tensors: Collection[Tensor]) -> list[Tensor]:
    """Search the whole heap, which takes tens of milliseconds."""
    storages = {tensor.untyped_storage()._cdata for tensor in tensors}
    candidates = (value for value in gc.get_objects() if type(value) in (Tensor, torch.nn.Parameter))
    return [
        tensor
        for tensor in candidates
        if torch._C._has_storage(tensor) and tensor.untyped_storage()._cdata in storages
    ]
