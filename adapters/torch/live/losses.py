"""Losses that are returned before the device has computed them, and get their value at their first use."""

import collections
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ...arrays import Array

MAX_PENDING_COUNT = 16  # of results on the device, since torch_xla visits every live tensor in each step


class DeferredLoss(Tensor):
    """Its first use gives it its value, and the class `Tensor`."""

    result: "_PendingResult"
    index: int  # in the result

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for leaf in tree_leaves((args, kwargs)):
            if isinstance(leaf, DeferredLoss):
                leaf.result.resolve_losses()
        return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """`torch.tensor(loss)` bypasses `__torch_function__`. Its C++ caller prevents a swap."""
        args, kwargs = tree_map_only(
            cls, lambda loss: loss.result.fetch_loss(loss.index), (args, kwargs or {})
        )
        return func(*args, **kwargs)

    # These read the class before the value, so the copy would have this class.

    def __deepcopy__(self, memo: Any) -> Any:
        self.result.resolve_losses()
        return self.__deepcopy__(memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        self.result.resolve_losses()
        return self.__reduce_ex__(protocol)


class _PendingResult:
    """The losses of one call of a backend."""

    def __init__(self, source: "LossSource") -> None:
        self.source = source
        self.losses: list[weakref.ref[Tensor]] = []
        self.tensor: Any = None
        self.values: Array | None = None

    def fetch_loss(self, index: int) -> Tensor:
        with torch.inference_mode(False), torch._C.DisableTorchFunction():
            if self.tensor is None:
                self.source.run_queued_steps()
            if self.values is None:
                self.values = self.source.fetch(self.tensor)
            return torch.scalar_tensor(self.values.item(index), dtype=torch.float32, device="cpu")

    def resolve_losses(self) -> None:
        for index, reference in enumerate(self.losses):
            loss: Any = reference()
            if isinstance(loss, DeferredLoss):
                torch._C._swap_tensor_impl(loss, self.fetch_loss(index))
                loss.__class__ = Tensor
                del loss.result, loss.index


class LossSource:
    def __init__(
        self, fetch: Callable[[Any], Array], run_queued_steps: Callable[[], None] = lambda: None
    ) -> None:
        """`run_queued_steps` must call `add_result` if a loss has been created since the last result."""
        self.fetch = fetch
        self.run_queued_steps = run_queued_steps
        self.next_result = _PendingResult(self)
        self.results = collections.deque[weakref.ref[_PendingResult]]()

    def create_loss(self) -> Tensor:
        """Return a scalar for the next element of the next result."""
        loss: Any = Tensor._make_wrapper_subclass(DeferredLoss, (), dtype=torch.float32)
        result = self.next_result
        loss.result, loss.index = result, len(result.losses)
        result.losses.append(weakref.ref(loss))
        return loss

    def add_result(self, tensor: Any) -> None:
        self.next_result.tensor = tensor
        self.results.append(weakref.ref(self.next_result))
        self.next_result = _PendingResult(self)
        if len(self.results) > MAX_PENDING_COUNT and (oldest := self.results.popleft()()):
            oldest.resolve_losses()
