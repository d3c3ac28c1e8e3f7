"""Precise BatchNorm for the compilers that take a PyTorch model: XLA and IREE."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...operators import batch_norm
from .context import PassContext


def is_composed(input: Tensor, training: bool) -> bool:
    """Return whether the framework's kernel is too imprecise for this call."""
    return training and batch_norm.count_channel_values(input) > batch_norm.MAX_CHANNEL_VALUES


def compose_batch_norm(context: PassContext) -> None:
    """Replace the function that every BatchNorm layer calls. Other passes may wrap the replacement."""
    record_workaround = context.create_traceable_recorder()

    def composed_batch_norm(
        input: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        training: bool = False,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> Tensor:
        tensors = (input.float(), weight, bias, running_mean, running_var)
        if not is_composed(input, training):
            return torch.batch_norm(*tensors, training, momentum, eps, False).to(input.dtype)
        record_workaround()
        output, *new_statistics = batch_norm.compose_batch_norm(*tensors, momentum=momentum, eps=eps)
        buffers = [buffer for buffer in (running_mean, running_var) if buffer is not None]
        for buffer, statistic in zip(buffers, new_statistics, strict=True):
            buffer.copy_(statistic.detach())
        return output.to(input.dtype)

    context.patch(F, "batch_norm", composed_batch_norm)
