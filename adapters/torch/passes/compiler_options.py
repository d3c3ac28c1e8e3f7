"""Passes that only set an option of PyTorch."""

import torch._inductor.config
from torch.nn.attention import SDPBackend, sdpa_kernel

from .context import PassContext


def select_math_attention(context: PassContext) -> None:
    context.patches.enter_context(sdpa_kernel(SDPBackend.MATH))
    if context.workaround:
        context.record_workaround()


def disable_layout_optimization(context: PassContext) -> None:
    context.patch(torch._inductor.config, "layout_optimization", False)
    context.record_workaround()
