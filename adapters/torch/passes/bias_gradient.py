"""Sums a bias's gradient in float32 under mixed precision, for the compilers that take a PyTorch model."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from .context import PassContext
from .patching import get_patch_target

SPATIAL_RANKS = {"linear": 0, "conv1d": 1, "conv2d": 2, "conv3d": 3}


def add_biases_in_float32(context: PassContext) -> None:
    if not (context.config.is_training and context.config.precision == "bf16"):
        return
    record_workaround = context.create_traceable_recorder()

    def wrap_layer(original: Callable[..., Tensor], spatial_rank: int) -> Callable[..., Tensor]:
        def run_layer(
            input: Tensor, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
        ) -> Tensor:
            output = original(input, weight, None, *args, **kwargs)
            if bias is None:
                return output
            record_workaround()
            return (output + bias.float().reshape(-1, *[1] * spatial_rank)).to(output.dtype)

        return run_layer

    for name, spatial_rank in SPATIAL_RANKS.items():
        context.patch(F, name, wrap_layer(get_patch_target(F, name), spatial_rank))
