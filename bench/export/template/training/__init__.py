"""Runs your training step on the backend that `bench adopt` verified. See README.md."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from .stepbench_adapters.torch.live.step import CompiledStep

__all__ = ["compile_step"]


def compile_step(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
    compute_loss: Callable[[Any, Any], torch.Tensor],
    max_grad_norm: float | None = None,
) -> CompiledStep:
    """Return a step that replaces `zero_grad`, forward, backward, clipping and `optimizer.step`.

        step = compile_step(model, optimizer, compute_loss, max_grad_norm=1.0)
        for batch in loader:
            loss = step(batch)
            scheduler.step()

    The step is compiled when it is first called, and checked against eager PyTorch. It starts from the
    present state of `model` and `optimizer`, and reads `optimizer.param_groups` in every call.

    Args:
        model: The module to train. Reading its parameters or buffers gives their trained values.
        optimizer: One optimizer of the model's parameters, or a list of them.
        compute_loss: Returns the scalar loss of `(model, batch)`. A batch is any tree of tensors.
        max_grad_norm: The norm to which gradients are clipped, or None for no clipping.

    Returns:
        A callable that takes one update and returns the detached loss. With several batches, it accumulates
        their gradients. Its `sync_state()` writes the trained state to `model` and `optimizer`, and its
        `load_state()` reads it from them.
    """
    from .stepbench_adapters.torch.live.step import CompiledStep

    return CompiledStep(Path(__file__).parent, model, optimizer, compute_loss, max_grad_norm)
