"""Selects or averages tokens before the layers that treat each token separately, and not after them.

A classifier often reads one token, as in `encoder(x)[:, 0]`, so its last perceptron need not run on the rest.
Those layers are traced again on the reduced tensor, and their first trace is dead code.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ..context import PassContext

ADDITIONS = (Tensor.add, torch.add)
AFFINE_FUNCTIONS = (F.linear, *ADDITIONS)  # a mean commutes only with these
TOKEN_FUNCTIONS = (*AFFINE_FUNCTIONS, F.layer_norm, F.gelu, F.relu, F.silu)
METADATA_TYPES = (int, torch.SymInt, torch.Size, torch.dtype, torch.device)


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Tensor]
    operands: Sequence[Tensor]  # each is batch × tokens × features
    options: Sequence[Any]
    keywords: dict[str, Any]
    versions: list[tuple[Tensor, int]]  # of the result and of each argument
    is_grad_enabled: bool

    def is_repeatable(self) -> bool:
        is_unchanged = all(tensor._version == version for tensor, version in self.versions)
        return is_unchanged and self.is_grad_enabled == torch.is_grad_enabled()


def reduce_tokens_early(context: PassContext) -> None:
    if not context.spec.properties.has_recomputation:  # a checkpoint would not repeat the same operators
        context.patches.enter_context(_ReductionMode(context.record_workaround))


class _ReductionMode(TorchFunctionMode):
    def __init__(self, record_use: Callable[[], None]) -> None:
        super().__init__()
        self.record_use = record_use
        self.unread_calls: dict[int, _Call] = {}  # by the `id` of the result, which the call keeps alive

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if isinstance(result, METADATA_TYPES) or (func is F.dropout and result is args[0]):
            return result
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        if _treats_tokens_separately(func, args, kwargs) and result is not args[0]:
            count = 2 if func in ADDITIONS else 1
            versions = [(tensor, tensor._version) for tensor in (result, *tensors)]
            call = _Call(func, args[:count], args[count:], kwargs, versions, torch.is_grad_enabled())
            self.unread_calls[id(result)] = call
            return result
        functions = _list_commuting_functions(func, args, kwargs)
        if functions and self._reaches_linear(args[0], functions):
            self.record_use()
            return self._repeat_calls(args[0], lambda x: func(x, *args[1:], **kwargs), functions, {})
        self._mark_as_read(tensors)
        return result

    def _find_call(self, tensor: Tensor, functions: Collection[Any]) -> _Call | None:
        call = self.unread_calls.get(id(tensor))
        return call if call and call.function in functions and call.is_repeatable() else None

    def _reaches_linear(self, tensor: Tensor, functions: Collection[Any]) -> bool:
        call = self._find_call(tensor, functions)
        if call is None:
            return False
        if call.function is F.linear:
            return True
        return any(self._reaches_linear(operand, functions) for operand in call.operands)

    def _repeat_calls(
        self,
        tensor: Tensor,
        reduce: Callable[[Tensor], Tensor],
        functions: Collection[Any],
        results: dict[int, Tensor],
    ) -> Tensor:
        """Return `reduce(tensor)`. `results` has those so far, by the `id` of `tensor`."""
        if id(tensor) not in results:
            if call := self._find_call(tensor, functions):
                operands = [self._repeat_calls(each, reduce, functions, results) for each in call.operands]
                results[id(tensor)] = call.function(*operands, *call.options, **call.keywords)
            else:
                results[id(tensor)] = reduce(tensor)
        return results[id(tensor)]

    def _mark_as_read(self, tensors: Sequence[Tensor]) -> None:
        pending = list(tensors)
        while pending:
            if call := self.unread_calls.pop(id(pending.pop()), None):
                pending += call.operands


def _has_tokens(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 3 and value.dtype == torch.float32


def _treats_tokens_separately(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    if function not in TOKEN_FUNCTIONS or not args or not _has_tokens(args[0]) or "out" in kwargs:
        return False
    if function in ADDITIONS:  # `repr` compares symbolic sizes without a guard
        return len(args) == 2 and _has_tokens(args[1]) and repr(args[0].shape) == repr(args[1].shape)
    if function is F.layer_norm:
        return len(args[1]) == 1
    return not torch.is_autocast_enabled("cpu")


def _list_commuting_functions(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Collection[Any]:
    """The list is empty unless the call reduces the tokens, and keeps all features."""
    if not args or not _has_tokens(args[0]) or torch.is_autocast_enabled("cpu"):
        return ()
    if function is Tensor.__getitem__ and isinstance(index := args[1], tuple):
        kinds = [":" if isinstance(each, slice) and each == slice(None) else type(each) for each in index]
        return TOKEN_FUNCTIONS if kinds in ([":", int], [":", int, ":"]) else ()
    if function in (Tensor.mean, torch.mean) and [*args[1:], *kwargs.values()] in ([1], [-2]):
        return AFFINE_FUNCTIONS
    return ()
