"""Finds the tensors in whatever a model or a loss returns."""

import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from ...errors import BadWorkload


def list_output_tensors(output: Any, is_root: bool = True) -> list[Tensor]:
    if isinstance(output, Tensor):
        return [output]
    children = (get_output_children(output, is_root) or {}).values()
    return [tensor for child in children for tensor in list_output_tensors(child, is_root=False)]


def get_output_children(output: Any, is_root: bool) -> dict[Any, Any] | None:
    """Return the items or the attributes of a container, or None for any other value."""
    if isinstance(output, Mapping):
        return dict(output.items())
    if isinstance(output, list | tuple):
        return dict(enumerate(output))
    if dataclasses.is_dataclass(output):
        return {field.name: getattr(output, field.name) for field in dataclasses.fields(output)}
    is_container = is_root or isinstance(output, SimpleNamespace)  # other objects are caches and the like
    return getattr(output, "__dict__", None) if is_container else None


def find_logits(output: Any) -> Tensor | None:
    """Return the `logits` of a classifier's `output`, or else its first tensor."""
    if isinstance(output, Tensor):
        return output
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    return next(iter(list_output_tensors(output)), None) if logits is None else logits


def validate_loss(loss: Any, source: str) -> Tensor:
    """Return `loss` with rank 0. `source` names the function that returned it."""
    if not isinstance(loss, Tensor):
        actual = "None" if loss is None else f"a {type(loss).__name__}"
    elif loss.numel() != 1:
        actual = f"a tensor of shape {tuple(loss.shape)}. Reduce it, such as with mean()"
    elif not loss.is_floating_point():
        actual = f"a tensor of {loss.dtype}"
    else:
        return loss.reshape(()) if loss.ndim else loss
    raise BadWorkload(f"{source} must return a floating-point scalar tensor, and it returned {actual}")


def compute_default_loss(output: Any, target: Any) -> Tensor:
    return nn.functional.cross_entropy(find_logits(output), target)
