"""Matches the gradient of `clamp` to the reference's, on a torch release where they differ."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ..torch.passes.clamp import ComposedClamp, measure_bound_gradients
from ..torch.passes.context import PassContext

# By a torch function's name, without the in-place suffix: the method of ComposedClamp.
METHOD_NAMES = {"clamp": "clamp", "clip": "clamp", "clamp_min": "clamp_min", "clamp_max": "clamp_max"}


def match_reference_clamp(context: PassContext) -> None:
    if context.spec.clamp_gradients != measure_bound_gradients():
        context.patches.enter_context(_ComposedClampMode(context))


class _ComposedClampMode(TorchFunctionMode):
    def __init__(self, context: PassContext) -> None:
        super().__init__()
        self.context = context
        self.composed = ComposedClamp(*context.spec.clamp_gradients)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        method_name = METHOD_NAMES.get(name.removesuffix("_"))
        if not (method_name and _is_differentiated(args, kwargs)):
            return func(*args, **kwargs)
        self.context.record_workaround()
        compose = getattr(self.composed, method_name)
        if name.endswith("_"):
            return args[0].copy_(compose(args[0].clone(), *args[1:], **kwargs))
        return compose(*args, **kwargs)


def _is_differentiated(args: Any, kwargs: Any) -> bool:
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
